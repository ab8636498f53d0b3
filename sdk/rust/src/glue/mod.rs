//! The C tables for a [`Backend`]. All of the SDK's `unsafe` is under this module.
//!
//! Each function here is sound given the rules of `accelport-abi`: pointers are valid for the
//! call, and a handle is one that the matching function made and that has not been freed.

mod accelerator;
mod log;
mod memory;

use std::any::Any;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use accelport_abi::{self as abi, Handle, PluginRoot, Sink, Status, TableHeader, Text};

pub use self::log::Log;
use crate::{Backend, Builtin, Error, Result};

/// The backend `B` in the form that a program can link and register with `accelport::builtin!`.
///
/// A backend that is both linkable and loadable is an `rlib` with
/// `pub static PLUGIN: Builtin = builtin::<B>();`, and a second crate, the `cdylib`, that
/// [`export!`](crate::export)s it.
pub const fn builtin<B: Backend>() -> Builtin {
    // SAFETY: the tables are the ones in this module.
    unsafe { Builtin::new(|| B::MANIFEST.to_bytes(), root::<B>()) }
}

/// The root of `B`'s tables.
pub const fn root<B: Backend>() -> &'static PluginRoot {
    &Tables::<B>::ROOT
}

/// The layout of the table `id`, or null.
///
/// # Safety
///
/// `id` is a terminated string.
pub unsafe fn layout_of(id: *const c_char) -> *const abi::layout::TypeLayout {
    // SAFETY: the caller's promise.
    abi::layout::of(unsafe { CStr::from_ptr(id) }).map_or(ptr::null(), ptr::from_ref)
}

struct Tables<B>(PhantomData<B>);

impl<B: Backend> Tables<B> {
    const ROOT: PluginRoot = PluginRoot {
        header: TableHeader::of::<PluginRoot>(),
        name: Text::new(B::MANIFEST.name()),
        get_table: Some(Self::get_table),
    };

    unsafe extern "C" fn get_table(id: *const c_char) -> *const TableHeader {
        // SAFETY: the host passes a terminated id.
        let id = unsafe { CStr::from_ptr(id) };
        if id == abi::ACCELERATOR_TABLE {
            ptr::from_ref(const { &Self::ACCELERATOR }).cast()
        } else if id == abi::MEMORY_TABLE && B::HAS_MEMORY {
            ptr::from_ref(const { &Self::MEMORY }).cast()
        } else {
            ptr::null()
        }
    }
}

/// What an instance's handle points to.
struct Instance<B> {
    backend: B,
    /// Dropped after the backend, which may log until then.
    _log: log::Connection,
}

/// What a device's handle points to.
struct Opened<B: Backend> {
    device: B::Device,
    setups: AtomicUsize,
    /// Held while `setups` changes, so that a second setup waits for the first to finish.
    changing: Mutex<()>,
}

impl<B: Backend> Opened<B> {
    #[inline]
    fn ready(&self) -> Result<&B::Device> {
        #[cold]
        fn not_set_up() -> Error {
            Error::invalid("the device is not set up")
        }
        if self.setups.load(Ordering::Acquire) > 0 { Ok(&self.device) } else { Err(not_set_up()) }
    }
}

fn into_handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)).expose_provenance()
}

/// # Safety
///
/// `handle` came from `into_handle::<T>`, and is not taken during `'a`.
unsafe fn borrow<'a, T>(handle: Handle) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*ptr::with_exposed_provenance(handle) }
}

/// # Safety
///
/// `handle` came from `into_handle::<T>`, and is never used again.
unsafe fn take<T>(handle: Handle) -> T {
    // SAFETY: the caller's promise.
    *unsafe { Box::from_raw(ptr::with_exposed_provenance_mut(handle)) }
}

/// Runs a call's body, and turns its error or its panic into a status and a message.
///
/// # Safety
///
/// `sink` is the one that the host passed to this call.
#[inline]
unsafe fn guard(sink: *const Sink, body: impl FnOnce() -> Result<()>) -> Status {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return abi::STATUS_OK,
        Ok(Err(error)) => error,
        Err(payload) => panicked(payload),
    };
    // SAFETY: the sink is valid until the call returns, and the host copies the text.
    unsafe { ((*sink).explain)((*sink).context, Text::new(error.message())) };
    error.kind() as Status
}

/// [`guard`] for a call on a device.
///
/// # Safety
///
/// The handles and the sink are the ones that the host passed to this call.
#[inline]
unsafe fn guard_device<B: Backend>(
    (instance, device, sink): (Handle, Handle, *const Sink),
    body: impl FnOnce(&B, &Opened<B>) -> Result<()>,
) -> Status {
    // SAFETY: `create` and `open` made the handles, and the host frees neither during a call.
    unsafe { guard(sink, || body(&borrow::<Instance<B>>(instance).backend, borrow(device))) }
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    let error = Error::failed(format!("the plugin panicked: {}", text.unwrap_or("no message")));
    if text.is_none() {
        // An unknown payload may panic again when it is dropped.
        std::mem::forget(payload);
    }
    error
}
