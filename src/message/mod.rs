//! Tagged messages: matching sends with receives, on top of [`crate::transfer`].
//!
//! Each message begins with a packet that holds its [`Envelope`]. Those packets arrive in the order sent, which gives MPI's
//! order. The receiver looks for the oldest posted receive that matches, and otherwise keeps the message as unexpected.
//!
//! ```text
//! inline, eager      EAGER and the data ->
//! longer eager       FIRST and some data, FRAGMENT, .. ->
//! direct placement   ANNOUNCE, write, PLACED ->
//! rendezvous         READY_TO_SEND ->                     write, WRITTEN ->
//!                                      <- CLEAR_TO_SEND
//! ```
//!
//! All methods but the last spend credit, which bounds the unexpected data of each sender. A send without credit takes a
//! rendezvous, and so does a synchronous send.

#![deny(unsafe_code)]

mod calls;
pub mod direct;
mod envelope;
mod fragments;
mod matching;
mod probes;
mod protocol;
mod queue;
mod rendezvous;
mod returned;
mod statistics;
mod wire;

pub use calls::{
    Matched, Returnable, cancel, probe, receive, receive_blocking, receive_matched, receive_returnable, receive_vec,
    send, settle, settle_with, start_probe, take,
};
pub use envelope::{Envelope, Pattern, Sender};
pub use protocol::{Messages, Mode, SentBytes};
pub use statistics::{Statistics, count_inline_bytes, statistics};
