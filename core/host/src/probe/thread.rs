//! Probing in the caller's process. The deadline is best effort: a thread can't be killed, so one
//! that hangs is left behind, and a library that hangs while loading blocks every later load.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use accelport_loader::linux::{Lineage, Patience};
use accelport_loader::{Fault, FaultKind};

use super::protocol::{Answer, Call};
use super::worker::Worker;
use crate::backend::Backend;

const TICK: Duration = Duration::from_millis(25);

pub(super) struct WorkerThread {
    backend: String,
    /// `None` tells the thread to destroy its instance and end.
    calls: Sender<Option<Call>>,
    answers: Receiver<Answer>,
    handle: Option<JoinHandle<()>>,
    lineage: Lineage,
    /// How long dropping this waits for the thread to end.
    grace: Duration,
}

impl WorkerThread {
    pub(super) fn spawn(backend: &Backend, grace: Duration) -> Result<Self, Fault> {
        let ((calls, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        let mut worker = Worker::new(backend.source.clone(), backend.name(), &backend.options);
        let work = move || {
            while let Ok(Some(call)) = inbox.recv() {
                // Nobody is listening once the deadline has passed.
                let _ = outbox.send(worker.answer(call));
            }
            drop(worker);
        };
        let handle =
            thread::Builder::new().name("accelport-probe".into()).stack_size(8 << 20).spawn(work);
        let handle = handle.map_err(|error| {
            FaultKind::Failed.because(format!("no thread to probe on: {error}"))
        })?;
        let (backend, lineage) = (backend.name().into(), Lineage::current());
        Ok(Self { backend, calls, answers, handle: Some(handle), lineage, grace })
    }

    pub(super) fn serves(&self, backend: &Backend) -> bool {
        self.backend == backend.name() && self.lineage.check().is_ok()
    }

    /// Makes a call. The thread comes back only with an answer, since a late one would be taken
    /// for the next call's.
    pub(super) fn ask(
        mut self,
        call: Call,
        patience: &mut Patience<'_>,
    ) -> Result<(Self, Answer), Fault> {
        let ended = || FaultKind::Crashed.because("the thread that called it ended");
        self.calls.send(Some(call)).map_err(|_| ended())?;
        loop {
            let left = patience().inspect_err(|_| self.grace = Duration::ZERO)?;
            match self.answers.recv_timeout(left.min(TICK)) {
                Ok(answer) => return Ok((self, answer)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(ended()),
            }
        }
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        if self.lineage.check().is_err() {
            return std::mem::forget(self.handle.take());
        }
        let _ = self.calls.send(None);
        if let Err(RecvTimeoutError::Disconnected) = self.answers.recv_timeout(self.grace) {
            self.handle.take().map(JoinHandle::join);
        }
    }
}
