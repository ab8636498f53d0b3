//! What sets each simulated accelerator apart.

pub mod dipu;
pub mod mlu;
pub mod mps;
pub mod musa;
pub mod npu;
pub mod tpu;

use accelport_sdk::{DeviceInfo, Manifest, Options, Request, Result};

/// The facts and rules of one kind of hardware.
pub trait Profile: Sized + Send + Sync + 'static {
    /// Its manifest, but for the visibility variable and the mark `simulated`.
    const MANIFEST: Manifest;
    /// Its visibility variable, if it has one.
    const MASK: &'static [&'static str] = &[];
    /// The model's name.
    const MODEL: &'static str;
    /// The kind of device.
    const KIND: &'static str;
    /// Each device's capacity.
    const MEMORY_GIB: u64;
    /// The most devices that one machine has.
    const MAX_DEVICES: u64 = 4096;

    /// Takes the options that only this hardware has.
    fn configure(options: &mut Options) -> Result<Self>;

    /// Adds this hardware's properties to a device.
    fn describe(&self, device: DeviceInfo) -> DeviceInfo;

    /// Refuses a choice of devices that this hardware can't run on.
    fn permit(_request: &Request, _visible: u32) -> Result<()> {
        Ok(())
    }
}

/// Declares a profile's type, and its backend in both forms.
macro_rules! backend {
    ($(#[$doc:meta])* struct $profile:ident $($fields:tt)*) => {
        $(#[$doc])*
        #[doc(hidden)]
        #[derive(Debug)]
        pub struct $profile $($fields)*

        /// The backend, for `accelport_sdk::export!`.
        #[doc(hidden)]
        pub type Plugin = crate::Mock<$profile>;

        /// The backend, for `accelport::builtin!`.
        pub static PLUGIN: accelport_sdk::Builtin = accelport_sdk::builtin::<Plugin>();
    };
}
use backend;

const VERSION: &str = env!("CARGO_PKG_VERSION");
