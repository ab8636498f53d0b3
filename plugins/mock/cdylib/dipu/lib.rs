//! `libaccelport_plugin_dipu.so`

accelport_sdk::export!(accelport_mock::dipu::Plugin);
