//! Loading a plugin, and checking its tables before anything is called through them.

use std::error::Error as _;
use std::ffi::{CStr, c_char};
use std::path::Path;

use abi_stable::abi_stability::check_layout_compatibility;
use accelport_abi::layout::{self, TypeLayout};
use accelport_abi::{self as abi, AcceleratorTable, Builtin, MemoryTable, PluginRoot, TableHeader};
use accelport_text as text;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::FaultKind::{Incompatible, InvalidPlugin, NoDriver};
use crate::{Fault, read_manifest};

type Entry = unsafe extern "C" fn() -> *const PluginRoot;
type GetTable = unsafe extern "C" fn(*const c_char) -> *const TableHeader;
type LayoutOf = unsafe extern "C" fn(*const c_char) -> *const TypeLayout;

/// A loaded plugin's tables. Every required slot is filled.
#[derive(Clone, Copy, Debug)]
pub struct Plugin {
    pub(crate) accelerator: &'static AcceleratorTable,
    pub(crate) memory: Option<&'static MemoryTable>,
    get_table: GetTable,
}

impl Plugin {
    /// Loads the file at `path`, which runs its constructors.
    pub fn load(path: &Path) -> Result<Self, Fault> {
        Self::open(path).map_err(|fault| fault.within(path.display()))
    }

    /// The plugin called `name` that is linked into this program.
    pub fn builtin(builtin: &Builtin, name: &str) -> Result<Self, Fault> {
        // SAFETY: whoever made the `Builtin` vouched for its root.
        unsafe { Self::from_root(builtin.root(), name) }
    }

    /// The plugin's `accelerator.1`.
    pub fn accelerator(&self) -> &'static AcceleratorTable {
        self.accelerator
    }

    /// Whether the plugin has `memory.1`.
    pub fn has_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether the plugin answers to the table `id`.
    pub fn has_table(&self, id: &CStr) -> bool {
        // SAFETY: the id is terminated, and the answer is not read.
        !unsafe { (self.get_table)(id.as_ptr()) }.is_null()
    }

    fn open(path: &Path) -> Result<Self, Fault> {
        let manifest = read_manifest(path)?;
        // Given a bare file name, `dlopen` would search for some other file.
        let path = Path::new(".").join(path);
        // SAFETY: the file holds all its segments, and running its code is what the caller asked
        // for. RTLD_NOW makes an undefined function an error here, not an exit later.
        let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) };
        // Never unloaded: a plugin's thread-local destructors may run after the host is dropped.
        let library = std::mem::ManuallyDrop::new(library.map_err(|error| not_loaded(&error))?);
        // SAFETY: the ABI fixes the types of both symbols, and the root lives for good.
        unsafe {
            let entry = library.get::<Entry>(abi::ENTRY_SYMBOL).map_err(|_| {
                InvalidPlugin.because("it doesn't export the entry symbol `accelport_plugin_v1`")
            })?;
            if let Ok(layout_of) = library.get::<LayoutOf>(layout::SYMBOL) {
                check_layouts(*layout_of)?;
            }
            Self::from_root(entry(), &manifest.name)
        }
    }

    /// # Safety
    ///
    /// `root` is null or is a plugin's root, valid for as many bytes as its header says.
    unsafe fn from_root(root: *const PluginRoot, name: &str) -> Result<Self, Fault> {
        // SAFETY: each table starts with its header, is as long as that says, and lives for good.
        let (get_table, accelerator, memory) = unsafe {
            let root = whole::<PluginRoot>(root.cast(), "root")?.ok_or_else(|| null("root"))?;
            let claimed = text::clean(root.name.bytes());
            if claimed != name {
                let message =
                    format!("it calls itself `{claimed}`, but its manifest says `{name}`");
                return Err(InvalidPlugin.because(message));
            }
            let get_table = root.get_table.ok_or_else(|| null("`get_table`"))?;
            let table = |id: &CStr| get_table(id.as_ptr());
            (
                get_table,
                whole::<AcceleratorTable>(table(abi::ACCELERATOR_TABLE), "accelerator.1")?,
                whole::<MemoryTable>(table(abi::MEMORY_TABLE), "memory.1")?,
            )
        };
        let accelerator = accelerator.ok_or_else(|| null("table accelerator.1"))?;
        let mut slots = vec![
            ("create", accelerator.create.is_some()),
            ("destroy", accelerator.destroy.is_some()),
            ("probe", accelerator.probe.is_some()),
        ];
        if let Some(memory) = memory {
            slots.extend([
                ("allocate", memory.allocate.is_some()),
                ("free", memory.free.is_some()),
                ("write", memory.write.is_some()),
                ("read", memory.read.is_some()),
                ("copy", memory.copy.is_some()),
                ("synchronize", memory.synchronize.is_some()),
            ]);
        }
        match slots.into_iter().find(|(_, filled)| !filled) {
            Some((slot, _)) => Err(null(&format!("required slot `{slot}`"))),
            None => Ok(Self { accelerator, memory, get_table }),
        }
    }
}

