//! `CUDA_VISIBLE_DEVICES`, read as PyTorch reads it.

pub(crate) const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// What a mask leaves.
#[derive(Debug, Default)]
pub(crate) struct Masked {
    /// Places in the list of devices, in the mask's order.
    pub(crate) visible: Vec<usize>,
    /// Why part of the mask had no effect.
    pub(crate) warning: Option<String>,
}

/// The prefix that every entry must have, if the mask names devices by UUID.
pub(crate) fn uuid_prefix(mask: &str) -> Option<&'static str> {
    ["GPU-", "MIG-"].into_iter().find(|prefix| mask.starts_with(prefix))
}

/// Applies `mask` to the devices with these UUIDs. A lost device may have none.
pub(crate) fn apply(mask: &str, uuids: &[Option<&str>]) -> Masked {
    let entries: Vec<_> = mask.split(',').collect();
    let (prefix, mut masked) = (uuid_prefix(mask), Masked::default());
    let say = |entry: &str, why: &str| Some(format!("{VARIABLE}={mask}: `{entry}` {why}"));
    // The entries up to the first that is malformed. A repeat among them spoils the whole mask,
    // even after one that names no device.
    let well_formed = entries.iter().map_while(|&entry| match prefix {
        Some(prefix) => entry.starts_with(prefix).then_some(entry),
        None => ordinal(entry),
    });
    let keys: Vec<_> = well_formed.collect();
    let repeated = |at: usize| Masked {
        visible: Vec::new(),
        warning: say(entries[at], "is repeated, which hides every device"),
    };
    if let Some(at) = (0..keys.len()).find(|&at| keys[..at].contains(&keys[at])) {
        return repeated(at);
    }
    for (at, key) in keys.iter().enumerate() {
        let place = match prefix {
            Some(_) => by_uuid(key, uuids),
            None => key
                .parse()
                .ok()
                .filter(|&place| place < uuids.len())
                .ok_or(format!("is not one of the {} devices", uuids.len())),
        };
        match place {
            Ok(place) if masked.visible.contains(&place) => return repeated(at),
            Ok(place) => masked.visible.push(place),
            Err(why) => {
                return Masked {
                    warning: say(entries[at], &format!("{why}, so the list ends before it")),
                    ..masked
                };
            }
        }
    }
    masked.warning = match &entries[keys.len()..] {
        // Nothing is left over but a trailing comma, or one of the usual ways to hide everything.
        [] | ["" | "-1" | "NoDevFiles"] => {
            let sloppy = entries[..keys.len()]
                .iter()
                .find(|entry| prefix.is_none() && entry.trim().parse::<i64>().is_err());
            sloppy.and_then(|entry| say(entry, "is read only up to the end of its first number"))
        }
        [entry, ..] => {
            let expected = prefix.map_or("a device's number".into(), |prefix| {
                format!("a UUID that starts with {prefix}")
            });
            say(entry, &format!("is not {expected}, so the list ends before it"))
        }
    };
    masked
}

/// The digits that an entry starts with, as C's `strtoul` finds them, without leading zeros.
fn ordinal(entry: &str) -> Option<&str> {
    let entry = entry.trim();
    let unsigned = entry.strip_prefix(['+', '-']).unwrap_or(entry);
    let digits =
        unsigned.split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty())?;
    match digits.trim_start_matches('0') {
        "" => Some("0"),
        digits => (!entry.starts_with('-')).then_some(digits),
    }
}

fn by_uuid(prefix: &str, uuids: &[Option<&str>]) -> Result<usize, String> {
    let mut matches =
        (0..uuids.len()).filter(|&place| uuids[place].is_some_and(|uuid| uuid.starts_with(prefix)));
    match (matches.next(), matches.next()) {
        (Some(place), None) => Ok(place),
        (Some(_), Some(_)) => Err("starts more than one device's UUID".into()),
        // A lost device can't give its UUID. It must show as lost, not vanish from the list.
        (None, _) => {
            uuids.iter().position(Option::is_none).ok_or_else(|| "is no device's UUID".into())
        }
    }
}
