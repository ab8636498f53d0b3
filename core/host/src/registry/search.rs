//! Where plugins are looked for. The working directory never is.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use accelport_loader::{backend_of_file, read_manifest};
use accelport_text as text;

use super::{Plugin, Source, builtins};
use crate::{Config, ErrorKind, Result};

pub(crate) const MAX_PLUGINS: usize = 256;
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/lib/accelport", "/usr/lib/accelport"];

/// Every plugin in search order, and warnings about the folders.
pub(super) fn find(config: &Config) -> Result<(Vec<Plugin>, Vec<String>)> {
    let named = [&config.values.plugin_path[..], &config.values.plugin_dirs].concat();
    let (mut plugins, mut warnings, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (place, folder) in named.iter().chain(&default_folders(config)).enumerate() {
        // One folder may be reached by two names.
        let is_new = fs::metadata(folder).map(|found| seen.insert((found.dev(), found.ino())));
        let files = match is_new
            .and_then(|is_new| if is_new { files_in(folder) } else { Ok(Vec::new()) })
        {
            Ok(files) => files,
            Err(error) => {
                if place < named.len() || fs::symlink_metadata(folder).is_ok() {
                    let warning =
                        format!("the plugin folder {} can't be read: {error}", folder.display());
                    warnings.push(text::one_line(&warning));
                }
                continue;
            }
        };
        if plugins.len() + files.len() > MAX_PLUGINS {
            let message =
                format!("{} takes the plugins over the limit of {MAX_PLUGINS}", folder.display());
            return Err(ErrorKind::Config.because(message));
        }
        plugins.extend(files.into_iter().map(|(name, path)| {
            let manifest = read_manifest(&path);
            Plugin::new(&name, Source::File(path), place, manifest)
        }));
    }
    if !config.values.no_defaults {
        plugins.extend(builtins().map(|(builtin, manifest)| {
            let name = manifest.as_ref().map_or("builtin", |manifest| &manifest.name).to_owned();
            Plugin::new(&name, Source::Builtin(builtin), usize::MAX, manifest)
        }));
    }
    Ok((plugins, warnings))
}

/// The prefixes that were added, then the one that accelport's own folder lies in.
pub(crate) fn prefixes(config: &Config) -> impl Iterator<Item = &Path> {
    let installation = &config.installation;
    let home = installation.home.as_deref();
    let home =
        home.filter(|home| ["bin", "sbin", "lib", "lib64"].iter().any(|name| home.ends_with(name)));
    installation.prefixes.iter().map(PathBuf::as_path).chain(home.and_then(Path::parent))
}

fn default_folders(config: &Config) -> Vec<PathBuf> {
    if config.values.no_defaults {
        return Vec::new();
    }
    let user = config.installation.data_home.iter().map(|data| data.join("accelport/plugins"));
    user.chain(prefixes(config).map(|prefix| prefix.join("lib/accelport")))
        .chain(config.installation.home.clone())
        .chain(SYSTEM_FOLDERS.map(PathBuf::from))
        .collect()
}

/// The plugin files in a folder, each with its backend's name, sorted. It stops once past the limit.
fn files_in(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(name) = backend_of_file(&entry.file_name().to_string_lossy()) {
            files.push((name.to_owned(), entry.path()));
        }
        if files.len() > MAX_PLUGINS {
            break;
        }
    }
    files.sort();
    Ok(files)
}
