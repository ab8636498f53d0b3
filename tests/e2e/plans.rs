//! The planner, on graph files.

use std::fs;

use accelport::memory::{Dims, Graph};
use accelport_tests::{Sandbox, repository};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

pub(crate) fn graph(name: &str) -> Graph {
    Graph::load(repository(&format!("tests/data/graphs/{name}.json"))).unwrap()
}

pub(crate) fn expected() -> serde_json::Map<String, Value> {
    serde_json::from_slice(&fs::read(repository("tests/data/graphs/expected.json")).unwrap())
        .unwrap()
}

fn with_graph(name: &str) -> Sandbox {
    let sandbox = Sandbox::mocks("npu:2");
    fs::copy(repository(&format!("tests/data/graphs/{name}.json")), sandbox.path("g.json"))
        .unwrap();
    sandbox
}

#[test]
fn every_reference_figure_matches_to_the_byte() {
    assert_eq!(expected().len(), 9);
    for (name, batches) in expected() {
        for (batch, figures) in batches.as_object().unwrap() {
            let plan = graph(&name).plan(&Dims::new().batch(batch.parse().unwrap())).unwrap();
            assert_eq!(plan.temporary_bytes(), figures["temporary_bytes"], "{name} at {batch}");
            assert_eq!(plan.persistent_bytes(), figures["persistent_bytes"], "{name} at {batch}");
        }
    }
}

#[test]
fn the_largest_batch_fits_and_the_next_does_not() {
    for name in expected().keys() {
        let graph = graph(name);
        let reserved = |batch| graph.plan(&Dims::new().batch(batch)).unwrap().reserved_bytes();
        for memory in [1 << 20, 7 << 20, 64 << 20, 1_000_000_000, 80 << 30, u64::MAX >> 8] {
            let best = graph.max_batch(memory, &Dims::new()).unwrap().unwrap_or(0);
            assert!(best == 0 || reserved(best) <= memory, "{name} in {memory}");
            assert!(best == 1 << 40 || reserved(best + 1) > memory, "{name} in {memory}");
        }
    }
}

#[test]
fn the_exit_status_says_whether_it_fits() {
    let sandbox = with_graph("conv_sgd");
    let best = sandbox.run("plan g.json --memory 1GiB --json").success().json()["max_batch"]
        .as_u64()
        .unwrap();
    sandbox
        .run(&format!("plan g.json --memory 1GiB --batch {best}"))
        .success()
        .prints("█")
        .prints("AT THE PEAK");
    sandbox.run(&format!("plan g.json --memory 1GiB --dim batch={}", best + 1)).exits(1);
    assert_eq!(sandbox.run("plan g.json --memory 1kB --json").exits(1).json()["max_batch"], 0);
    sandbox.run("plan g.json").exits(2).says("--dim batch=N (or --batch N)");
    sandbox.run("plan g.json --batch 1 --dim seq=2").exits(2).says("no dimension `seq`");
    sandbox.run("plan g.json --batch 18446744073709551615").exits(2).says("overflows");
    let on_device =
        sandbox.config("backend.npu.options.memory = '1GiB'").run("plan g.json --fit --json");
    assert_eq!(on_device.json()["max_batch"], best);
}

#[test]
fn names_stay_text_in_the_terminal_and_the_picture() {
    let sandbox = Sandbox::with(&[]);
    let name = "<script>&\u{1b}[2J";
    let graph = json!({"tensors": [{"name": name, "bytes": 9}], "ops": [{"name": name, "outputs": [name], "typo": 1}]});
    sandbox.write("g.json", graph.to_string());
    assert!(
        !sandbox
            .run("plan g.json --svg g.svg")
            .success()
            .says("`typo` is unknown")
            .stdout
            .contains('\x1b')
    );
    let texts = "import xml.etree.ElementTree as x; print(*x.parse('g.svg').getroot().itertext())";
    sandbox.shell(&format!("python3 -c \"{texts}\"")).success().prints("<script>&");
}

