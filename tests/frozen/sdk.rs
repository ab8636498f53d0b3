//! The least that a backend had to implement with release 1.0 of the SDK.

use accelport_sdk::{
    Backend, Builtin, DeviceInfo, Error, Manifest, Options, Probe, ProbeFlags, Result,
};

pub(crate) static PLUGIN: Builtin = accelport_sdk::builtin::<Least>();

struct Least;

impl Backend for Least {
    const MANIFEST: Manifest = Manifest::new("least", "1.0.0");
    type Device = ();
    type Buffer = ();

    fn create(_: &mut Options) -> Result<Self> {
        Ok(Self)
    }

    fn probe(&self, _: ProbeFlags) -> Result<Probe> {
        Ok(Probe::new([DeviceInfo::new("only", "Least", "npu")]))
    }

    fn open(&self, id: &str) -> Result<()> {
        (id == "only").then_some(()).ok_or_else(|| Error::no_such_device(id))
    }
}
