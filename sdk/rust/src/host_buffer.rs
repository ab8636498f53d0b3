//! Device memory for backends whose memory is the host's.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{MmapMut, MmapOptions};

use crate::{Error, ErrorKind, Result};

/// A [`Backend::Buffer`](crate::Backend::Buffer) in the host's memory, for CPUs and simulations.
/// Its pages cost nothing until they are written, so the backend must enforce its own capacity.
#[derive(Debug)]
pub struct HostBuffer(Mutex<MmapMut>);

impl HostBuffer {
    /// Maps `bytes` of zeroes.
    pub fn new(bytes: u64) -> Result<Self> {
        let len = usize::try_from(bytes).unwrap_or(usize::MAX);
        let pages = MmapOptions::new().len(len).no_reserve_swap().map_anon().map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format!("can't map {bytes} bytes: {error}"))
        })?;
        Ok(Self(Mutex::new(pages)))
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.pages().as_mut_ptr().expose_provenance() as u64
    }

    /// Copies `from` to `offset`.
    pub fn write(&self, offset: u64, from: &[u8]) -> Result<()> {
        let mut pages = self.pages();
        let range = span(offset, from.len() as u64, pages.len() as u64)?;
        pages[range].copy_from_slice(from);
        Ok(())
    }

    /// Fills `to` from `offset`.
    pub fn read(&self, to: &mut [u8], offset: u64) -> Result<()> {
        let pages = self.pages();
        to.copy_from_slice(&pages[span(offset, to.len() as u64, pages.len() as u64)?]);
        Ok(())
    }

    /// Copies `bytes` from a place in any buffer, this one included, to `offset`.
    pub fn copy_from(&self, offset: u64, from: (&Self, u64), bytes: u64) -> Result<()> {
        in_chunks(bytes, |done, chunk| {
            from.0.read(chunk, from.1.saturating_add(done))?;
            self.write(offset.saturating_add(done), chunk)
        })
    }

    fn pages(&self) -> MutexGuard<'_, MmapMut> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The range of `bytes` at `offset`, if a buffer of `size` holds it.
pub(crate) fn span(offset: u64, bytes: u64, size: u64) -> Result<Range<usize>> {
    match offset.checked_add(bytes) {
        Some(end) if end <= size => Ok(offset as usize..end as usize),
        _ => Err(Error::invalid(format!("{bytes} bytes at {offset} overrun a buffer of {size}"))),
    }
}

/// Calls `step` with each offset into `bytes` and a staging area for the chunk that starts there.
pub(crate) fn in_chunks(
    bytes: u64,
    mut step: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    const CHUNK: u64 = 256 << 10;
    let mut staging = vec![0; bytes.min(CHUNK) as usize];
    (0..bytes)
        .step_by(CHUNK as usize)
        .try_for_each(|done| step(done, &mut staging[..(bytes - done).min(CHUNK) as usize]))
}
