//! Requests, progress, sleeping and waking, the table of endpoints, and peer health.
//!
//! One lock guards a rank's [`Worker`] and its protocols. Whoever holds it drives everything: a caller that starts an
//! operation ([`Engine::with`]), tests ([`Engine::progress`]) or waits ([`Engine::wait_until`]), or else the progress
//! thread. A *pass* polls the fabric, hands each message to the protocol that its first byte names, and lets each busy
//! protocol advance. Protocols read no clock, start no thread and never block.
//!
//! From the top down: `awaiting`, `entry` and `links` have the calls; `waiter` and `progress_thread` are the two loops that make passes;
//! `driver` takes and leaves the lock; `state` makes one pass; `watch` acts when time passes and nothing moves;
//! `dispatch` holds the protocols; and `worker` is what a protocol sees.

#![deny(unsafe_code)]

mod awaiting;
mod callback;
mod completion;
mod dispatch;
mod driver;
mod duty;
mod entry;
mod links;
pub mod lock;
mod peer_map;
mod platform;
mod progress_thread;
mod protocol;
mod request;
mod state;
mod waiter;
mod watch;
mod worker;

pub use awaiting::Patience;
pub use callback::{Callback, refuse_callbacks};
pub use completion::{Completion, Notice, Outcome, Status};
pub use entry::Engine;
pub use peer_map::PeerMap;
pub use platform::{Os, Pace, Platform};
pub use protocol::{Activity, Channel, Installed, Need, Protocol, Stall};
pub use request::Request;
pub use worker::{FastTicks, Health, Hints, Route, SequenceNumber, Worker};
