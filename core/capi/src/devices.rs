//! Selections, devices and sessions.

use std::cell::RefCell;

use host::{Current, Device, Query, Selection, Session};

use crate::call::{self, Out, Text, answer, given, invalid, run};
use crate::record::Record;

thread_local! {
    static ENTERED: RefCell<Vec<Current>> = const { RefCell::new(Vec::new()) };
}

#[unsafe(no_mangle)]
extern "C" fn accelport_select(
    backend: Text,
    devices: Text,
    selection: Out<'_, Box<Selection>>,
) -> i32 {
    answer(selection, || Ok(Box::new(call::host()?.select(&query(&backend, &devices)?)?)))
}

/// An empty text leaves that choice to the config.
pub(crate) fn query(backend: &Text, devices: &Text) -> call::Result<Query> {
    let [backend, devices] = [backend.text("backend")?, devices.text("devices")?]
        .map(|it| Some(it).filter(|it| !it.is_empty()));
    Ok(devices
        .into_iter()
        .fold(backend.into_iter().fold(Query::new(), Query::backend), Query::devices))
}

#[unsafe(no_mangle)]
extern "C" fn accelport_selection_free(selection: Option<Box<Selection>>) {
    call::free(selection);
}

#[unsafe(no_mangle)]
extern "C" fn accelport_selection_describe(
    selection: Option<&Selection>,
    record: Out<'_, Box<Record>>,
) -> i32 {
    answer(record, || Record::of(given(selection, "selection")?))
}

#[unsafe(no_mangle)]
extern "C" fn accelport_selection_device_count(
    selection: Option<&Selection>,
    count: Out<'_, usize>,
) -> i32 {
    answer(count, || Ok(given(selection, "selection")?.devices().len()))
}

#[unsafe(no_mangle)]
extern "C" fn accelport_selection_device<'a>(
    selection: Option<&'a Selection>,
    place: usize,
    device: Out<'_, &'a Device>,
) -> i32 {
    answer(device, || {
        let devices = given(selection, "selection")?.devices();
        devices
            .get(place)
            .ok_or_else(|| invalid(format!("device {place} asked for, of {}", devices.len())))
    })
}

#[unsafe(no_mangle)]
extern "C" fn accelport_device_describe(
    device: Option<&Device>,
    record: Out<'_, Box<Record>>,
) -> i32 {
    answer(record, || Record::of(given(device, "device")?))
}

#[unsafe(no_mangle)]
extern "C" fn accelport_device_stats(device: Option<&Device>, record: Out<'_, Box<Record>>) -> i32 {
    answer(record, || Record::of(&given(device, "device")?.stats()?))
}

#[unsafe(no_mangle)]
extern "C" fn accelport_device_setup(
    device: Option<&Device>,
    session: Out<'_, Box<Session>>,
) -> i32 {
    answer(session, || Ok(Box::new(given(device, "device")?.setup()?)))
}

#[unsafe(no_mangle)]
extern "C" fn accelport_session_enter(session: Option<&Session>) -> i32 {
    run(|| {
        let current = given(session, "session")?.enter()?;
        ENTERED.with_borrow_mut(|entered| entered.push(current));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn accelport_leave() -> i32 {
    run(|| {
        Ok(ENTERED
            .with_borrow_mut(Vec::pop)
            .ok_or_else(|| invalid("this thread has entered no device"))?
            .leave()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn accelport_session_teardown(session: Option<Box<Session>>) -> i32 {
    run(|| Ok(given(session, "session")?.teardown()?))
}