fn null(what: &str) -> Fault {
    InvalidPlugin.because(format!("its {what} is null"))
}

/// The table `T`, unless its header says that it is shorter than one.
///
/// # Safety
///
/// `header` is null or starts a table that is as long as it says, and lives for good.
unsafe fn whole<T>(header: *const TableHeader, id: &str) -> Result<Option<&'static T>, Fault> {
    if !header.is_aligned() {
        return Err(InvalidPlugin.because(format!("its {id} is at a misaligned address")));
    }
    // SAFETY: the caller's promise.
    let Some(&TableHeader { size }) = (unsafe { header.as_ref() }) else { return Ok(None) };
    if size < size_of::<T>() {
        let message = format!("its {id} is short: {size} bytes, not {}", size_of::<T>());
        return Err(InvalidPlugin.because(message));
    }
    // SAFETY: it is long enough, and every table is aligned like its header.
    Ok(unsafe { header.cast::<T>().as_ref() })
}

/// # Safety
///
/// `layout_of` returns null or a layout made by abi_stable 0.11.
unsafe fn check_layouts(layout_of: LayoutOf) -> Result<(), Fault> {
    // SAFETY: the caller's promise; layouts are static data in a library that stays loaded.
    let theirs = unsafe { layout_of(layout::FIRST_TABLES.as_ptr()).as_ref() };
    let Some((ours, theirs)) = layout::of(layout::FIRST_TABLES).zip(theirs) else { return Ok(()) };
    let Err(report) = check_layout_compatibility(ours, theirs).into_result() else { return Ok(()) };
    // The report runs to pages. Each finding in it starts with a path of fields.
    let report = report.to_string();
    let paths = report.split("inside:").skip(1).map(|finding| {
        let lines = finding.lines().take_while(|line| !line.starts_with("Layout of"));
        Vec::from_iter(
            lines.filter_map(|line| Some(line.trim().strip_prefix("field_name:")?.trim())),
        )
    });
    let mut fields = paths.max_by_key(Vec::len).unwrap_or_default().into_iter();
    let table = match fields.next() {
        Some(table @ ("accelerator" | "memory")) => format!("{table}.1"),
        _ => "root".into(),
    };
    let place = fields.next().map(|name| format!(" at `{name}`")).unwrap_or_default();
    Err(Incompatible.because(format!(
        "the layout of its {table} differs from this host's{place}; rebuild it with a released SDK"
    )))
}

/// The dynamic loader reports only text, so the cause is read from that.
fn not_loaded(error: &libloading::Error) -> Fault {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    let cause = text::clean(cause.as_bytes());
    match cause.split_once(": cannot open shared object file") {
        Some((library, _)) => NoDriver.because(format!("it needs {library}, which can't be found")),
        None if cause.contains("version `") => Incompatible.because(cause),
        None => InvalidPlugin.because(format!("it can't be loaded: {cause}")),
    }
}
