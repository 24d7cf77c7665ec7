//! Collective operations: blocking, nonblocking, persistent and partitioned.
//!
//! A [`Call`] on a communicator's [`CollectiveContext`] is compiled to a *schedule*: a list of transfers, waits, copies
//! and reductions. A schedule names its buffers by number, so it serves every call of the same shape, and a
//! communicator caches its latest ones. A started schedule is an *operation*. Barriers, and short allreduces through
//! shared memory and RDMA, need no schedule: they are *flag collectives*.
//!
//! The transfers of a schedule use [`crate::transfer`]: its table of methods, eager sends, rendezvous and credits.
//!
//! | Module | Job |
//! |---|---|
//! | `context`, `plan` | The handles that callers use. They take the engine's lock. |
//! | `protocol` | [`Collectives`], which the engine drives. It passes each event to one of the next four. |
//! | `inquiry` | Stall reports. |
//! | `persistent` | The rounds of persistent and partitioned collectives. |
//! | `flag` | Flag collectives. |
//! | `executor` | All operations of a rank: matching, running and failing them. |
//! | `direct` | The fast path of short blocking calls on one host. |
//! | `operation`, `memory`, `work`, `wire` | One operation: its steps, buffers, copies and reductions, and packets. |
//! | `slot` | Short broadcasts on RDMA, without packets. |
//! | `lingering` | Freeing the sources of the writes of flags and slots. |
//! | `footprint` | The peers of a call, for the simulator's counts. |
//! | `history`, `cache` | Each communicator's sequence numbers and cached schedules. |
//! | `compile`, `algorithm`, `schedule` | From a call to its schedule. |
//! | `call`, `signature`, `members` | What a call is, and who takes part. |

#![deny(unsafe_code)]

mod algorithm;
mod awaited;
mod cache;
mod call;
mod compile;
mod context;
mod direct;
mod executor;
mod flag;
#[cfg(feature = "sim")]
mod footprint;
mod history;
mod inquiry;
mod lingering;
mod members;
mod memory;
mod operation;
mod persistent;
mod plan;
mod protocol;
mod schedule;
mod signature;
mod slot;
mod wire;
mod work;

pub use call::{Blocks, Call, Neighbourhood, Root};
pub use context::CollectiveContext;
#[cfg(feature = "sim")]
pub use footprint::Footprint;
pub use plan::{PartitionedPlan, Plan};
pub use protocol::Collectives;
pub use work::Mode;
