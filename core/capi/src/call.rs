//! What every function does: check its arguments, and turn an error or a panic into a result.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use host::{Config, ErrorKind, Host};

const BACKEND: i32 = 1;
const INVALID_INPUT: i32 = 3;
pub(crate) const ABSENT: i32 = 10;

/// A result code, and its message.
pub(crate) struct Failure(pub(crate) i32, pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Where a function writes an output.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

impl From<host::Error> for Failure {
    fn from(error: host::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Config => 2,
            ErrorKind::InvalidInput => INVALID_INPUT,
            ErrorKind::Unavailable => 4,
            ErrorKind::Unhealthy => 5,
            ErrorKind::Unsupported => 6,
            ErrorKind::OutOfMemory => 7,
            ErrorKind::RestartRequired => 8,
            ErrorKind::Forked => 9,
            _ => BACKEND,
        };
        Self(code, error.to_string())
    }
}

impl From<host::memory::Error> for Failure {
    fn from(error: host::memory::Error) -> Self {
        invalid(error.to_string())
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure(INVALID_INPUT, message.into())
}

pub(crate) fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("`{name}` is null")))
}

/// A terminated string from the caller, or null.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    pub(crate) fn bytes(&self, name: &str) -> Result<&[u8]> {
        // SAFETY: only C makes one of these, and by the header a text is null or terminated.
        given((!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes()), name)
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        str::from_utf8(self.bytes(name)?).map_err(|_| invalid(format!("`{name}` is not UTF-8")))
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

pub(crate) fn run(body: impl FnOnce() -> Result<()>) -> i32 {
    let result = catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Failure(BACKEND, "accelport panicked".into())));
    let Err(Failure(code, message)) = result else { return 0 };
    // A thread that is ending has nobody left to ask for the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    code
}

/// [`run`] for a function with one output, which is checked before any work is done.
pub(crate) fn answer<T>(out: Out<'_, T>, body: impl FnOnce() -> Result<T>) -> i32 {
    run(|| {
        given(out, "the output")?.write(body()?);
        Ok(())
    })
}

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    drop(catch_unwind(AssertUnwindSafe(|| drop(handle))));
}

#[unsafe(no_mangle)]
extern "C" fn accelport_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// A host that looks beside this library, and never beside the program that loaded it.
pub(crate) fn host() -> Result<Host> {
    let (mut config, mut info) = (Config::load()?, MaybeUninit::<libc::Dl_info>::zeroed());
    // SAFETY: `dladdr` fills `info`, whose file name is then terminated and outlives this call.
    let library = unsafe {
        let found = libc::dladdr((host as *const ()).cast(), info.as_mut_ptr()) != 0;
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.assume_init().dli_fname).to_bytes()))
    };
    if let Some(folder) = library
        .and_then(|file| Path::new(file).canonicalize().ok())
        .as_deref()
        .and_then(Path::parent)
    {
        config.set_home(folder);
    }
    Ok(Host::new(config))
}
