//! The generated functions. The crate in `rust/` compiles this file too, and lists them in a table instead of exporting them.

// The standard fixes the names and the signatures.
#![allow(non_snake_case, unused_variables, dead_code, clippy::all, clippy::undocumented_unsafe_blocks)]

use partita::raw::mpi::{
    calls::{self, collectives::Form, messages::SendForm, one_sided::AccessForm},
    observe::{self, Observed},
    prelude::*,
    raise::stop_panics,
};

use crate::front::{Closure, Shape};

/// A function's name and address.
#[repr(C)]
pub struct Row(pub *const std::ffi::c_char, pub *const ());

// SAFETY: both point to constants.
unsafe impl Sync for Row {}

/// This ABI names the predefined callbacks by the addresses 0 and 1.
fn callback<F>(address: usize, adapter: F) -> Callback<F> {
    match address {
        0 | 1 => Callback::Predefined(address),
        _ => Callback::Given(Function { code: Code(address), adapter }),
    }
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
