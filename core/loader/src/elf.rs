//! Reading a plugin file's manifest, and checking that the file is safe to hand to `dlopen`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use accelport_abi::{NOTE_OWNER, NOTE_TYPE};
use object::NativeEndian;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use crate::FaultKind::{Denied, Incompatible, InvalidPlugin};
use crate::{Fault, Manifest, linux};

type Header = FileHeader64<NativeEndian>;

#[cfg(target_arch = "x86_64")]
const MACHINE: elf::Machine = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: elf::Machine = elf::EM_AARCH64;

/// Room for a manifest at its limit, and for the toolchain's notes in the same segment.
const MAX_NOTE_SEGMENT: u64 = Manifest::MAX_BYTES as u64 + 4096;

/// Reads the manifest of the plugin at `path`, and runs none of its code.
pub fn read_manifest(path: &Path) -> Result<Manifest, Fault> {
    let (file, len) = linux::open_regular(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => Denied.because(error.to_string()),
        _ => InvalidPlugin.because(error.to_string()),
    })?;
    // The headers and the notes nearly always lie in the first page, so one read gets them all.
    let mut start = vec![0; len.min(4096) as usize];
    file.read_exact_at(&mut start, 0).map_err(damaged)?;
    let image = Image { file, len, start };
    let segments = image.segments()?;
    let mut oversized = false;
    for segment in segments.iter().filter(|segment| segment.p_type(NativeEndian) == elf::PT_NOTE) {
        let (offset, size) = segment.file_range(NativeEndian);
        if size > MAX_NOTE_SEGMENT {
            oversized = true;
            continue;
        }
        let bytes = image.read(offset, size)?;
        let align = segment.p_align(NativeEndian);
        let mut notes =
            NoteIterator::<Header>::new(NativeEndian, align, &bytes).map_err(damaged)?;
        while let Some(note) = notes.next().map_err(damaged)? {
            if note.name() == NOTE_OWNER.as_bytes() && note.n_type(NativeEndian).0 == NOTE_TYPE {
                return Manifest::parse(note.desc());
            }
        }
    }
    Err(match oversized {
        true => Manifest::too_large(),
        false => InvalidPlugin.because("it has no accelport manifest note"),
    })
}

fn damaged(error: impl std::fmt::Display) -> Fault {
    InvalidPlugin.because(format!("it is damaged: {error}"))
}

struct Image {
    file: File,
    len: u64,
    start: Vec<u8>,
}

impl Image {
    /// The program headers of a library for this machine, all of whose segments are in the file.
    /// `dlopen` maps them without looking, and a missing page then raises SIGBUS.
    fn segments(&self) -> Result<Vec<ProgramHeader64<NativeEndian>>, Fault> {
        if self.len == 0 {
            return Err(InvalidPlugin.because("the file is empty"));
        }
        let start = self.read(0, self.len.min(size_of::<Header>() as u64))?;
        if !elf::ELFMAG.starts_with(&start[..start.len().min(4)]) {
            return Err(InvalidPlugin.because("it is not an ELF library"));
        }
        self.holds(0, size_of::<Header>() as u64)?;
        let (header, _) = object::from_bytes::<Header>(&start).map_err(|()| damaged("header"))?;
        if !header.is_class_64()
            || header.is_little_endian() != cfg!(target_endian = "little")
            || header.e_machine(NativeEndian) != MACHINE
        {
            let (machine, ours) = (header.e_machine(NativeEndian).0, std::env::consts::ARCH);
            let message =
                format!("it is built for another CPU (ELF machine {machine}), not {ours}");
            return Err(Incompatible.because(message));
        }
        if header.e_type(NativeEndian) != elf::ET_DYN {
            return Err(InvalidPlugin.because("it is not a shared library"));
        }
        let size =
            usize::from(header.e_phnum(NativeEndian)) * size_of::<ProgramHeader64<NativeEndian>>();
        let table = self.read(header.e_phoff(NativeEndian), size as u64)?;
        let segments: &[ProgramHeader64<NativeEndian>] =
            object::slice_from_all_bytes(&table).map_err(|()| damaged("no program headers"))?;
        for segment in segments {
            let (offset, size) = segment.file_range(NativeEndian);
            self.holds(offset, size)?;
        }
        Ok(segments.to_vec())
    }

    fn holds(&self, offset: u64, size: u64) -> Result<(), Fault> {
        let (end, len) = (offset.saturating_add(size), self.len);
        if size > 0 && end > len {
            let message = format!("it is truncated: it has {len} bytes, and needs at least {end}");
            return Err(InvalidPlugin.because(message));
        }
        Ok(())
    }

    fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>, Fault> {
        self.holds(offset, size)?;
        if let Some(bytes) =
            self.start.get(offset as usize..).and_then(|rest| rest.get(..size as usize))
        {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).map_err(damaged)?;
        Ok(bytes)
    }
}
