//! The helper program: finding one, and being one.

use std::env;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use accelport_loader::Fault;
use accelport_loader::linux::{self, Parent};

use super::protocol::{ARGUMENT, Answer, Question, Target};
use super::worker::Worker;
use crate::config::variable;
use crate::{Config, registry};

const PROGRAM: &str = "accelport";

/// A fact about the program, not about any one host: its `main` calls [`helper_main`].
static SERVES_ITSELF: AtomicBool = AtomicBool::new(false);

/// Lets this program be its own helper, so that probes are isolated without the `accelport`
/// program, and its own built-ins are too. Call it first thing in `main`.
///
/// It returns at once, unless the program was started as a helper; then it never does.
pub fn helper_main() {
    SERVES_ITSELF.store(true, Relaxed);
    if env::args_os().nth(1).is_none_or(|argument| argument != ARGUMENT) {
        return;
    }
    let parent = Parent::connect().unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {ARGUMENT} is for accelport's own use: {error}");
        std::process::exit(2)
    });
    let mut responder = Responder::default();
    parent.serve(|question| responder.respond(question))
}

/// The helper's end of the protocol. It keeps the plugin of the latest question.
#[derive(Default)]
pub struct Responder(Option<(Target, Worker)>);

impl Responder {
    /// The answer to a question.
    pub fn respond(&mut self, question: &[u8]) -> Vec<u8> {
        self.answer(question).unwrap_or_else(Answer::failure).encode()
    }

    fn answer(&mut self, question: &[u8]) -> Result<Answer, Fault> {
        let Question { target, call } = Question::decode(question)?;
        if let Some((_, worker)) = self.0.as_mut().filter(|(held, _)| *held == target) {
            return Ok(worker.answer(call));
        }
        let mut worker = Worker::new(target.source()?, &target.name, &target.options);
        let answer = worker.answer(call);
        // The previous plugin is not destroyed: if that hung or crashed, this one would be blamed.
        std::mem::forget(self.0.replace((target, worker)));
        Ok(answer)
    }
}

/// The program in `helper`, else this one if it serves, else `accelport` beside the library or on `PATH`.
pub(super) fn find(config: &Config) -> Option<PathBuf> {
    // A privileged helper would load any file for whoever started it.
    if linux::is_privileged() {
        return None;
    }
    if let Some(helper) = &config.values.helper {
        return Some(helper.clone());
    }
    if SERVES_ITSELF.load(Relaxed) {
        // The link still works after an upgrade has replaced the file.
        let exe = env::current_exe().ok().filter(|exe| exe.exists());
        return Some(exe.unwrap_or_else(|| "/proc/self/exe".into()));
    }
    let path = variable("PATH").unwrap_or_default();
    let folders = config.installation.home.clone().into_iter();
    let folders = folders.chain(registry::prefixes(config).map(|prefix| prefix.join("bin")));
    let folders = folders.chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    folders.map(|folder| folder.join(PROGRAM)).find(|program| is_executable(program))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
