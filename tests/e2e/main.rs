//! End-to-end tests: real plugin files, real processes. One program, so that it links once.

mod bad_plugins;
mod c_api;
mod chain;
mod compatibility;
mod config;
mod conformance;
mod cpu;
mod cuda_probe;
mod cuda_sessions;
mod discovery;
mod doctor;
mod header;
mod install;
mod isolation;
mod mocks;
mod monitoring;
mod onnx;
mod oom;
mod opencl;
mod plans;
mod pool;
mod program;
mod ranks;
mod sessions;
mod specs;
mod valgrind;
mod vendors;

use accelport::{Config, Host, Value};
use accelport_tests::built;

/// A host in this process that sees the built plugin files alone, with `settings` over that.
fn host(settings: &[(&str, Value)]) -> Host {
    let mut config = Config::default();
    config.set("no_defaults", true).unwrap();
    config.set("plugin_path", vec![built("").to_str().unwrap()]).unwrap();
    config.set("helper", built("accelport").to_str().unwrap()).unwrap();
    for (key, value) in settings {
        config.set(key, value.clone()).unwrap();
    }
    Host::new(config)
}
