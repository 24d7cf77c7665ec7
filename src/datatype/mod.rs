//! Layouts of elements in memory, and reductions over them.
//!
//! A [`Datatype`] keeps MPI's type map as two trees: its layout says where the bytes lie, and its signature what they
//! mean. Protocols see neither. They move the *packed stream*, the bytes in order without gaps, of a [`Source`] into a
//! [`Sink`], in pieces cut anywhere, and reduce packed bytes with a [`Reducer`].

#![deny(unsafe_code)]

mod buffer;
mod bytes;
mod external;
mod float;
mod kernel;
mod layout;
mod loops;
mod operator;
mod pack;
mod primitive;
mod reduce;
mod signature;
mod strips;
#[cfg(test)]
mod tests;
mod type_map;

pub use buffer::{Sink, Source, copy};
pub use bytes::{copy_bytes, move_bytes, suits_memcpy};
pub use float::{FloatMode, Rounding};
pub use operator::{Operator, Reduction, UserFunction};
pub use primitive::{Class, Primitive};
pub use reduce::{Reducer, reduce_local};
pub use strips::{Strip, Succession, Survey};
pub use type_map::{Datatype, Distribution, Order};
