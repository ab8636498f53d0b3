//! The tables as abi_stable describes them.
//!
//! Descriptions travel through a symbol of their own, which is optional and carries abi_stable's
//! version in its name. A later host can so stop using abi_stable without breaking a plugin.

use std::ffi::CStr;

use abi_stable::StableAbi;
pub use abi_stable::type_layout::TypeLayout;

use crate::{ACCELERATOR_TABLE, AcceleratorTable, MEMORY_TABLE, MemoryTable, PluginRoot};

/// The function that a Rust plugin exports: it takes an id, and returns [`of`] it or null.
pub const SYMBOL: &CStr = c"accelport_layout_abi_stable_0_11";

/// The id under which the root is described.
pub const ROOT: &CStr = c"root";

/// The layout of the root, or of the plugin table called `id`.
pub fn of(id: &CStr) -> Option<&'static TypeLayout> {
    let known = [
        (ROOT, PluginRoot::LAYOUT),
        (ACCELERATOR_TABLE, AcceleratorTable::LAYOUT),
        (MEMORY_TABLE, MemoryTable::LAYOUT),
    ];
    known.into_iter().find_map(|(name, layout)| (name == id).then_some(layout))
}
