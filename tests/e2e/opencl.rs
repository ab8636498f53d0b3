//! The opencl plugin, on PoCL.

use accelport_tests::{Sandbox, need};
use serde_json::json;

#[test]
fn it_is_chosen_only_by_name_or_by_a_priority_file() {
    let sandbox = need!(Sandbox::with(&["cpu"]).on_pocl());
    assert!(sandbox.select().chose("cpu").entry("opencl").is_null());
    sandbox.run("list --json").gave("opencl", "available", "2 devices");
    let run = sandbox.config("priority = ['opencl', 'cpu']").select().chose("opencl");
    assert_eq!(run.column("devices", "memory_total_bytes"), json!([1 << 30, 1 << 30]));
    assert_eq!(run.column("devices", "kind"), json!(["cpu", "cpu"]));
}

#[test]
fn statistics_that_opencl_lacks_are_absent() {
    let run = need!(Sandbox::with(&[]).on_pocl()).run("stats --json --devices opencl:1").success();
    assert_eq!(
        run.column("devices", "stats"),
        json!([{"memory_total_bytes": 1 << 30, "opencl_allocated_bytes": 0}])
    );
}

#[test]
fn without_a_vendors_driver_there_is_no_driver() {
    let sandbox = Sandbox::with(&["opencl"]);
    let empty = sandbox.path("plugins");
    sandbox.env("OCL_ICD_VENDORS", empty).run("--json --backend opencl").exits(1).gave(
        "opencl",
        "no_driver",
        "libOpenCL.so.1",
    );
}
