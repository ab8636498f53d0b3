//! A graph's memory at one size.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::blocks::{Blocks, rounded};
use crate::{Dims, Graph, Result};

/// How many of the tensors at the peak a plan names.
const LARGEST: usize = 10;

const ALWAYS_OMITTED: &str = "the driver's context, library handles, and other processes";

/// Memory while one op runs.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The bytes of the tensors that are alive.
    pub live_bytes: u64,
    /// What a caching pool holds.
    pub reserved_bytes: u64,
}

/// One request to an allocator, in [`Graph::trace`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Allocate { tensor: usize, bytes: u64 },
    Free { tensor: usize },
}

/// How much memory a graph needs.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    batch: Option<u64>,
    persistent_bytes: u64,
    temporary_bytes: u64,
    peak_bytes: u64,
    reserved_bytes: u64,
    exact: bool,
    inexact: Vec<String>,
    omits: Vec<String>,
    peak_op: PeakOp,
    largest_tensors: Vec<PeakTensor>,
    #[serde(skip)]
    timeline: Vec<Step>,
}

/// The first op at a plan's peak.
#[derive(Clone, Debug, Serialize)]
pub struct PeakOp {
    index: usize,
    name: String,
}

impl PeakOp {
    /// Its place among the ops.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A tensor that is alive at a plan's peak.
#[derive(Clone, Debug, Serialize)]
pub struct PeakTensor {
    name: String,
    bytes: u64,
    persistent: bool,
}

impl PeakTensor {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether it outlives the step.
    pub fn is_persistent(&self) -> bool {
        self.persistent
    }
}

impl Plan {
    /// The batch size, if the graph has one.
    pub fn batch(&self) -> Option<u64> {
        self.batch
    }

    /// The sum of the persistent tensors, such as weights and optimizer state.
    pub fn persistent_bytes(&self) -> u64 {
        self.persistent_bytes
    }

    /// The peak of the other tensors and the ops' workspaces.
    pub fn temporary_bytes(&self) -> u64 {
        self.temporary_bytes
    }

    /// The most that is alive at once.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// What a caching pool takes from the device. This, not the peak, decides whether it fits.
    pub fn reserved_bytes(&self) -> u64 {
        self.reserved_bytes
    }

    /// Whether every size is known.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// Why it is not exact.
    pub fn inexact(&self) -> &[String] {
        &self.inexact
    }

    /// What it leaves out.
    pub fn omits(&self) -> &[String] {
        &self.omits
    }

    /// The first op at the peak.
    pub fn peak_op(&self) -> &PeakOp {
        &self.peak_op
    }

    /// The largest tensors at the peak, largest first.
    pub fn largest_tensors(&self) -> &[PeakTensor] {
        &self.largest_tensors
    }

    /// Memory at each op.
    #[doc(hidden)] // for the program's charts
    pub fn timeline(&self) -> &[Step] {
        &self.timeline
    }
}

impl Graph {
    /// Plans the graph at these dimensions.
    pub fn plan(&self, dims: &Dims) -> Result<Plan> {
        let values = self.bind(dims)?;
        let sizes = self.sizes(&values)?;
        let bytes = &sizes.bytes;
        let mut timeline = Vec::with_capacity(self.ops.len());
        let _ = self.replay(bytes, |step| {
            timeline.push(step);
            ControlFlow::Continue(())
        });
        let highest = timeline.iter().enumerate().min_by_key(|(_, step)| Reverse(step.live_bytes));
        let (index, peak_bytes) = highest.map_or((0, 0), |(index, step)| (index, step.live_bytes));
        let is_persistent = |tensor: usize| self.tensors[tensor].is_persistent;
        let inexact = [&self.inexact[..], &sizes.inexact].concat();
        Ok(Plan {
            batch: self.batch.map(|place| values[place]),
            persistent_bytes: (0..bytes.len())
                .filter(|&it| is_persistent(it))
                .map(|it| bytes[it])
                .sum(),
            temporary_bytes: self
                .peak(|tensor| if is_persistent(tensor) { 0 } else { bytes[tensor] }),
            peak_bytes,
            reserved_bytes: timeline.last().map_or(0, |step| step.reserved_bytes),
            exact: inexact.is_empty(),
            inexact,
            omits: self.omits.iter().cloned().chain([ALWAYS_OMITTED.into()]).collect(),
            peak_op: PeakOp { index, name: self.ops[index].to_string() },
            largest_tensors: self.largest_at(index, bytes),
            timeline,
        })
    }

