//! `libaccelport_plugin_opencl.so`

accelport_sdk::export!(accelport_opencl::OpenCl);
