//! The line that shows which backend is keeping the program waiting.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use accelport::Host;

use super::{can_draw, to_stderr};

const CLEAR_LINE: &str = "\r\x1b[K";

/// On a terminal, has `host` show each wait that passes a second.
pub(crate) fn show_waits(host: Host) -> Host {
    if !can_draw(&io::stderr()) {
        return host;
    }
    let shown = AtomicU64::new(0);
    host.on_wait(move |wait| {
        let seconds = if wait.is_over() { 0 } else { wait.elapsed().as_secs() };
        match seconds {
            _ if shown.swap(seconds, Relaxed) == seconds => {}
            0 => to_stderr(CLEAR_LINE),
            _ => to_stderr(&format!("{CLEAR_LINE}waiting for {} ({seconds} s)", wait.backend())),
        }
        ControlFlow::Continue(())
    })
}
