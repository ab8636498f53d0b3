//! `libaccelport_plugin_mps.so`

accelport_sdk::export!(accelport_mock::mps::Plugin);
