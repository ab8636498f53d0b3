//! The host's unsafe floor: it reads plugin files, loads them, calls their tables, and runs helper
//! processes. It has no policy: it never searches for, chooses or retries anything.
//!
//! This crate is internal to `accelport` and `accelport-conformance`, which pin its exact version.
//! Its API may change in any release.
//!
//! Ownership follows the ABI's order. A [`Block`] keeps its device [`Active`], which keeps the
//! [`OpenDevice`], which keeps the [`Instance`], so nothing can be used after it is freed. Loading
//! a file runs its code, so everything here trusts a plugin with memory safety, and nothing else.

#![allow(unsafe_code)]

mod device;
mod elf;
mod fault;
mod file_name;
mod instance;
pub mod linux;
mod manifest;
mod memory;
mod plugin;
mod roster;
mod sink;

pub use accelport_abi::{self as abi, Value};
pub use device::{Active, Entered, OpenDevice};
pub use elf::read_manifest;
pub use fault::{Fault, FaultKind};
pub use file_name::backend_of_file;
pub use instance::{Instance, Logger, Request};
pub use manifest::Manifest;
pub use memory::Block;
pub use plugin::Plugin;
pub use roster::check_devices;
pub use sink::{MAX_DEVICES, MAX_REPLY_BYTES, Record, Reply};
