//! The largest batch that fits.
//!
//! Live memory grows with the batch, and gives a ceiling. Reserved memory only mostly grows: a
//! larger batch sometimes packs better. So a search finds an edge, and then looks past it.

use std::ops::ControlFlow;

use crate::{BatchSearch, Dims, Error, Graph, Result};

/// No real batch is this large. It ends the search in a graph that barely depends on the batch.
const MAX_BATCH: u64 = 1 << 40;

/// How far past the edge to look: as many batches as make this many tensors, and at least 8.
const LOOK_PAST_TENSORS: usize = 40_000;

impl Graph {
    /// The largest batch whose reserved bytes are at most `memory_bytes`, or `None` if not even
    /// one sample fits. That batch fits, and the next one doesn't.
    pub fn max_batch(&self, memory_bytes: u64, dims: &Dims) -> Result<Option<u64>> {
        let place =
            self.batch.ok_or_else(|| Error::new("no size in the graph depends on a batch"))?;
        let mut others = dims.clone().batch(1);
        others.named.remove(&self.symbols[place]);
        let mut trial = Trial { graph: self, values: self.bind(&others)?, place, memory_bytes };

        let (one, two) = (trial.live(1)?, trial.live(2)?);
        let by_slope = memory_bytes.saturating_sub(one) / two.saturating_sub(one).max(1) + 1;
        let Some(ceiling) = trial.ceiling(one, by_slope.min(MAX_BATCH))? else { return Ok(None) };
        // What the pool wastes at the ceiling says about how far below it the edge is.
        let reserved = trial.reserved(ceiling, u64::MAX)?.unwrap_or(u64::MAX);
        if reserved <= memory_bytes {
            return Ok(Some(ceiling));
        }
        let per_sample = (trial.live(ceiling)?.saturating_sub(one) / ceiling).max(1);
        let guess = ceiling.saturating_sub((reserved - memory_bytes).div_ceil(per_sample));
        let edge = BatchSearch::new().near(guess).up_to(ceiling).run(|batch| trial.fits(batch))?;

        let (mut best, first) = (edge, edge.unwrap_or(0) + 2);
        let mut last = first + (LOOK_PAST_TENSORS / self.tensors.len()).max(8) as u64 - 1;
        for batch in first..ceiling {
            if batch > last {
                break;
            }
            if trial.fits(batch)? {
                (best, last) = (Some(batch), last.max(batch + 1));
            }
        }
        Ok(best)
    }
}

struct Trial<'a> {
    graph: &'a Graph,
    values: Vec<u64>,
    place: usize,
    memory_bytes: u64,
}

impl Trial<'_> {
    /// Each tensor's bytes, or `None` where they can't be counted.
    fn sizes(&mut self, batch: u64) -> Result<Option<Vec<u64>>> {
        self.values[self.place] = batch;
        match self.graph.sizes(&self.values) {
            Err(error) if error.is_overflow && batch > 1 => Ok(None),
            sizes => Ok(Some(sizes?.bytes)),
        }
    }

    fn live(&mut self, batch: u64) -> Result<u64> {
        Ok(self.sizes(batch)?.map_or(u64::MAX, |bytes| self.graph.peak(|tensor| bytes[tensor])))
    }

    /// The largest batch whose live bytes fit, given those of batch 1 and a guess.
    fn ceiling(&mut self, one: u64, guess: u64) -> Result<Option<u64>> {
        // The peak is convex in the batch, so a line through two points overshoots, and a few
        // more lines close in on it from above.
        let (mut guess, mut previous) = (guess, (1, one));
        for _ in 0..4 {
            let live = self.live(guess)?;
            if live <= self.memory_bytes || live == u64::MAX {
                break;
            }
            let slope = (live.abs_diff(previous.1) / guess.abs_diff(previous.0).max(1)).max(1);
            (guess, previous) = (
                guess.saturating_sub((live - self.memory_bytes).div_ceil(slope)).max(1),
                (guess, live),
            );
        }
        let search = BatchSearch::new().near(guess).up_to(MAX_BATCH);
        search.run(|batch| Ok(self.live(batch)? <= self.memory_bytes.min(u64::MAX - 1)))
    }

    /// The reserved bytes, or `None` once they pass `limit`.
    fn reserved(&mut self, batch: u64, limit: u64) -> Result<Option<u64>> {
        let Some(bytes) = self.sizes(batch)? else { return Ok(None) };
        let mut reserved = 0;
        let flow = self.graph.replay(&bytes, |step| {
            reserved = step.reserved_bytes;
            if reserved > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        Ok(flow.is_continue().then_some(reserved))
    }

    fn fits(&mut self, batch: u64) -> Result<bool> {
        Ok(self.reserved(batch, self.memory_bytes)?.is_some())
    }
}
