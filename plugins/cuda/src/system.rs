//! What the operating system knows, for the cases that the driver can't speak to.

use std::fs;
use std::path::PathBuf;

use accelport_sdk::{Error, ErrorKind, Log};

#[derive(Debug)]
pub(crate) struct System {
    /// The folder that holds `proc` and `sys`.
    pub(crate) root: PathBuf,
    pub(crate) log: Log,
}

impl System {
    /// The host's total and available memory, which a unified-memory part shares.
    pub(crate) fn host_memory(&self) -> Option<(u64, u64)> {
        let info = fs::read_to_string(self.root.join("proc/meminfo")).ok()?;
        let bytes = |name| {
            let kib = info.lines().find_map(|line| line.strip_prefix(name))?;
            kib.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
        };
        bytes("MemTotal:").zip(bytes("MemAvailable:"))
    }

    /// The error for a `library` that doesn't go with the kernel module.
    pub(crate) fn mismatch(&self, library: &str) -> Error {
        let module = fs::read_to_string(self.root.join("sys/module/nvidia/version"));
        let module = module.as_deref().map_or("of another version", str::trim);
        let version = loaded_version(library).unwrap_or_else(|| "of one version".into());
        let message = format!(
            "{} is {version}, but the kernel module is {module}; reboot if the driver was \
             upgraded, or else take that library off the path",
            loaded_path(library)
        );
        Error::new(ErrorKind::DriverMismatch, message)
    }
}

/// The file that `library`, such as `libcuda.so.1`, was loaded from, with links followed.
pub(crate) fn loaded_path(library: &str) -> String {
    let stem = format!("/{}", library.trim_end_matches(".1"));
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let path = maps
        .lines()
        .filter(|line| line.contains(&stem))
        .find_map(|line| Some(&line[line.find('/')?..]));
    path.unwrap_or(library).into()
}

/// The driver release in a loaded library's file name, as in `libcuda.so.535.261.03`.
pub(crate) fn loaded_version(library: &str) -> Option<String> {
    let path = loaded_path(library);
    Some(path.rsplit_once(".so.")?.1.into()).filter(|version: &String| version.contains('.'))
}
