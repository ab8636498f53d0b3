//! `libaccelport_plugin_npu.so`

accelport_sdk::export!(accelport_mock::npu::Plugin);
