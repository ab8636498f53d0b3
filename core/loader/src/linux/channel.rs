//! Frames between a host and its helper: a 32-bit little-endian length, then that many bytes.
//!
//! The helper's first frame is a greeting. After it, each request gets one reply. Only a whole
//! reply counts as an answer: a plugin may exit with any status, or leave a child that keeps the
//! socket open.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use accelport_text as text;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags};
use rustix::net::{SendFlags, send};
use rustix::pipe::{PipeFlags, pipe_with};

use super::process::{Process, SOCKET_FD};
use crate::FaultKind::{BadHelper, Crashed, Failed};
use crate::{Fault, MAX_REPLY_BYTES};

const GREETING: &[u8] = b"accelport";

/// How long a wait goes on before it looks whether the helper is still there.
const TICK: Duration = Duration::from_millis(25);

/// Asked again and again during a wait: how much longer it may last, or why it must end.
pub type Patience<'a> = dyn FnMut() -> Result<Duration, Fault> + 'a;

fn frame(payload: &[u8]) -> Vec<u8> {
    [&u32::try_from(payload.len()).unwrap_or(u32::MAX).to_le_bytes(), payload].concat()
}

/// A helper process, as its host sees it. After any failure it is of no more use.
pub struct Child {
    process: Process,
    socket: UnixStream,
    output: Option<OwnedFd>,
    /// The end of what the helper has printed.
    printed: Vec<u8>,
    inbox: Vec<u8>,
    greeted: bool,
}

impl Child {
    /// Runs `program` with one argument, and with `variables` added to its environment.
    pub fn spawn(
        program: &Path,
        argument: &str,
        variables: &[(&str, &str)],
    ) -> Result<Self, Fault> {
        let start = || {
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_nonblocking(true)?;
            let (output, printer) = pipe_with(PipeFlags::CLOEXEC)?;
            let process =
                Process::spawn(program, argument, variables, theirs.as_fd(), printer.as_fd())?;
            let (printed, inbox) = (Vec::new(), Vec::new());
            io::Result::Ok(Self {
                process,
                socket,
                output: Some(output),
                printed,
                inbox,
                greeted: false,
            })
        };
        start().map_err(|error| BadHelper.because(format!("can't be run: {error}")))
    }

    /// Whether this process was forked from the one that started the helper.
    pub fn is_inherited(&self) -> bool {
        self.process.lineage().check().is_err()
    }

    /// Sends a request, and waits for its reply.
    pub fn exchange(
        &mut self,
        request: &[u8],
        patience: &mut Patience<'_>,
    ) -> Result<Vec<u8>, Fault> {
        let request = frame(request);
        let mut unsent = &request[..];
        let mut ending = None;
        self.printed.clear();
        loop {
            if !unsent.is_empty() {
                unsent = match send(&self.socket, unsent, SendFlags::NOSIGNAL) {
                    Ok(sent) => &unsent[sent..],
                    Err(Errno::AGAIN | Errno::INTR) => unsent,
                    Err(_) => &[],
                };
            }
            let wait = if ending.is_some() { Duration::ZERO } else { patience()?.min(TICK) };
            let heard = self.listen(wait, !unsent.is_empty());
            if let Some(reply) = self.take_reply()? {
                return Ok(reply);
            }
            // After its end is seen, one more look collects what it wrote just before.
            match ending {
                _ if heard => {}
                Some(ending) => return Err(self.died(ending)),
                None => ending = self.process.ending(),
            }
        }
    }

    /// The last line that the helper printed during the latest exchange.
    pub fn last_words(&self) -> Option<String> {
        let lines = self.printed.rsplit(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        lines.into_iter().find(|line| !line.is_empty()).map(text::clean)
    }

    /// Waits for the helper, and says whether anything came on the socket.
    fn listen(&mut self, wait: Duration, sending: bool) -> bool {
        let wanted = if sending { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let mut fds = vec![PollFd::new(&self.socket, wanted)];
        fds.extend(self.output.iter().map(|output| PollFd::new(output, PollFlags::IN)));
        // A failed poll leaves no events, and the caller comes round again.
        let _ = poll(&mut fds, Timespec::try_from(wait).ok().as_ref());
        let printed = fds.get(1).is_some_and(|fd| !fd.revents().is_empty());
        let mut chunk = [0; 4 << 10];
        if let Some(output) = self.output.as_ref().filter(|_| printed) {
            match rustix::io::read(output, &mut chunk) {
                Ok(0) => self.output = None,
                Ok(len) => self.printed.extend(&chunk[..len]),
                Err(_) => {}
            }
            self.printed.drain(..self.printed.len().saturating_sub(text::MAX_BYTES));
        }
        match self.socket.read(&mut chunk) {
            Ok(len @ 1..) => {
                self.inbox.extend(&chunk[..len]);
                true
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            _ => {
                // A closed socket is always ready, so `poll` no longer waits.
                std::thread::sleep(wait.min(Duration::from_millis(1)));
                false
            }
        }
    }

    fn take_reply(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        if !self.greeted {
            let greeting = frame(GREETING);
            if self.inbox.starts_with(&greeting) {
                self.inbox.drain(..greeting.len());
                self.greeted = true;
            } else if greeting.starts_with(&self.inbox) {
                return Ok(None);
            } else {
                return Err(BadHelper.because("doesn't speak accelport's protocol"));
            }
        }
        let Some((length, rest)) = self.inbox.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_REPLY_BYTES {
            return Err(Failed.because("its reply is over the limit of 16 MiB"));
        }
        let reply = rest.get(..length).map(<[u8]>::to_vec);
        if reply.is_some() {
            self.inbox.drain(..4 + length);
        }
        Ok(reply)
    }

    fn died(&self, ending: String) -> Fault {
        let words = self.last_words().map(|line| format!(", after printing: {line}"));
        let words = words.unwrap_or_default();
        match self.greeted {
            true => Crashed.because(format!("its process {ending}{words}")),
            false => BadHelper.because(format!("{ending} without answering{words}")),
        }
    }
}

/// The host, as its helper sees it.
pub struct Parent(UnixStream);

impl Parent {
    /// Takes over the socket that [`Child::spawn`] passed, and greets. Call it once in a process,
    /// before anything has opened a descriptor.
    pub fn connect() -> io::Result<Self> {
        // Its reply would be a way to make a privileged process load any file.
        if super::is_privileged() {
            return Err(io::Error::other("a set-uid program can't be a helper"));
        }
        // SAFETY: the descriptor is only asked about; if it is not open, the call fails.
        rustix::net::sockopt::socket_type(unsafe { BorrowedFd::borrow_raw(SOCKET_FD) })?;
        // SAFETY: it is an open socket that was inherited, so nothing else here owns it.
        let mut socket = unsafe { UnixStream::from_raw_fd(SOCKET_FD) };
        rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        socket.write_all(&frame(GREETING))?;
        Ok(Self(socket))
    }

    /// Answers requests until the host hangs up, then exits without running any plugin's handlers.
    pub fn serve(mut self, mut answer: impl FnMut(&[u8]) -> Vec<u8>) -> ! {
        let lineage = super::Lineage::current();
        while let Ok(request) = self.receive() {
            let reply = answer(&request);
            // If a plugin forked, both processes come back here, and only one may speak.
            if lineage.check().is_err() || self.0.write_all(&frame(&reply)).is_err() {
                break;
            }
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut request = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_REPLY_BYTES)];
        self.0.read_exact(&mut request)?;
        Ok(request)
    }
}
