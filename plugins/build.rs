//! The build script of every plugin file.

fn main() {
    // With its own copy of the unwinder, a plugin has one library fewer to load.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=lib.rs");
}
