//! Which files and variables are read, and in what order.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use accelport_loader::linux;

use super::Config;
use super::file::{self, Trust};
use super::keys::{Key, VARIABLE_KEYS};
use crate::{Error, ErrorKind, Result, Value};

const SYSTEM_FILE: &str = "/etc/accelport/priority.toml";
const PROJECT_FILE: &str = "accelport.toml";
const MAX_BYTES: u64 = 1 << 20;

pub(super) fn load(named: Option<&Path>) -> Result<Config> {
    let mut config = Config::default();
    let named =
        named.map(PathBuf::from).or_else(|| variable("ACCELPORT_CONFIG").map(PathBuf::from));
    // This variable comes first, since it decides which files are read.
    apply_variable(&mut config, "no_defaults", &Key::NoDefaults)?;
    if !config.values.no_defaults {
        config.installation.data_home = xdg("XDG_DATA_HOME", ".local/share");
        apply_discovered(&mut config, Path::new(SYSTEM_FILE), Trust::Full)?;
        if let Some(folder) = xdg("XDG_CONFIG_HOME", ".config") {
            apply_discovered(&mut config, &folder.join("accelport/priority.toml"), Trust::Full)?;
        }
        let project = Path::new(PROJECT_FILE);
        // A file that the user names is trusted, wherever it is.
        if !linux::is_privileged() && !named.as_ref().is_some_and(|named| same_file(named, project))
        {
            apply_discovered(&mut config, project, Trust::NoCode)?;
        }
    }
    if let Some(path) = named {
        let bytes = read_named(&path).map_err(|error| unreadable(&path, &error))?;
        file::apply(&mut config, &path, &bytes, Trust::Full)?;
    }
    for (name, key) in VARIABLE_KEYS {
        apply_variable(&mut config, name, key)?;
    }
    Ok(config)
}

/// A variable's value. An empty one is unset, and so is every one in a set-uid process.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty() && !linux::is_privileged())
}

pub(super) fn home() -> Option<PathBuf> {
    absolute_variable("HOME")
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn xdg(name: &str, in_home: &str) -> Option<PathBuf> {
    absolute_variable(name).or_else(|| Some(home()?.join(in_home)))
}

fn apply_variable(config: &mut Config, name: &str, key: &Key) -> Result<()> {
    let name = format!("ACCELPORT_{}", name.to_ascii_uppercase());
    let Some(value) = variable(&name) else { return Ok(()) };
    let bad = |problem: &str| ErrorKind::Config.because(format!("{name}: {problem}"));
    let text = value.to_str().ok_or_else(|| bad("it is not UTF-8"))?;
    let value = match key {
        _ if text.trim().is_empty() => return Ok(()),
        Key::PluginPath => {
            // An empty or relative entry would mean the working directory.
            let (absolute, skipped): (Vec<_>, _) =
                text.split(':').partition(|entry| entry.starts_with('/'));
            for entry in skipped {
                config.warn(&format!("{name}: skipped `{entry}`, which is not an absolute path"));
            }
            Value::from(absolute)
        }
        _ => Value::from(text),
    };
    config.apply(key, &value, &name, None).map_err(|problem| bad(&problem))
}

fn apply_discovered(config: &mut Config, path: &Path, trust: Trust) -> Result<()> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match linux::open_regular(path).and_then(|(file, _)| read(file)) {
        Ok(bytes) => file::apply(config, path, &bytes, trust),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(()),
        // A folder that can't be entered, such as another user's HOME, shows no file at all.
        Err(error) if error.kind() == PermissionDenied && fs::symlink_metadata(path).is_err() => {
            Ok(())
        }
        Err(error) => Err(unreadable(path, &error)),
    }
}

/// A file that the user names may be a pipe, as in `--config <(…)`.
fn read_named(path: &Path) -> io::Result<Vec<u8>> {
    let file = linux::open_now(path)?;
    let is_pipe = file.metadata()?.file_type().is_fifo();
    let bytes = read(file)?;
    if is_pipe && bytes.is_empty() {
        return Err(io::Error::other("it is a pipe that nothing writes to"));
    }
    Ok(bytes)
}

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    Ok(bytes)
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    ErrorKind::Config.because(format!("{}: {error}", path.display()))
}

fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
