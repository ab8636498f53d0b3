//! Sessions, and the current device.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use accelport::{Device, ErrorKind, Query, Selection, Session, current_device};
use accelport_tests::in_own_process;

use crate::host;

fn two_devices() -> Vec<Device> {
    host(&[("mock", "npu:2".into())]).select(&Query::new()).unwrap().devices().to_vec()
}

fn faulty(fault: &str, call: &str) -> Device {
    let options = [
        ("backend.npu.options.fault", fault.into()),
        ("backend.npu.options.fault_at", call.into()),
    ];
    let host = host(&[&options[..], &[("mock", "npu:1".into())]].concat());
    host.select(&Query::new()).unwrap().devices()[0].clone()
}

/// Whether `claim` holds in a child. The caller must be alone in its process.
pub(crate) fn holds_in_forked_child(claim: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: no other thread is running, the child leaves by `_exit`, and `status` outlives the wait.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(claim)).unwrap_or(false))),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    status == 0
}

fn current() -> Option<u32> {
    current_device().map(|device| device.index())
}

#[test]
fn selections_and_sessions_cross_threads() {
    fn assert_shareable<T: Send + Sync>() {}
    assert_shareable::<(Selection, Device, Session, accelport::Host, accelport::Error)>();
    let session = two_devices()[1].setup().unwrap();
    let seen =
        thread::scope(|scope| scope.spawn(|| session.enter().map(|_entered| current())).join());
    assert_eq!((seen.unwrap().unwrap(), current()), (Some(1), None));
}

#[test]
fn entering_nests_and_restores_in_any_order_of_drops() {
    let sessions: Vec<_> = two_devices().iter().map(|device| device.setup().unwrap()).collect();
    let outer = sessions[0].enter().unwrap();
    let inner = sessions[1].enter().unwrap();
    assert_eq!(current(), Some(1));
    drop(inner);
    assert_eq!(current(), Some(0));

    let inner = sessions[1].enter().unwrap();
    drop(outer);
    assert_eq!(current(), Some(1));
    inner.leave().unwrap();
    assert_eq!(current(), None);
}

#[test]
fn a_device_stays_set_up_until_its_last_session_ends() {
    let device = faulty("error", "teardown");
    let (first, second) = (device.setup().unwrap(), device.setup().unwrap());
    first.teardown().unwrap();
    second.enter().unwrap().leave().unwrap();
    assert_eq!(
        second.teardown().unwrap_err().to_string(),
        "teardown on npu:0: injected error in teardown"
    );
}

#[test]
fn an_error_or_a_panic_in_any_call_comes_back_as_an_error() {
    let lifecycle = |device: &Device| {
        device.stats()?;
        let session = device.setup()?;
        session.enter()?.leave()?;
        session.synchronize()?;
        session.teardown()
    };
    for call in ["open", "stats", "setup", "enter", "leave", "synchronize", "teardown"] {
        for (fault, kind, text) in [
            ("error", ErrorKind::Backend, format!("injected error in {call}")),
            ("panic", ErrorKind::Backend, format!("panicked: injected panic in {call}")),
            ("lost", ErrorKind::Unhealthy, "is lost".into()),
        ] {
            let error = lifecycle(&faulty(fault, call)).unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(&text), "{error:?}");
            assert_eq!(current(), None);
        }
    }
}

#[test]
fn after_a_fork_a_session_fails_and_its_device_can_be_set_up_again() {
    in_own_process(
        |_| {},
        || {
            // If the child tore the inherited session down, this fault would kill it.
            let device = faulty("crash", "teardown");
            let session = device.setup().unwrap();
            let mut session = Some(session);
            assert!(holds_in_forked_child(|| {
                let inherited = session.take().unwrap();
                let refused =
                    inherited.enter().is_err_and(|error| error.kind() == ErrorKind::Forked);
                drop(inherited);
                let fresh = std::mem::ManuallyDrop::new(device.setup().unwrap());
                refused && fresh.enter().is_ok()
            }));
            let session = session.unwrap();
            session.enter().unwrap().leave().unwrap();
            std::mem::forget(session);
        },
    );
}