    /// Every allocation and free of one step, in order. Empty tensors are left out.
    #[doc(hidden)] // for replaying a plan on a real allocator, in tests and benchmarks
    pub fn trace(&self, dims: &Dims) -> Result<Vec<Event>> {
        let bytes = self.sizes(&self.bind(dims)?)?.bytes;
        let mut events = Vec::new();
        for (births, deaths) in self.schedule.ops() {
            events.extend(
                filled(births, &bytes)
                    .map(|tensor| Event::Allocate { tensor, bytes: bytes[tensor] }),
            );
            events.extend(filled(deaths, &bytes).map(|tensor| Event::Free { tensor }));
        }
        Ok(events)
    }

    /// The most alive at once, with each tensor counted as `bytes` says.
    pub(crate) fn peak(&self, bytes: impl Fn(usize) -> u64) -> u64 {
        let sum =
            |tensors: &[u32]| tensors.iter().map(|&tensor| bytes(tensor as usize)).sum::<u64>();
        let (mut live, mut peak) = (0, 0);
        for (births, deaths) in self.schedule.ops() {
            live += sum(births);
            peak = peak.max(live);
            live -= sum(deaths);
        }
        peak
    }

    /// Runs the step on a pool that is never trimmed, and shows `visit` the memory at each op.
    pub(crate) fn replay(
        &self,
        bytes: &[u64],
        mut visit: impl FnMut(Step) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (mut blocks, mut held, mut live_bytes) =
            (Blocks::default(), vec![None; bytes.len()], 0);
        for (births, deaths) in self.schedule.ops() {
            for tensor in filled(births, bytes) {
                let size = rounded(bytes[tensor]).unwrap_or(1 << 62);
                held[tensor] = Some(blocks.take(size).unwrap_or_else(|| blocks.grow((), size)));
                live_bytes += bytes[tensor];
            }
            visit(Step { live_bytes, reserved_bytes: blocks.reserved() })?;
            for tensor in filled(deaths, bytes) {
                held[tensor].take().into_iter().for_each(|block| blocks.release(block));
                live_bytes -= bytes[tensor];
            }
        }
        ControlFlow::Continue(())
    }

    fn largest_at(&self, op: usize, bytes: &[u64]) -> Vec<PeakTensor> {
        let mut is_alive = vec![false; bytes.len()];
        for (index, (births, deaths)) in self.schedule.ops().enumerate().take(op + 1) {
            filled(births, bytes).for_each(|tensor| is_alive[tensor] = true);
            filled(deaths, bytes).for_each(|tensor| is_alive[tensor] = index == op);
        }
        let mut alive: Vec<_> = (0..bytes.len())
            .filter(|&it| is_alive[it])
            .map(|it| (Reverse(bytes[it]), it))
            .collect();
        if alive.len() > LARGEST {
            alive.select_nth_unstable(LARGEST);
            alive.truncate(LARGEST);
        }
        alive.sort_unstable();
        let describe = |(Reverse(bytes), number): (_, usize)| {
            let tensor = &self.tensors[number];
            PeakTensor { name: tensor.name.to_string(), bytes, persistent: tensor.is_persistent }
        };
        alive.into_iter().map(describe).collect()
    }
}

/// Those of `tensors` that are not empty.
fn filled(tensors: &[u32], bytes: &[u64]) -> impl Iterator<Item = usize> {
    tensors.iter().map(|&tensor| tensor as usize).filter(|&tensor| bytes[tensor] > 0)
}
