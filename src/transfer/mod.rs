//! Moves a buffer of any layout to a peer, for messages, collectives and partitioned transfers.
//!
//! A [`MethodTable`] chooses the method from the length of the data and from what the endpoint can do:
//!
//! ```text
//! inline, eager      sender    header and data ->
//! direct placement   sender    announcement, write, "placed" ->
//! rendezvous         sender    ready to send ->                     write, "written" ->
//!                    receiver                    <- clear to send
//! ```
//!
//! A rendezvous between two contiguous buffers is a single write, with no copy. If either buffer has gaps, it is a
//! pipelined copy: a stream of packets where CPUs copy all data anyway, and else writes of staged segments. Data that travels
//! before the receiver has asked for it is bounded by [`Credits`].
//!
//! Where registering is slow, a short buffer is copied through registered memory on both sides, and a long one takes a lease
//! from the registration cache. If that has none, a task registers the buffer.
//!
//! This layer matches nothing and adds no header. Each protocol passes its own header, which tells its peer what a packet
//! belongs to, and owns the state of its transfers.

#![deny(unsafe_code)]

mod batch;
mod buffer;
mod credit;
pub mod eager;
mod method;
pub mod placement;
pub mod rendezvous;
pub mod source;
mod stream;
mod target;
mod writes;

pub use batch::Batch;
pub use buffer::{ReceiveBuffer, SendBuffer, SendBytes, set_flag};
pub use credit::Credits;
pub use method::{INLINE, LONGEST_FRAGMENTED, LONGEST_PLACED, MESSAGE_HEADER, Method, MethodTable, MethodTables, Row};
pub use placement::Placements;
pub use rendezvous::{ClearToSend, Inbound, ReadyToSend};
pub use stream::Streams;
pub use target::Target;
pub use writes::Writes;
