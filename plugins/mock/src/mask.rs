//! Visibility variables.

/// The devices of `total` that `mask` leaves, in its order, and a warning if it was cut short.
/// An entry that is not the number of a device, or that repeats one, ends the list.
pub(crate) fn apply(variable: &str, mask: &str, total: u32) -> (Vec<u32>, Option<String>) {
    let mut visible = Vec::new();
    for entry in mask.split(',').map(str::trim) {
        let why = match entry.parse::<u32>() {
            Ok(device) if visible.contains(&device) => "is repeated".into(),
            Ok(device) if device < total => {
                visible.push(device);
                continue;
            }
            // The usual ways to hide everything are no mistake.
            _ if visible.is_empty() && matches!(entry, "" | "-1" | "NoDevFiles") => break,
            _ if entry.is_empty() && mask.trim_end().ends_with(',') => break,
            _ => format!("is not one of the {total} devices"),
        };
        let warning = format!("{variable}={mask}: `{entry}` {why}, so the list ends before it");
        return (visible, Some(warning));
    }
    (visible, None)
}
