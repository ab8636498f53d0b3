//! A Rust plugin on the 1.0 ABI crate, with its layouts exported for the host's check.

use std::ffi::{CStr, c_char};
use std::ptr;

use accelport_abi::*;

const MANIFEST: &[u8; 44] = b"abi=1\nname=frozen\nversion=1.0.0\nauto=true\n\0\0";

#[repr(C)]
struct Note([u32; 3], [u8; 12], [u8; 44]);

#[used]
#[unsafe(link_section = ".note.accelport")]
static NOTE: Note = Note([10, 44, NOTE_TYPE], *b"accelport\0\0\0", *MANIFEST);

extern "C" fn create(
    _: *const HostRoot,
    _: *const Pair,
    _: usize,
    _: *mut Handle,
    _: *const Sink,
) -> Status {
    STATUS_OK
}

extern "C" fn destroy(_: Handle, _: *const Sink) -> Status {
    STATUS_OK
}

unsafe extern "C" fn probe(_: Handle, _: u32, sink: *const Sink) -> Status {
    let pairs: [(&str, Value); 5] = [
        (key::INDEX, 0.into()),
        (key::ID, "frozen-0".into()),
        (key::NAME, "Frozen in Rust".into()),
        (key::KIND, "npu".into()),
        (key::HEALTH, "healthy".into()),
    ];
    // SAFETY: the sink is valid during the call, and copies each pair.
    unsafe {
        ((*sink).begin)((*sink).context);
        for (key, value) in &pairs {
            ((*sink).put)((*sink).context, Text::new(key), value.lend().get());
        }
    }
    STATUS_OK
}

static TABLE: AcceleratorTable = AcceleratorTable {
    header: TableHeader::of::<AcceleratorTable>(),
    create: Some(create),
    destroy: Some(destroy),
    probe: Some(probe),
    parse_devices: None,
    open: None,
    close: None,
    stats: None,
    setup: None,
    teardown: None,
    enter: None,
    leave: None,
};

unsafe extern "C" fn get_table(id: *const c_char) -> *const TableHeader {
    // SAFETY: the host passes a terminated id.
    let is_ours = unsafe { CStr::from_ptr(id) } == ACCELERATOR_TABLE;
    if is_ours { ptr::from_ref(&TABLE).cast() } else { ptr::null() }
}

#[unsafe(no_mangle)]
extern "C" fn accelport_plugin_v1() -> *const PluginRoot {
    static ROOT: PluginRoot = PluginRoot {
        header: TableHeader::of::<PluginRoot>(),
        name: Text::new("frozen"),
        get_table: Some(get_table),
    };
    &ROOT
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accelport_layout_abi_stable_0_11(
    id: *const c_char,
) -> *const layout::TypeLayout {
    // SAFETY: the host passes a terminated id.
    layout::of(unsafe { CStr::from_ptr(id) }).map_or(ptr::null(), ptr::from_ref)
}
