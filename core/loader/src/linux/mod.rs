//! The system calls. Nothing outside this module is particular to Linux, but for the ELF reader.

mod affinity;
mod channel;
mod fork;
mod process;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use affinity::{allowed_cpus, core_of, pin_all_threads};
pub use channel::{Child, Parent, Patience};
pub use fork::Lineage;

/// Whether this process runs with privileges that its user lacks, as a set-uid program does.
pub fn is_privileged() -> bool {
    // SAFETY: `getauxval` only reads the process's auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// What Rust does before `main`, for a program that has its own: a closed pipe becomes an error
/// rather than a signal, and no file that is opened later can be taken for a standard stream.
pub fn prepare_streams() {
    // SAFETY: ignoring a signal runs no handler, and the other calls touch no memory but a constant.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        for stream in 0..3 {
            if libc::fcntl(stream, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
            }
        }
    }
}

/// Opens a file without waiting for the other end of a FIFO. Reading it may still block.
pub fn open_now(path: &Path) -> io::Result<File> {
    let file = open_nonblocking(path)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    Ok(file)
}

/// Opens a regular file, and gives its length. A FIFO or a device is refused without blocking.
pub fn open_regular(path: &Path) -> io::Result<(File, u64)> {
    let file = open_nonblocking(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((file, metadata.len()))
}

fn open_nonblocking(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
