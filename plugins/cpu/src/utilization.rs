//! How busy the allowed CPUs have been between two readings.

use std::sync::{Mutex, PoisonError};

use crate::tree::{Pseudofile, Tree};

#[derive(Clone, Copy, Debug, Default)]
struct Ticks {
    busy: u64,
    all: u64,
}

#[derive(Debug)]
pub(crate) struct UtilizationGauge {
    stat: Option<Pseudofile>,
    cpus: Vec<u32>,
    /// The latest counts, and the percentage that they gave.
    last: Mutex<(Ticks, Option<f64>)>,
}

impl UtilizationGauge {
    pub(crate) fn open(tree: &Tree, cpus: Vec<u32>) -> Self {
        let gauge = Self { stat: tree.open("/proc/stat"), cpus, last: Mutex::default() };
        Self { last: Mutex::new((gauge.ticks().unwrap_or_default(), None)), ..gauge }
    }

    /// The share of time in use since the previous reading. The kernel counts in ticks of 10 ms:
    /// until one has passed, this is the previous answer, which at first is unknown.
    pub(crate) fn read(&self) -> Option<f64> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.ticks()?;
        let all = now.all.saturating_sub(last.0.all);
        if all >= self.cpus.len().max(1) as u64 {
            let busy = now.busy.saturating_sub(last.0.busy).min(all);
            *last = (now, Some((1000.0 * busy as f64 / all as f64).round() / 10.0));
        }
        last.1
    }

    fn ticks(&self) -> Option<Ticks> {
        let text = self.stat.as_ref()?.read_until(|text| text.contains("\nintr "))?;
        let mut sum = Ticks::default();
        for line in text.lines().map_while(|line| line.strip_prefix("cpu")) {
            let (cpu, counts) = line.split_once(' ')?;
            if cpu.parse().is_ok_and(|cpu| self.cpus.binary_search(&cpu).is_ok()) {
                // The fourth and fifth are idle and iowait. After the eighth come guests' ticks,
                // which the first two already hold.
                for (column, count) in counts.split_ascii_whitespace().take(8).enumerate() {
                    let count: u64 = count.parse().ok()?;
                    sum.all = sum.all.saturating_add(count);
                    sum.busy =
                        sum.busy.saturating_add(if matches!(column, 3 | 4) { 0 } else { count });
                }
            }
        }
        Some(sum)
    }
}
