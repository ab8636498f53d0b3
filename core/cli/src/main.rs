//! The `accelport` program. It parses arguments and prints; the library does the rest.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod failure;
mod output;

use std::process::ExitCode;

use clap::Parser;

// Built in, so that `cargo install` gives a whole program. Plugin files come first.
accelport::builtin!(accelport_cuda::PLUGIN);
accelport::builtin!(accelport_mock::dipu::PLUGIN);
accelport::builtin!(accelport_mock::mlu::PLUGIN);
accelport::builtin!(accelport_mock::mps::PLUGIN);
accelport::builtin!(accelport_mock::musa::PLUGIN);
accelport::builtin!(accelport_mock::npu::PLUGIN);
accelport::builtin!(accelport_mock::tpu::PLUGIN);

fn main() -> ExitCode {
    accelport::helper_main();
    accelport_conformance::helper_main();
    match commands::run(args::Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
