//! Calling plugins under a deadline: in a child process, or failing that on a thread.

mod deadline;
mod helper;
mod protocol;
mod thread;
mod worker;

use accelport_loader::linux::Child;
use accelport_loader::{Fault, FaultKind, Reply, abi};

use self::deadline::Deadline;
pub use self::deadline::Wait;
pub(crate) use self::deadline::Watcher;
pub use self::helper::{Responder, helper_main};
pub(crate) use self::protocol::Call;
use self::protocol::{Answer, Question};
use self::thread::WorkerThread;
use crate::Host;
use crate::backend::Backend;

crate::outcome::words! {
    /// What stood between a probe and the caller.
    pub enum Isolation {
        /// It ran in a child process.
        Process = "process",
        /// It ran in the caller's process, where a crash is fatal and a hang costs a thread.
        None = "none",
    }
}

pub(crate) struct Prober {
    host: Host,
    deadline: Deadline,
    /// A helper that has run no plugin yet.
    spare: Option<Child>,
    child: Option<Child>,
    /// The backend that the child holds, unless that turned out to have nothing.
    tenant: Option<String>,
    thread: Option<WorkerThread>,
    isolation: Isolation,
}

impl Prober {
    pub(crate) fn new(host: &Host) -> Self {
        let deadline = Deadline::new(host);
        Self {
            host: host.clone(),
            deadline,
            spare: None,
            child: None,
            tenant: None,
            thread: None,
            isolation: Isolation::None,
        }
    }

    /// Starts a helper now, so that it loads while the caller does other work. If that fails, the
    /// first call tries again and reports it.
    pub(crate) fn warm_up(&mut self) {
        if self.host.config.values.isolation != Some(Isolation::None) {
            self.spare = self.spawn().ok().flatten();
        }
    }

    /// Starts the clock. The calls that follow share one deadline.
    pub(crate) fn begin(&mut self) -> &mut Self {
        self.deadline = Deadline::new(&self.host);
        self
    }

    /// Where the latest call ran.
    pub(crate) fn isolation(&self) -> Isolation {
        self.isolation
    }

    pub(crate) fn call(&mut self, backend: &Backend, call: Call) -> Result<Reply, Fault> {
        let answer = self.route(backend, call);
        self.deadline.finish(backend.name());
        let Answer { result, log } = answer?;
        for (level, line) in log {
            self.host.config.values.log.relay(backend.name(), level, &line);
        }
        result
    }

    fn route(&mut self, backend: &Backend, call: Call) -> Result<Answer, Fault> {
        let required = self.host.config.values.isolation;
        if required != Some(Isolation::None) {
            self.isolation = Isolation::Process;
            let obstacle = match self.in_child(backend, &call)? {
                Some(Answer {
                    result: Err(Fault { kind: FaultKind::UnknownBuiltin, .. }), ..
                }) => {
                    format!("the helper has no built-in {}", backend.name())
                }
                Some(answer) => return Ok(answer),
                None => "the accelport program can't be found".into(),
            };
            if required == Some(Isolation::Process) {
                let remedy = "set `helper`, or call accelport::helper_main() first thing in main";
                return Err(FaultKind::BadHelper
                    .because(format!("isolation is \"process\", but {obstacle}; {remedy}")));
            }
        }
        self.isolation = Isolation::None;
        let thread = self.thread.take().filter(|thread| thread.serves(backend));
        let thread = thread.map_or_else(
            || WorkerThread::spawn(backend, self.host.config.values.probe_timeout),
            Ok,
        )?;
        let (thread, answer) = thread.ask(call, &mut self.deadline.patience(backend.name()))?;
        self.thread = Some(thread);
        Ok(answer)
    }

    /// A fresh helper, or `None` if there is no program to be one.
    fn spawn(&self) -> Result<Option<Child>, Fault> {
        let program = helper::find(&self.host.config);
        let spawned = program.map(|program| Child::spawn(&program, protocol::ARGUMENT, &[]));
        spawned.transpose().map_err(|fault| self.name_helper(fault))
    }

    fn name_helper(&self, fault: Fault) -> Fault {
        match (fault.kind, helper::find(&self.host.config)) {
            (FaultKind::BadHelper, Some(program)) => {
                fault.kind.because(format!("the helper {} {fault}", program.display()))
            }
            _ => fault,
        }
    }

    /// The child's answer, or `None` if there is no helper.
    ///
    /// Starting a process is most of a selection's cost, so backends that turn out to have nothing
    /// share one. Any other leaves its driver running in the child, and the next gets a fresh one.
    fn in_child(&mut self, backend: &Backend, call: &Call) -> Result<Option<Answer>, Fault> {
        let is_tenant = self.tenant.as_deref() == Some(backend.name());
        let is_free = is_tenant || self.tenant.is_none();
        let used = self.child.take().filter(|child| is_free && !child.is_inherited());
        let is_shared = used.is_some() && !is_tenant;
        self.tenant = None;
        let ready = used.or_else(|| self.spare.take());
        let Some(mut child) = ready.map_or_else(|| self.spawn(), |child| Ok(Some(child)))? else {
            return Ok(None);
        };
        let mut question = Question::new(backend, call.clone());
        if let Call::Probe { flags } = &mut question.call {
            *flags |= abi::PROBE_DISPOSABLE;
        }
        let reply = child.exchange(&question.encode(), &mut self.deadline.patience(backend.name()));
        let answer = match reply.and_then(|reply| Answer::decode(&reply)) {
            // An earlier backend may have left the trap, so this one gets a process of its own.
            Err(Fault { kind: FaultKind::Crashed, .. }) if is_shared => {
                return self.in_child(backend, call);
            }
            answer => answer.map_err(|fault| self.name_helper(fault))?,
        };
        let has_nothing = match &answer.result {
            Ok(reply) => matches!(call, Call::Probe { .. }) && reply.devices.is_empty(),
            Err(fault) => matches!(
                fault.kind,
                FaultKind::NoDriver | FaultKind::NoDevices | FaultKind::UnknownBuiltin
            ),
        };
        self.tenant = (!has_nothing).then(|| backend.name().into());
        self.child = Some(child);
        Ok(Some(answer))
    }
}
