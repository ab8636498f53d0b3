//! OpenCL's contexts, queues and buffers. All of the plugin's `unsafe` is here.

use std::ptr;

use accelport_sdk::{Error, ErrorKind, Result};
use opencl3::command_queue::{self, CommandQueue};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::{self as code, ClError};
use opencl3::event::Event;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, ClMem};
use opencl3::types::{CL_BLOCKING, cl_event};

pub(crate) type Memory = Buffer<u8>;

/// Turns the failure of `call` into the SDK's error.
pub(crate) fn failure(call: &str) -> impl Fn(ClError) -> Error {
    move |error| match error.0 {
        code::DLOPEN_RUNTIME_LOAD_FAILED => {
            Error::new(ErrorKind::NoDriver, "libOpenCL.so.1 can't be loaded")
        }
        code::CL_PLATFORM_NOT_FOUND_KHR => Error::new(
            ErrorKind::NoDriver,
            "libOpenCL.so.1 finds no vendor's driver in /etc/OpenCL/vendors",
        ),
        // A buffer above the device's largest is an invalid size, which to a caller is no room.
        code::CL_MEM_OBJECT_ALLOCATION_FAILURE
        | code::CL_INVALID_BUFFER_SIZE
        | code::CL_OUT_OF_HOST_MEMORY => {
            Error::new(ErrorKind::OutOfMemory, format!("{call}: {error}"))
        }
        _ => Error::failed(format!("{call}: {error} ({})", error.0)),
    }
}

/// Only AMD's driver tells: as a list of KiB, the first of which is the total that is free.
pub(crate) fn free_memory(device: &Device) -> Option<u64> {
    let bytes = device.get_data(opencl3::device::CL_DEVICE_GLOBAL_FREE_MEMORY_AMD).ok()?;
    u64::from_ne_bytes(*bytes.first_chunk()?).checked_mul(1024)
}

/// A context for one device, and its queue. The driver checks the bounds of every copy.
#[derive(Debug)]
pub(crate) struct Queue {
    queue: CommandQueue,
    context: Context,
}

impl Queue {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let context = Context::from_device(device).map_err(failure("clCreateContext"))?;
        // The newer call needs OpenCL 2.0, which some drivers lack.
        #[allow(deprecated)]
        let queue =
            CommandQueue::create_default(&context, 0).map_err(failure("clCreateCommandQueue"))?;
        Ok(Self { queue, context })
    }

    pub(crate) fn allocate(&self, bytes: u64) -> Result<Memory> {
        // SAFETY: there is no host pointer.
        let memory = unsafe {
            Memory::create(&self.context, CL_MEM_READ_WRITE, bytes as usize, ptr::null_mut())
        };
        let memory = memory.map_err(failure("clCreateBuffer"))?;
        // Drivers allocate on first use. Moving the buffer to the device makes a full one fail now.
        let flags = CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
        // SAFETY: the list has one buffer, of this queue's context.
        let moved = unsafe {
            command_queue::enqueue_migrate_mem_object(
                self.queue.get(),
                1,
                &memory.get(),
                flags,
                0,
                ptr::null(),
            )
        };
        wait("clEnqueueMigrateMemObjects", moved).map(|()| memory)
    }

    pub(crate) fn write(&self, (to, offset): (&Memory, u64), from: &[u8]) -> Result<()> {
        let (queue, offset, source) = (self.queue.get(), offset as usize, from.as_ptr().cast());
        // SAFETY: the call blocks, so the slice outlives the copy.
        wait("clEnqueueWriteBuffer", unsafe {
            command_queue::enqueue_write_buffer(
                queue,
                to.get(),
                CL_BLOCKING,
                offset,
                from.len(),
                source,
                0,
                ptr::null(),
            )
        })
    }

    pub(crate) fn read(&self, to: &mut [u8], (from, offset): (&Memory, u64)) -> Result<()> {
        // SAFETY: the call blocks, so the slice outlives the copy.
        let read =
            unsafe { self.queue.enqueue_read_buffer(from, CL_BLOCKING, offset as usize, to, &[]) };
        read.map(drop).map_err(failure("clEnqueueReadBuffer"))
    }

    pub(crate) fn copy(&self, to: (&Memory, u64), from: (&Memory, u64), bytes: u64) -> Result<()> {
        let (queue, source, target) = (self.queue.get(), from.0.get(), to.0.get());
        // SAFETY: both buffers are live, and no host memory is involved.
        wait("clEnqueueCopyBuffer", unsafe {
            command_queue::enqueue_copy_buffer(
                queue,
                source,
                target,
                from.1 as usize,
                to.1 as usize,
                bytes as usize,
                0,
                ptr::null(),
            )
        })
    }

    pub(crate) fn finish(&self) -> Result<()> {
        self.queue.finish().map_err(failure("clFinish"))
    }
}

fn wait(call: &str, queued: std::result::Result<cl_event, i32>) -> Result<()> {
    queued.map_err(ClError).and_then(|event| Event::new(event).wait()).map_err(failure(call))
}
