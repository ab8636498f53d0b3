//! Rules on instances, setup, the current device, threads and errors.

use std::sync::{Arc, Barrier};
use std::thread;

use accelport_loader::{Active, Fault, FaultKind, OpenDevice};

use super::{Finding, Stop, devices, fail, memory, require, skip};
use crate::subject::{Subject, probe};

fn during(step: &str) -> impl Fn(Fault) -> Stop {
    move |fault| fail(format!("{step}: {fault}"))
}

pub(super) fn set_up(device: &Arc<OpenDevice>) -> Finding<Arc<Active>> {
    device.setup().map(Arc::new).map_err(during("setup"))
}

fn tear_down(active: Arc<Active>) -> Finding<()> {
    Arc::into_inner(active).map_or(Ok(()), Active::teardown).map_err(during("teardown"))
}

/// Everything that needs a device to be set up.
fn work(active: &Arc<Active>, seed: u8) -> Finding<()> {
    let entered = active.enter().map_err(during("enter"))?;
    if active.has_memory() {
        memory::round_trip(active, 4096, seed)?;
    }
    entered.leave().map_err(during("leave"))
}

/// The result of a teardown too many, on a fresh device. `None` if the host does the counting.
fn teardown_unpaired(subject: &Subject) -> Finding<Option<Result<(), Fault>>> {
    let mut device = subject.device()?;
    Ok(Arc::get_mut(&mut device).and_then(OpenDevice::teardown_unpaired))
}

pub(super) fn instances(subject: &Subject) -> Finding {
    let first = subject.create()?;
    let mut options = subject.options.clone();
    options.insert("an_option_from_a_later_release".into(), true.into());
    let second = subject
        .create_with(&options)
        .map_err(|stop| fail(format!("a second, with an unknown option: {}", stop.why)))?;
    let worked = second.probe(0).is_ok();
    Arc::into_inner(first).map_or(Ok(()), |first| first.destroy()).map_err(during("destroy"))?;
    require!(second.probe(0).is_ok() == worked, "destroying one instance broke another");
    Ok("two are independent".into())
}

pub(super) fn counted(subject: &Subject) -> Finding {
    let device = subject.device()?;
    let (first, second) = (set_up(&device)?, set_up(&device)?);
    tear_down(first)?;
    work(&second, 1)
        .map_err(|stop| fail(format!("after two setups and one teardown, {}", stop.why)))?;
    tear_down(second)?;
    let refusal = teardown_unpaired(subject)?.ok_or_else(|| skip("it has no teardown"))?;
    let is_refused = refusal.is_err_and(|fault| fault.kind == FaultKind::InvalidArgument);
    require!(is_refused, "a teardown without a setup must be STATUS_INVALID_ARGUMENT");
    Ok("it is ready until the last teardown".into())
}

pub(super) fn repeated(subject: &Subject) -> Finding {
    let device = subject.device()?;
    for round in 1..=3 {
        let cycle = set_up(&device)
            .and_then(|active| work(&active, round).and_then(|()| tear_down(active)));
        cycle.map_err(|stop| fail(format!("in round {round}, {}", stop.why)))?;
        device.stats().map_err(during("stats after teardown"))?;
    }
    Ok("3 rounds".into())
}

pub(super) fn nested(subject: &Subject) -> Finding {
    let actives = subject
        .samples()?
        .iter()
        .map(|sample| set_up(&sample.open))
        .collect::<Finding<Vec<_>>>()?;
    if subject.plugin.accelerator().enter.is_none() {
        return Err(skip("it has no current device"));
    }
    let order = [0, 0, actives.len() - 1, 0];
    let entered: Vec<_> = order.iter().map(|&which| actives[which].enter()).collect();
    // All are left, innermost first, before any failure is reported.
    let left: Vec<_> = entered.into_iter().rev().map(|entered| entered?.leave()).collect();
    left.into_iter().collect::<Result<(), _>>().map_err(during("nested enter and leave"))?;
    Ok(format!("{} deep", order.len()))
}

pub(super) fn threads(subject: &Subject) -> Finding {
    const THREADS: u8 = 8;
    let device = subject.device()?;
    // Held throughout, so that the threads race on the count rather than wait for a context.
    let _ready = set_up(&device)?;
    let start = Barrier::new(THREADS.into());
    let run = |seed| -> Finding<()> {
        start.wait();
        probe(device.instance(), 0)?;
        (0..20).try_for_each(|_| {
            let active = set_up(&device)?;
            device.stats().map_err(during("stats"))?;
            work(&active, seed).and_then(|()| tear_down(active))
        })
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|seed| scope.spawn(move || run(seed))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|_| Err(fail("a thread panicked"))))
    })?;
    Ok(format!("{THREADS} threads at once"))
}

pub(super) fn messages(subject: &Subject) -> Finding {
    let instance = subject.create()?;
    let mut failures = Vec::from_iter(instance.probe(0).err().map(|fault| ("probe", fault)));
    failures.extend(
        OpenDevice::new(&instance, devices::UNKNOWN_ID, 0).err().map(|fault| ("open", fault)),
    );
    if let Ok(device) = subject.device() {
        failures.extend(
            teardown_unpaired(subject)?.and_then(Result::err).map(|fault| ("teardown", fault)),
        );
        let active = Some(set_up(&device)?).filter(|active| active.has_memory());
        failures.extend(
            active
                .and_then(|active| active.allocate(memory::TOO_MUCH).err())
                .map(|fault| ("allocate", fault)),
        );
    }
    for (call, fault) in &failures {
        require!(
            !fault.message.starts_with(Fault::UNEXPLAINED),
            "{call} failed without calling explain"
        );
        require!(
            !fault.message.contains(char::REPLACEMENT_CHARACTER),
            "{call}'s message is not plain UTF-8: {fault}"
        );
    }
    match failures.len() {
        0 => Err(skip("nothing could be made to fail")),
        count => Ok(format!("{count} explained")),
    }
}
