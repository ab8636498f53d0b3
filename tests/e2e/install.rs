//! `make install`.

use std::process::Command;

use accelport_tests::{Sandbox, built, repository, run};

/// Installs the files under test into the sandbox's `stage/opt/ap`.
pub(crate) fn install(sandbox: &Sandbox) {
    let mut make = Command::new("make");
    make.current_dir(repository("")).args(["--old-file=build", "install", "PREFIX=/opt/ap"]);
    make.arg(format!("DESTDIR={}", sandbox.path("stage").display()));
    run(make.arg(format!("BUILT={}", built("").display()))).success();
}

#[test]
fn an_installation_finds_its_own_plugins_wherever_it_is_moved() {
    let sandbox = Sandbox::with(&[]).env("ACCELPORT_NO_DEFAULTS", "");
    install(&sandbox);
    let plugins = sandbox.shell("mv stage/opt/ap moved && moved/bin/accelport plugins").success();
    plugins.prints("moved/lib/accelport/libaccelport_plugin_cpu.so");
    sandbox.shell("ACCELPORT_MOCK=mlu:1 moved/bin/accelport --json").chose("mlu");
}
