//! Names the library, so that a program that is linked with its path doesn't keep that path. The
//! name has no version, since no release breaks the ABI.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libaccelport.so");
}
