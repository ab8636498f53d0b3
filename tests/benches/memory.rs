//! The pool against the driver, and how the planner scales.

use std::fmt::Write;
use std::process::ExitCode;
use std::sync::Arc;

use accelport::memory::{Dims, Graph};
use accelport::{Config, Host, Query};
use accelport_loader::{Instance, OpenDevice, Plugin, Record};
use accelport_tests::measure::{Scorecard, replay, side_by_side};
use accelport_tests::{Sandbox, built, repository};

fn main() -> ExitCode {
    let mut card = Scorecard::default();
    pool_against_opencl(&mut card);
    largest_batch(&mut card);
    scaling(&mut card);
    card.finish()
}

fn pool_against_opencl(card: &mut Scorecard) {
    let graph = Graph::load(repository("tests/data/graphs/mlp_adam.json")).unwrap();
    let trace = graph.trace(&Dims::new().batch(1000)).unwrap();
    let mut config = Config::default();
    config.set_home(built(""));
    let device =
        Host::new(config).select(&Query::new().backend("opencl")).unwrap().devices()[0].clone();
    let session = device.setup().unwrap();
    let pool = session.pool().unwrap();
    let plugin = Plugin::load(&built("libaccelport_plugin_opencl.so")).unwrap();
    let instance = Instance::create(plugin, &Record::new(), Box::new(|_, _| {})).unwrap();
    let driver = Arc::new(OpenDevice::new(&instance, device.id(), 0).unwrap().setup().unwrap());
    let [ours, theirs] = side_by_side(
        200,
        [&mut || replay(&trace, |bytes| pool.allocate(bytes).unwrap()), &mut || {
            replay(&trace, |bytes| driver.allocate(bytes).unwrap())
        }],
    );
    let what = format!(
        "x faster than OpenCL: the pool on a training step ({:.1} µs, {:.1} µs)",
        ours * 1e6,
        theirs * 1e6
    );
    card.at_least(10.0, theirs / ours, &what);
}

/// Layers of 100 ops: each forward op keeps its activation for a backward op.
fn synthetic(ops: usize) -> String {
    let (mut tensors, mut steps) = (String::new(), String::new());
    for op in 0..ops {
        let saved = if op % 100 < 50 { op.saturating_sub(1) } else { op - (op % 50) * 2 - 1 };
        write!(
            tensors,
            r#",{{"name":"t{op}","dtype":"float32","shape":["batch",{}]}}"#,
            64 << (op * 7 % 11)
        )
        .unwrap();
        write!(
            steps,
            r#",{{"name":"f","inputs":["t{}","t{saved}"],"outputs":["t{op}"]}}"#,
            op.saturating_sub(1)
        )
        .unwrap();
    }
    format!(r#"{{"tensors":[{}],"ops":[{}]}}"#, &tensors[1..], &steps[1..])
}

fn largest_batch(card: &mut Scorecard) {
    let graph = Graph::from_json(synthetic(5000).as_bytes()).unwrap();
    let dims = Dims::new().batch(graph.max_batch(24 << 30, &Dims::new()).unwrap().unwrap());
    let [one, search] = side_by_side(
        50,
        [&mut || assert!(graph.plan(&dims).is_ok()), &mut || {
            assert!(graph.max_batch(24 << 30, &dims).is_ok())
        }],
    );
    card.at_most(
        30.0,
        search / one,
        &format!("plans for the largest batch of 5,000 ops ({:.1} ms)", search * 1e3),
    );
}

fn scaling(card: &mut Scorecard) {
    let sandbox = Sandbox::with(&[]);
    for ops in [10_000, 100_000] {
        let [small, large] = [ops, 10 * ops].map(|ops| {
            sandbox.write(&format!("{ops}.json"), synthetic(ops));
            format!("command time -f %M $ACCELPORT plan {ops}.json --batch 64 --json")
        });
        let kib =
            |script: &str| sandbox.shell(script).success().stderr.trim().parse::<f64>().unwrap();
        let (mut less, mut more) = (0.0, 0.0);
        let [short, long] =
            side_by_side(7, [&mut || less = kib(&small), &mut || more = kib(&large)]);
        card.at_most(
            12.0,
            long / short,
            &format!("x the time for 10 x {ops} ops ({:.0} ms)", long * 1e3),
        );
        card.at_most(
            12.0,
            more / less,
            &format!("x the memory for 10 x {ops} ops ({:.0} MiB)", more / 1024.0),
        );
    }
}
