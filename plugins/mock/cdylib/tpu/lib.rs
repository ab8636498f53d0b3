//! `libaccelport_plugin_tpu.so`

accelport_sdk::export!(accelport_mock::tpu::Plugin);