#[test]
fn a_malformed_graph_gets_its_cause() {
    let sandbox = with_graph("mlp_sgd");
    let whole = fs::read_to_string(sandbox.path("g.json")).unwrap();
    let with = |tensor: &str, op: &str| {
        format!(r#"{{"tensors": [{{"name": "x", {tensor}}}], "ops": [{{"name": "f", {op}}}]}}"#)
    };
    let shaped =
        |shape: &str| with(&format!(r#""dtype": "int8", "shape": {shape}"#), r#""inputs": ["x"]"#);
    for (text, cause) in [
        (whole[..whole.len() / 2].into(), "EOF"),
        (String::new(), "EOF"),
        ("hello".into(), "neither a graph file"),
        (r#"{"format": 2}"#.into(), "not format 2"),
        (format!(r#"{{"metadata": {}"#, "[".repeat(100_000)), "recursion limit"),
        (with(r#""bytes": 1"#, r#""inputs": ["y"]"#), "op 0 (`f`): there is no tensor `y`"),
        (with(r#""bytes": 1, "persistent": true"#, r#""release": ["x"]"#), "persistent"),
        (with(r#""bytes": 1}, {"name": "x", "bytes": 1"#, r#""inputs": []"#), "two tensors"),
        (with(r#""bytes": {"base": -1}"#, r#""inputs": []"#), "negative"),
        (
            with(r#""dtype": "float7", "shape": []"#, r#""inputs": []"#),
            "tensor `x`: the dtype `float7`",
        ),
        (shaped("[-2]"), "negative"),
        (shaped("[1.5]"), "whole number"),
        (shaped("[-1, null]"), "two of -1 or null"),
        (shaped("[4294967296, 4294967296]"), "overflows"),
        (shaped("[1e30]"), "overflows"),
    ] {
        sandbox.write("g.json", text);
        sandbox.run("plan g.json --batch 1").exits(2).says(cause);
    }
    fs::File::create(sandbox.path("g.json")).unwrap().set_len(3 << 30).unwrap();
    sandbox.run("plan g.json").exits(2).says("limit of 2 GiB");
    sandbox.run("plan /dev/zero").exits(2).says("neither");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!(
        "\u{feff}{}",
        fs::read_to_string(repository("tests/data/graphs/mlp_sgd.json")).unwrap()
    );
    let peak = |graph: Graph| graph.plan(&Dims::new().batch(4)).unwrap().peak_bytes();
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        assert_eq!(peak(Graph::from_json(&bytes).unwrap()), peak(graph("mlp_sgd")));
    }
}

/// An op's inputs, outputs, shape-only inputs and workspace.
type Op = (Vec<usize>, Vec<usize>, Vec<usize>, u64);

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let some = || prop::collection::vec(0..8usize, 0..3);
    prop::collection::vec((some(), some(), some(), 0..2_000_000u64), 12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 100, ..Default::default() })]

    #[test]
    fn the_planner_agrees_with_brute_force(
        // Base, bytes per sample, whether it is persistent, and the op that releases it.
        tensors in prop::collection::vec((0..3_000_000u64, 1..900_000u64, prop::bool::weighted(0.2), 0..40usize), 8),
        ops in ops(),
        memory in 20_000_000..200_000_000u64,
    ) {
        let names = |list: &[usize]| list.iter().map(usize::to_string).collect::<Vec<_>>();
        let released = |at| Vec::from_iter((0..8).filter(|&t| !tensors[t].2 && tensors[t].3 == at));
        let entry = |(t, it): (usize, &(u64, u64, bool, usize))| {
            json!({"name": t.to_string(), "bytes": {"base": it.0, "per_batch": it.1}, "persistent": it.2})
        };
        let op = |(at, op): (usize, &Op)| json!({
            "name": "op", "inputs": names(&op.0), "outputs": names(&op.1), "shape_only_inputs": names(&op.2),
            "workspace": op.3, "release": names(&released(at)),
        });
        let file = json!({
            "tensors": Vec::from_iter(tensors.iter().enumerate().map(entry)),
            "ops": Vec::from_iter(ops.iter().enumerate().map(op)),
        });
        let graph = Graph::from_json(file.to_string().as_bytes()).unwrap();

        let is_alive = |t: usize, at: usize| {
            let names_it = |n: usize| [&ops[n].0, &ops[n].1, &ops[n].2, &released(n)].iter().any(|list| list.contains(&t));
            let needs_it = |op: &Op| op.1.contains(&t) || (op.0.contains(&t) && !op.2.contains(&t));
            match ((0..12).find(|&n| names_it(n)), tensors[t]) {
                (first, (.., true, _)) => at >= first.unwrap_or(0),
                (Some(first), (.., release @ ..12)) => (first..=release).contains(&at),
                (Some(first), _) => at == first || (at > first && ops[at..].iter().any(needs_it)),
                (None, _) => false,
            }
        };
        let live = |at: usize, counts: &dyn Fn(usize) -> bool| -> u64 {
            ops[at].3 + (0..8).filter(|&t| counts(t) && is_alive(t, at)).map(|t| tensors[t].0 + 5 * tensors[t].1).sum::<u64>()
        };
        let plan = graph.plan(&Dims::new().batch(5)).unwrap();
        prop_assert!(plan.timeline().iter().map(|step| step.live_bytes).eq((0..12).map(|at| live(at, &|_| true))));
        prop_assert_eq!(Some(plan.temporary_bytes()), (0..12).map(|at| live(at, &|t| !tensors[t].2)).max());
        prop_assert_eq!(plan.peak_bytes(), live(plan.peak_op().index(), &|_| true));

        let plans = (1..).map(|batch| graph.plan(&Dims::new().batch(batch)).unwrap());
        let fitting = plans.take_while(|plan| plan.peak_bytes() <= memory).filter(|plan| plan.reserved_bytes() <= memory);
        prop_assert_eq!(graph.max_batch(memory, &Dims::new()).unwrap(), fitting.last().and_then(|plan| plan.batch()));
    }
}
