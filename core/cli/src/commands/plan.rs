//! `plan`.

use std::{fs, panic};

use accelport::memory::{Dims, Graph, Plan};
use accelport::{Host, format_size};
use serde::Serialize;

use crate::args::PlanArgs;
use crate::failure::{Failure, Result};
use crate::output::{self, BAD, BOLD, Cell, GOOD, NOTICE, Table, chart};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    plan: Plan,
    memory_bytes: Option<u64>,
    /// 0 if not even one sample fits.
    max_batch: Option<u64>,
    fits: Option<bool>,
}

pub(super) fn run(host: &Host, args: &PlanArgs, json: bool) -> Result {
    // The ONNX importer turns a panic in shape inference into an error, which says all there is to say.
    let show = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("rten-")) {
            show(panic);
        }
    }));
    let report = compute(host, args)?;
    if let Some(path) = &args.svg {
        let picture =
            chart::svg(&report.plan, report.memory_bytes, &args.file.display().to_string());
        fs::write(path, picture)
            .map_err(|error| Failure::BadInput(format!("{}: {error}", path.display())))?;
    }
    let printed = if json { output::print_json(&report) } else { output::print(describe(&report)) };
    if report.fits == Some(false) { Err(Failure::Shown) } else { printed }
}

fn compute(host: &Host, args: &PlanArgs) -> Result<Report> {
    let graph = Graph::load(&args.file)?;
    graph
        .warnings()
        .iter()
        .for_each(|warning| output::warn(&format!("{}: {warning}", args.file.display())));
    let mut dims = args.batch.into_iter().fold(Dims::new(), Dims::batch);
    for (place, (name, size)) in args.dims.iter().enumerate() {
        if args.dims[..place].iter().any(|earlier| earlier.0 == *name) {
            return Err(Failure::BadInput(format!("--dim {name} is given twice")));
        }
        dims = dims.dim(name, *size);
    }
    if args.batch.is_some() && graph.batch_dim().is_none() {
        output::warn("no size in the graph depends on a batch, so --batch has no effect");
    }
    let memory_bytes = if args.fit { Some(free_memory(host, args)?) } else { args.memory };
    let searchable = memory_bytes.filter(|_| graph.batch_dim().is_some());
    let max_batch = searchable
        .map(|memory| graph.max_batch(memory, &dims))
        .transpose()?
        .map(|best| best.unwrap_or(0));
    let has_batch = args.batch.is_some()
        || args.dims.iter().any(|(name, _)| Some(name.as_str()) == graph.batch_dim());
    if let Some(best) = max_batch.filter(|_| !has_batch) {
        dims = dims.batch(best.max(1));
    }
    let plan = graph.plan(&dims)?;
    Ok(Report {
        fits: memory_bytes.map(|memory| plan.reserved_bytes() <= memory),
        plan,
        memory_bytes,
        max_batch,
    })
}

/// Each rank runs the same batch, so the fullest of the chosen devices decides.
fn free_memory(host: &Host, args: &PlanArgs) -> Result<u64> {
    let (selection, mut monitor) = (host.select(&args.choice.query())?, host.monitor());
    selection.devices().iter().try_fold(u64::MAX, |least, device| {
        let unknown =
            || Failure::No(format!("{device} doesn't report its free memory; pass --memory"));
        Ok(least.min(monitor.stats(device)?.memory_free_bytes().ok_or_else(unknown)?))
    })
}

fn describe(Report { plan, memory_bytes, max_batch, fits }: &Report) -> String {
    let mut figures = Table::new(&[]);
    let mut row =
        |label: &str, value: Cell, note: &str| figures.row([label.into(), value, note.into()]);
    plan.batch().into_iter().for_each(|batch| row("batch", batch.into(), ""));
    let (index, op) = (plan.peak_op().index(), plan.peak_op().name());
    row("persistent", format_size(plan.persistent_bytes()).into(), "");
    row("temporary", format_size(plan.temporary_bytes()).into(), "");
    row("peak", format_size(plan.peak_bytes()).into(), &format!("at op {index}, {op}"));
    row(
        "reserved",
        Cell(BOLD, format_size(plan.reserved_bytes())),
        "what a caching allocator takes",
    );
    if let Some(memory) = memory_bytes.map(format_size) {
        let verdict =
            if *fits == Some(true) { Cell(GOOD, "yes".into()) } else { Cell(BAD, "no".into()) };
        row("fits", verdict, &format!("in {memory}"));
        let largest =
            |best: u64| Cell(BOLD, if best == 0 { "none".into() } else { best.to_string() });
        max_batch.iter().for_each(|&best| row("largest batch", largest(best), ""));
    }
    let mut tensors = Table::new(&["AT THE PEAK", "SIZE"]);
    for tensor in plan.largest_tensors().iter().take(5) {
        tensors.row([tensor.name().into(), format_size(tensor.bytes()).into()]);
    }
    let causes =
        plan.inexact().iter().map(|cause| output::paint(NOTICE, &format!("Inexact: {cause}")));
    let omitted = output::paint(output::DIM, &format!("Leaves out: {}", plan.omits().join("; ")));
    let notes: Vec<_> = causes.chain([omitted]).collect();
    format!("{figures}\n\n{}\n\n{tensors}\n\n{}", chart::text(plan), notes.join("\n"))
}
