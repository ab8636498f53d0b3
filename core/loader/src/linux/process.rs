//! Starting a helper process, and making sure that nothing of it is left.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, io, ptr, thread};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::Lineage;

/// The descriptor on which a helper finds its socket.
pub(super) const SOCKET_FD: c_int = 3;
const LIFELINE_FD: c_int = 4;
/// The same on every Linux architecture, but not in the `libc` crate.
const F_SETSIG: c_int = 10;

/// A process that leads its own group. Dropping this kills the group.
pub(super) struct Process {
    pid: Pid,
    lineage: Lineage,
    _lifeline: OwnedFd,
}

impl Process {
    /// Runs `program` with no input, `output` as its stdout and stderr, and `socket` as [`SOCKET_FD`].
    ///
    /// This uses `posix_spawn` itself, because `Command` can pass a descriptor only through
    /// `pre_exec`. That forces a `fork`, which takes 60 ms in a process with 2 GiB resident.
    pub(super) fn spawn(
        program: &Path,
        argument: &str,
        variables: &[(&str, &str)],
        socket: BorrowedFd<'_>,
        output: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        let arguments = [CString::new(program.as_os_str().as_bytes())?, CString::new(argument)?];
        let environment = environment(variables)?;
        let (watched, lifeline) = pipe_with(PipeFlags::CLOEXEC)?;
        // Above every target, so that no `dup2` overwrites the source of a later one.
        let lift = |fd| rustix::io::fcntl_dupfd_cloexec(fd, LIFELINE_FD + 1);
        let (socket, output) = (lift(socket)?, lift(output)?);
        let watched = rustix::io::fcntl_dupfd_cloexec(watched, LIFELINE_FD + 1)?;
        let moves = [(&output, 1), (&output, 2), (&socket, SOCKET_FD), (&watched, LIFELINE_FD)];
        let lineage = Lineage::current();
        let pid = posix_spawn(&arguments, &environment, &moves)?;
        // When the lifeline's write end closes, the kernel now sends SIGKILL to the whole group.
        // So a hung helper dies with its parent, even one that is killed itself.
        // SAFETY: these commands take integers, and the descriptor is open.
        unsafe {
            libc::fcntl(watched.as_raw_fd(), F_SETSIG, libc::SIGKILL);
            libc::fcntl(watched.as_raw_fd(), libc::F_SETOWN, -pid.as_raw_pid());
            libc::fcntl(watched.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC);
        }
        Ok(Self { pid, lineage, _lifeline: lifeline })
    }

    pub(super) fn lineage(&self) -> Lineage {
        self.lineage
    }

    /// How the process ended, if it has. It is not reaped, so its id stays ours to kill.
    pub(super) fn ending(&self) -> Option<String> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = match process::waitid(WaitId::Pid(self.pid), peek) {
            Ok(status) => status?,
            // With SIGCHLD ignored, the kernel keeps no status.
            Err(Errno::CHILD) => return Some("ended".into()),
            Err(_) => return None,
        };
        Some(match status.terminating_signal() {
            Some(signal) => format!("was killed by {}", signal_name(signal)),
            None => format!("exited with status {}", status.exit_status().unwrap_or_default()),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.lineage.check().is_err() {
            return;
        }
        let pid = self.pid;
        // It fails only if nobody is left in the group.
        let _ = process::kill_process_group(pid, Signal::KILL);
        let running = || matches!(process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
        let started = Instant::now();
        while running() {
            match started.elapsed().as_millis() {
                0 => thread::yield_now(),
                1..100 => thread::sleep(Duration::from_millis(1)),
                // A process stuck inside a driver can outlast SIGKILL, so wait elsewhere.
                _ => {
                    // The plugin may have moved it out of the group.
                    let _ = process::kill_process(pid, Signal::KILL);
                    let reap = move || process::waitpid(Some(pid), WaitOptions::empty());
                    return drop(
                        thread::Builder::new().name("accelport-reaper".into()).spawn(reap),
                    );
                }
            }
        }
    }
}

fn signal_name(signal: c_int) -> String {
    let name = match signal {
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        _ => return format!("signal {signal}"),
    };
    name.into()
}

/// This process's environment, with `variables` over it.
fn environment(variables: &[(&str, &str)]) -> io::Result<Vec<CString>> {
    let entry = |name: &OsStr, value: &OsStr| {
        Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?)
    };
    let inherited = env::vars_os().filter(|(name, _)| variables.iter().all(|new| name != new.0));
    let added = variables.iter().map(|(name, value)| entry(name.as_ref(), value.as_ref()));
    inherited.map(|(name, value)| entry(&name, &value)).chain(added).collect()
}

fn posix_spawn(
    arguments: &[CString],
    environment: &[CString],
    moves: &[(&OwnedFd, c_int)],
) -> io::Result<Pid> {
    let pointers = |strings: &[CString]| -> Vec<*mut c_char> {
        strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
    };
    let (argv, envp) = (pointers(arguments), pointers(environment));
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let mut signals = MaybeUninit::uninit();
    let mut pid = 0;
    // SAFETY: each object is initialised before it is used and destroyed once, and the strings
    // and descriptors outlive the call.
    let error = unsafe {
        libc::posix_spawn_file_actions_init(actions);
        libc::posix_spawnattr_init(attributes);
        let null = c"/dev/null".as_ptr();
        let mut error = libc::posix_spawn_file_actions_addopen(actions, 0, null, libc::O_RDONLY, 0);
        for &(source, target) in moves {
            error = error.max(libc::posix_spawn_file_actions_adddup2(
                actions,
                source.as_raw_fd(),
                target,
            ));
        }
        // The helper starts with no signal blocked or ignored, whatever its parent has. Naming
        // them all also spares glibc from asking after each.
        libc::sigemptyset(signals.as_mut_ptr());
        libc::posix_spawnattr_setsigmask(attributes, signals.as_ptr());
        libc::sigfillset(signals.as_mut_ptr());
        libc::posix_spawnattr_setsigdefault(attributes, signals.as_ptr());
        let flags = libc::POSIX_SPAWN_SETPGROUP
            | libc::POSIX_SPAWN_SETSIGMASK
            | libc::POSIX_SPAWN_SETSIGDEF;
        libc::posix_spawnattr_setflags(attributes, flags as _);
        if error == 0 {
            error = libc::posix_spawn(
                &mut pid,
                argv[0],
                actions,
                attributes,
                argv.as_ptr(),
                envp.as_ptr(),
            );
        }
        libc::posix_spawnattr_destroy(attributes);
        libc::posix_spawn_file_actions_destroy(actions);
        error
    };
    Pid::from_raw(pid).filter(|_| error == 0).ok_or_else(|| io::Error::from_raw_os_error(error))
}
