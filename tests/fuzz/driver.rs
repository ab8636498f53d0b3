//! libFuzzer's entry point, for the check that `FUZZ_TARGET` names.

#![no_main]

use std::sync::{LazyLock, Mutex};
use std::{env, panic, process};

use accelport_fuzz::{Check, TARGETS};

static LATEST_PANIC: Mutex<String> = Mutex::new(String::new());

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap();
    let check = TARGETS.iter().find(|target| target.0 == name).expect("there is no such target").1;
    // libFuzzer's hook aborts on any panic, even one that the ONNX importer would catch.
    panic::set_hook(Box::new(|panic| *LATEST_PANIC.lock().unwrap() = panic.to_string()));
    check
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if panic::catch_unwind(|| CHECK(bytes)).is_err() {
        eprintln!("{}", LATEST_PANIC.lock().unwrap());
        process::abort();
    }
});
