//! `stats --watch`, and Prometheus's format.

use std::fs;
use std::os::unix::fs::MetadataExt;

use accelport_tests::{Sandbox, fetched, need};

#[test]
fn promtool_accepts_the_metrics_whatever_a_device_is_called() {
    let promtool = need!(fetched("promtool/promtool"));
    let sandbox = need!(Sandbox::mocks("npu:2").on_fake_driver("h100:2"));
    let sandbox = sandbox.config(r#"backend.npu.options.name = "a \"b\"\nc\\""#);
    for (variables, line) in [
        (
            "",
            r#"accelport_device_healthy{backend="npu",index="1",id="npu-1",name="a \"b\" c\\",simulated="true"} 1"#,
        ),
        ("ACCELPORT_BACKEND=cuda", r#"HBM3"} 0.91"#),
        ("ACCELPORT_BACKEND=cpu", "accelport_device_utilization_ratio"),
        ("ACCELPORT_BACKEND=tpu", r#"accelport_backend_up{backend="tpu"} 0"#),
    ] {
        let script = format!(
            "{variables} $ACCELPORT stats --format prometheus | tee m; {promtool:?} check metrics <m"
        );
        sandbox
            .shell(&script)
            .success()
            .prints(line)
            .prints("TYPE accelport_backend_up")
            .prints("TYPE accelport_device_healthy");
    }
}

#[test]
fn a_broken_gpu_node_does_not_look_like_a_healthy_cpu_node() {
    let sandbox = need!(Sandbox::with(&["cpu"]).on_fake_driver("h100:2"));
    let metrics =
        |fault| sandbox.run(&format!("FAKE_NVIDIA_FAULT={fault} stats --format prometheus"));
    metrics("nvml_mismatch")
        .prints(r#"up{backend="cuda"} 0"#)
        .prints(r#"{backend="cuda",outcome="driver_mismatch"} 1"#);
    metrics("lost")
        .exits(1)
        .prints(r#"healthy{backend="cuda",index="1",id="lost-1",name="NVIDIA GPU"} 0"#);
}

#[test]
fn the_output_file_is_replaced_whole() {
    let sandbox = Sandbox::mocks("npu:1");
    let file = sandbox.write("out/a.prom", "old");
    let before = fs::metadata(&file).unwrap().ino();
    assert_eq!(sandbox.run("stats --format prometheus --output out/a.prom").success().stdout, "");
    assert!(
        fs::metadata(&file).unwrap().ino() != before
            && fs::read_to_string(&file).unwrap().ends_with("\n")
    );
    assert_eq!(sandbox.shell("ls -A out").stdout, "a.prom\n");
    sandbox.run("stats --output out").exits(2).says("not a regular file");
}

#[test]
fn watching_prints_json_lines_into_a_pipe_and_ends_with_it() {
    let run = Sandbox::mocks("npu:2")
        .shell("set -o pipefail; $ACCELPORT stats --watch --interval 1ms | head -n 3");
    let lines = run.success().quietly().json_lines();
    assert!(lines.len() == 3 && lines.iter().all(|line| line["devices"][1]["id"] == "npu-1"));
}

#[test]
fn watching_on_a_terminal_redraws_bars_and_leaves_every_mode_as_it_was() {
    let sandbox = need!(Sandbox::with(&[]).on_fake_driver("h100:2"));
    let run = sandbox
        .on_terminal("$ACCELPORT stats --watch --interval 1ms --count 3")
        .success()
        .prints("███████████░  90%");
    let count = |code| run.stdout.matches(code).count();
    assert_eq!(
        [count("\x1b[3A"), count("\x1b[?7l"), count("\x1b[?7h"), count("\x1b[?")],
        [2, 3, 3, 6]
    );
}
