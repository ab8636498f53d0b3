//! A framework that has its own cudarc context, on the device that accelport chose and set up.
//! Both hold the device's primary context, so neither disturbs the other.

use accelport::{Config, Host, Query};
use cudarc::driver::CudaContext;

accelport::builtin!(accelport_cuda::PLUGIN);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    accelport::helper_main();
    // cudarc panics without a driver; asking accelport first gives an error with the reason.
    let selection = Host::new(Config::load()?).select(&Query::new().backend("cuda"))?;
    let device = &selection.devices()[0];
    let session = device.setup()?;
    {
        // cudarc binds its context to the thread for good. This guard puts the old one back.
        let _current = session.enter()?;
        let stream = CudaContext::new(device.index() as usize)?.default_stream();
        let on_device = stream.clone_htod(&[1.0f32, 2.0, 3.0])?;
        let back = stream.clone_dtoh(&on_device)?;
        println!("{back:?} came back from {device} ({})", device.name());
    }
    Ok(session.teardown()?)
}
