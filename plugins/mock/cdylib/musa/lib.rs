//! `libaccelport_plugin_musa.so`

accelport_sdk::export!(accelport_mock::musa::Plugin);
