//! What plugin files are called.

/// The backend of `libaccelport_plugin_<name>.so`. So that versions can lie side by side,
/// `<name>-1.2.so` and `<name>.so.1.2` count too.
pub fn backend_of_file(file: &str) -> Option<&str> {
    let unversioned = file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    unversioned.strip_prefix("libaccelport_plugin_")?.strip_suffix(".so")?.split(['-', '.']).next()
}
