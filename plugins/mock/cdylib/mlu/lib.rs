//! `libaccelport_plugin_mlu.so`

accelport_sdk::export!(accelport_mock::mlu::Plugin);
