//! The part of the PMIx client library that Partita uses, opened at run time with [`Library::new`].
//!
//! All of it has kept its layout and meaning since PMIx 2.

#[allow(non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod bindings;

pub use bindings::*;

/// Stands for the job as a whole. The header spells it as an expression that bindgen cannot evaluate.
pub const PMIX_RANK_WILDCARD: pmix_rank_t = u32::MAX - 1;
