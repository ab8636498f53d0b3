//! Rules on `memory.1`.

use std::sync::Arc;

use accelport_loader::{Active, FaultKind};

use super::lifecycle::set_up;
use super::{Finding, fail, require, skip};
use crate::subject::Subject;

/// An exbibyte. Its low 32 bits are small, which catches a size that is cut to fit.
pub(super) const TOO_MUCH: u64 = (1 << 60) + 4096;

fn device_with_memory(subject: &Subject) -> Finding<Arc<Active>> {
    if !subject.plugin.has_memory() {
        return Err(skip("it has no memory.1"));
    }
    set_up(&subject.device()?)
}

/// Writes two blocks, copies between and within them at odd offsets, and reads both back.
pub(super) fn round_trip(active: &Arc<Active>, size: usize, seed: u8) -> Finding<()> {
    let pattern = |salt: u8| (0..size).map(|at| (at % 251) as u8 ^ seed ^ salt).collect::<Vec<_>>();
    let (mut first, mut second) = (pattern(0), pattern(0xff));
    let (a, b) = (active.allocate(size as u64)?, active.allocate(size as u64)?);
    a.write(0, &first)?;
    b.write(0, &second)?;
    let third = size / 3;
    b.copy_from(third as u64, (&a, 0), third as u64)?;
    second[third..2 * third].copy_from_slice(&first[..third]);
    a.copy_from(0, (&a, 2 * third as u64), third as u64)?;
    first.copy_within(2 * third..3 * third, 0);
    a.write(size as u64 - 1, &[seed])?;
    first[size - 1] = seed;
    active.synchronize()?;
    for (block, expected) in [(a, first), (b, second)] {
        let mut found = vec![0; size];
        let (head, tail) = found.split_at_mut(size / 2);
        block.read(0, head).and_then(|()| block.read(head.len() as u64, tail))?;
        if let Some(at) =
            found.iter().zip(&expected).position(|(found, expected)| found != expected)
        {
            return Err(fail(format!(
                "byte {at} of {size} came back as {}, not {}",
                found[at], expected[at]
            )));
        }
        block.free()?;
    }
    Ok(())
}

pub(super) fn round_trips(subject: &Subject) -> Finding {
    let active = device_with_memory(subject)?;
    [1, 1000, (1 << 20) + 3].into_iter().try_for_each(|size| round_trip(&active, size, 7))?;
    Ok("1 byte to 1 MiB".into())
}

pub(super) fn exhaustion(subject: &Subject) -> Finding {
    let active = device_with_memory(subject)?;
    let fault = active.allocate(TOO_MUCH).err().ok_or_else(|| fail("it granted an exbibyte"))?;
    require!(
        fault.kind == FaultKind::OutOfMemory,
        "an exbibyte must be STATUS_OUT_OF_MEMORY, not {:?}",
        fault.kind
    );
    round_trip(&active, 4096, 9)
        .map_err(|stop| fail(format!("after running out, {}", stop.why)))?;
    Ok("it refuses, and recovers".into())
}
