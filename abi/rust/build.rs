//! Generates the functions of `libmpi_abi.so.1` again, for a program to hold. The links in this folder lead to the same
//! generator and declarations, and a package has copies in their place.

#![allow(dead_code)]

#[path = "generator/c.rs"]
mod c;
#[path = "generator/entry.rs"]
mod entry;
#[path = "generator/exports.rs"]
mod exports;
#[path = "generator/syntax.rs"]
mod syntax;

use std::{env, fs, path::Path};

use syntax::{parse, summary};

fn main() {
    println!("cargo::rerun-if-changed=declarations");
    println!("cargo::rerun-if-changed=src/front.rs");
    let out = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("exports.rs");
    fs::write(out, exports::source(&entry::read_areas(), exports::Role::Host)).expect("OUT_DIR is writable");
}
