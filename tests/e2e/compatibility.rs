//! Old plugins in today's host, plugins from the future, and the tables' sizes and offsets.

use std::fs;

use accelport_tests::{Sandbox, repository, scratch};

/// Builds the frozen Rust plugin, after running the shell command `edit` on a copy of its source.
fn frozen_rust_plugin(edit: &str) -> Sandbox {
    let sandbox = Sandbox::with(&["cpu"]);
    let (frozen, lock) = (repository("tests/frozen"), repository("Cargo.lock"));
    sandbox.shell(&format!("cp -r {frozen:?}/* . && cp {lock:?} rust && {edit}")).success();
    sandbox.as_vendor("cd rust && cargo build --release").success();
    fs::copy(scratch("vendor/release/libaccelport_plugin_frozen.so"), sandbox.plugin("frozen"))
        .unwrap();
    sandbox
}

#[test]
fn a_rust_plugin_on_the_frozen_abi_crate_loads_unless_its_layout_differs() {
    frozen_rust_plugin("true").select().chose("frozen").prints("Frozen in Rust");
    for (edit, place) in [
        (
            "sed -i 's/flags: u32/flags: i32/' abi/src/*.rs; sed -i 's/_: u32/_: i32/' rust/src/*.rs",
            "at `probe`",
        ),
        ("sed -i 's/pub count: u32/pub count: u64/' abi/src/*.rs", "at `parse_devices`"),
    ] {
        let run =
            frozen_rust_plugin(edit).select().chose("cpu").gave("frozen", "incompatible", place);
        run.gave(
            "frozen",
            "incompatible",
            "libaccelport_plugin_frozen.so: the layout of its accelerator.1",
        );
    }
}
