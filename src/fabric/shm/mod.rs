//! Shared memory between the ranks of one host.
//!
//! ```text
//! a rank's heap:  | header: hints, board, gates | a ring to each peer | other library memory |
//! ```
//!
//! 1. On first use a rank maps its peer's heap, allocates the ring that it will write, and announces that ring on the
//!    peer's board. The peer's next poll finds the announcement and connects back.
//! 2. An operation on the peer's library memory is a load, a store or a copy on that mapping.
//! 3. Messages, and operations on the program's own memory, travel as frames through the ring, and the peer applies them.
//! 4. A long read or write uses cross-memory attach instead, if that is allowed and either is faster or the peer is not
//!    polling.

#![deny(unsafe_code)]

mod backend;
mod board;
mod copier;
mod cross_memory;
mod gate;
mod header;
mod host;
mod kernel;
mod local_peer;
mod long;
mod method;
mod migratory;
mod peer;
mod process;

mod ring;
mod ring_pair;
mod share;

pub use backend::{CAPABILITIES, Shm};
pub use cross_memory::obstacle as cross_memory_obstacle;
pub use host::{Host, PeerProcess};
pub use local_peer::LocalPeer;
pub use process::{Address, Linux};
