//! Compiles `audit/audit.c` into the folder of `libmpi_abi.so`, where the `partita` command looks for it.

use std::{fs, process::Command};

use crate::library::{out_dir, profile_folder, run};

pub fn build() {
    println!("cargo::rerun-if-changed=audit");
    let (name, out) = ("libpartita_audit.so", out_dir());
    // `CFLAGS` are left out: a sanitizer or a stack protector would need a C library.
    let mut command = Command::new(cc::Build::new().get_compiler().path());
    command.args([
        "-O1",
        "-Wall",
        "-Wextra",
        "-shared",
        "-fPIC",
        "-ffreestanding",
        "-fno-stack-protector",
        "-nostdlib",
    ]);
    command.args(["audit/audit.c", "-Wl,-z,defs,--as-needed", "-lc", "-o"]).arg(out.join(name));
    run(&mut command);
    // A running program may have the old file mapped.
    fs::rename(out.join(name), profile_folder().join(name)).expect("the profile's folder is writable");
}
