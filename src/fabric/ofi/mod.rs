//! libfabric: one reliable endpoint, on any provider that has tagged messages.
//!
//! Every provider carries *frames*, operations that the target's CPU checks and applies. With a `Plan` (`plan`), writes,
//! reads and perhaps atomics are the provider's own instead; `choice` decides that from what is known of its `family`.
//! Without one, the provider is never given memory that peers can reach, and two things travel (`wire`), each as one
//! tagged send:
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
//!
//! With a plan there are no payloads. In step 1, `NativeOps` (`native`) starts the write with `fi_writemsg`, from memory
//! in the `Registry` (`registry`) or through a registered slot (`slots`). The signal's frame enters the outbox once it
//! cannot overtake the write, and its packet is sent from a slot too (`rma`).

#![deny(unsafe_code)]

mod backend;
mod call;
mod choice;
mod congestion;
mod devices;
mod endpoint;
mod family;
mod inbox;
mod library;
mod liveness;
mod native;
mod network;
mod outbox;
mod packet;
mod peer;
mod peers;
mod plan;
mod provider;
mod registry;
mod rma;
mod slots;
mod sockets;
mod survey;
mod transfer;
mod wake;
mod wire;

pub use backend::{Ofi, open, open_for_device};
pub use devices::Device;
pub use provider::Provider;
pub use survey::{Probe, probe};
