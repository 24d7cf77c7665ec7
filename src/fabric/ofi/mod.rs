//! libfabric: one reliable endpoint, on any provider that has tagged messages.
//!
//! The target's CPU applies every operation and checks each access, so the provider is never given memory that peers
//! can reach. Two things travel (`wire`), each as one tagged send:
//!
//! ```text
//! packet:  | header: secret, sender, sequence number, credit | frame | frame | ... |
//! payload: | the bytes of a long write or read, straight from and into their buffers |
//! ```
//!
//! Packets are numbered, because providers complete large and small receives in any order. They need credit, because
//! some providers buffer whatever arrives. Wake-ups are UDP datagrams (`wake`), so data wakes nobody.
//!
//! # The path of a write and its signal
//!
//! 1. `Ofi::post` (`backend`) passes each operation to its `Peer` (`peer`), which appends it as frames to the open packet
//!    in its `Outbox` (`outbox`). A long write becomes one frame that announces a payload and its tag.
//! 2. `Ofi::push` sends the packet and then its payloads through the `Endpoint` (`endpoint`).
//! 3. At the target, `Ofi::poll` collects the packet, and the sender's `Inbox` (`inbox`) puts it in sequence.
//! 4. `Ofi::receive` applies its frames in order, as [`super::software`] describes. At an announcement it posts a
//!    receive for the payload. The frames behind it, such as the signal, wait until the payload has arrived.

#![deny(unsafe_code)]

mod backend;
mod choice;
mod congestion;
mod endpoint;
mod inbox;
mod library;
mod liveness;
mod network;
mod outbox;
mod packet;
mod peer;
mod peers;
mod provider;
mod transfer;
mod wake;
mod wire;

pub use backend::{Ofi, open};
pub use choice::{Probe, probe};
pub use provider::Provider;
