//! Declares the symbol versions of libibverbs.

use std::{env, fs, path::Path, process::Command};

fn main() {
    let script = Path::new(&env::var("OUT_DIR").unwrap()).join("versions.map");
    fs::write(&script, "IBVERBS_1.0 {}; IBVERBS_1.1 {}; IBVERBS_1.8 {}; IBVERBS_1.11 {}; IBVERBS_1.13 {};").unwrap();
    println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={}", script.display());
    // GNU ld cannot combine this script with rustc's own. The toolchain's lld can.
    let output = Command::new(env::var("RUSTC").unwrap()).args(["--print", "target-libdir"]).output().unwrap();
    println!("cargo::rustc-cdylib-link-arg=-B{}/../bin/gcc-ld", String::from_utf8(output.stdout).unwrap().trim());
    println!("cargo::rustc-cdylib-link-arg=-fuse-ld=lld");
    println!("cargo::rerun-if-changed=build.rs");
}
