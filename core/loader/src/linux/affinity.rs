//! Which CPUs this process runs on. `cpu_set_t` stops at 1,024 of them, so masks here are plain words.

use std::collections::HashSet;
use std::{fs, io};

/// Enough for 65,536 CPUs.
const WORDS: usize = 1024;

/// The CPUs that this thread may run on, in order.
pub fn allowed_cpus() -> io::Result<Vec<u32>> {
    let mut mask = vec![0u64; WORDS];
    // SAFETY: the mask is as long as the call is told.
    if unsafe { libc::sched_getaffinity(0, 8 * WORDS, mask.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let words = (0..).zip(mask).filter(|&(_, word)| word != 0);
    Ok(words
        .flat_map(|(at, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit)
        })
        .collect())
}

/// Pins every thread of this process to `cpus`. Later threads inherit that.
pub fn pin_all_threads(cpus: &[u32]) -> io::Result<()> {
    let mut mask = vec![0u64; WORDS];
    cpus.iter()
        .filter(|&&cpu| (cpu as usize) < 64 * WORDS)
        .for_each(|&cpu| mask[cpu as usize / 64] |= 1 << (cpu % 64));
    let mut pinned = HashSet::new();
    // A thread that is not pinned yet may start another, so look again until none is new.
    for _ in 0..100 {
        let names = fs::read_dir("/proc/self/task")?.flatten().map(|entry| entry.file_name());
        let new: Vec<_> = names
            .filter_map(|name| name.to_str()?.parse().ok())
            .filter(|&id| pinned.insert(id))
            .collect();
        if new.is_empty() {
            break;
        }
        for thread in new {
            // SAFETY: the mask is as long as the call is told.
            let failed =
                unsafe { libc::sched_setaffinity(thread, 8 * WORDS, mask.as_ptr().cast()) } != 0;
            let error = io::Error::last_os_error();
            if failed && error.raw_os_error() != Some(libc::ESRCH) {
                return Err(error);
            }
        }
    }
    Ok(())
}

/// The lowest CPU on the same core as `cpu`, or `cpu` itself if that is unknown.
pub fn core_of(cpu: u32) -> u32 {
    let siblings = fs::read_to_string(format!(
        "/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    ));
    siblings.ok().and_then(|list| list.split([',', '-', '\n']).next()?.parse().ok()).unwrap_or(cpu)
}
