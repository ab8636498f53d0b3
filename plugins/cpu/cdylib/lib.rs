//! `libaccelport_plugin_cpu.so`

accelport_sdk::export!(accelport_cpu::Cpu);
