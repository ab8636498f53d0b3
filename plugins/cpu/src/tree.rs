//! Reading the kernel's text files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use accelport_sdk::Error;

/// The folder that holds `proc` and `sys`.
#[derive(Debug)]
pub(crate) struct Tree(PathBuf);

impl Tree {
    pub(crate) fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(crate) fn open(&self, path: impl AsRef<Path>) -> Option<Pseudofile> {
        File::open(self.path(path)).ok().map(Pseudofile)
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        self.open(path)?.read()
    }

    /// A file of one line, which takes one read.
    pub(crate) fn line(&self, path: impl AsRef<Path>) -> Option<String> {
        self.open(path)?.read_until(|text| text.ends_with('\n'))
    }

    pub(crate) fn unreadable(&self, path: &str) -> Error {
        Error::failed(format!("{} is missing or can't be understood", self.path(path).display()))
    }
}

/// A file that the kernel writes anew for each read from its start.
#[derive(Debug)]
pub(crate) struct Pseudofile(File);

impl Pseudofile {
    pub(crate) fn read(&self) -> Option<String> {
        self.read_until(|_| false)
    }

    /// Reads until `enough` says so, which spares the kernel from writing the rest.
    pub(crate) fn read_until(&self, enough: impl Fn(&str) -> bool) -> Option<String> {
        let (mut text, mut offset, mut chunk) = (String::new(), 0, [0; 4096]);
        loop {
            let len = self.0.read_at(&mut chunk, offset).ok()?;
            // The lossy way is much slower, even where nothing is lost.
            let bytes = &chunk[..len];
            text +=
                &str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
            offset += len as u64;
            if len == 0 || enough(&text) {
                return Some(text);
            }
        }
    }

    /// The number that is the file's whole content.
    pub(crate) fn number(&self) -> Option<u64> {
        self.read_until(|text| text.ends_with('\n'))?.trim().parse().ok()
    }
}

/// What follows each of `names` in a file of lines such as `MemFree:   12 kB` or `oom_kill 3`.
pub(crate) fn fields<'a, const N: usize>(text: &'a str, names: [&str; N]) -> [Option<&'a str>; N] {
    let after = |line: &'a str, name: &str| {
        let rest = line.strip_prefix(name)?;
        let value = rest.trim_ascii_start().strip_prefix(':');
        value.or_else(|| rest.strip_prefix(' ')).map(str::trim_ascii)
    };
    let (mut found, mut lines) = ([None; N], text.lines());
    while let Some(line) = lines.next().filter(|_| found.contains(&None)) {
        for (value, name) in found.iter_mut().zip(names) {
            *value = value.or_else(|| after(line, name));
        }
    }
    found
}

/// The number that starts each of the [`fields`].
pub(crate) fn numbers<const N: usize>(text: &str, names: [&str; N]) -> [Option<u64>; N] {
    fields(text, names).map(|field| field?.split_ascii_whitespace().next()?.parse().ok())
}

/// The CPUs of a list such as `0-3,8`, in order.
pub(crate) fn cpu_list(text: &str) -> Option<Vec<u32>> {
    const MAX_CPU: u32 = 1 << 16;
    let mut cpus = Vec::new();
    for item in text.trim().split(',').filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok().filter(|&cpu| cpu < MAX_CPU)?);
    }
    cpus.sort_unstable();
    Some(cpus)
}
