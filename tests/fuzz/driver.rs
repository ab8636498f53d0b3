//! libFuzzer's entry point, for the check that `FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;
use std::{env, panic};

use accelport_fuzz::{Check, TARGETS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    // libFuzzer's hook aborts on any panic, even one that the ONNX importer would catch.
    drop(panic::take_hook());
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("rten-shape-inference")) {
            report(panic);
        }
    }));
    let name = env::var("FUZZ_TARGET").unwrap();
    TARGETS.iter().find(|target| target.0 == name).expect("there is no such target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    CHECK(bytes);
});
