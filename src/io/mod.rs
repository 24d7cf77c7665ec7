//! Files that the ranks of a communicator open together (MPI 5.0, chapter 14).
//!
//! A rank's [`View`] picks the bytes of the file that it sees. An *access* moves a range of those bytes to or from a
//! buffer. It is cut into *pieces*, each of which lies within a bounded range of the file.
//!
//! - In an independent access the rank reads or writes its pieces itself.
//! - In a collective access the ranks compare their ranges. If the runs are short, the file is cut into *domains*,
//!   which are dealt out to *aggregators*, and each piece goes through its domain's aggregator.
//!
//! All of this is blocking code that sits on messages and collectives. A nonblocking access runs the same code on a
//! thread of the file.
//!
//! | Module | Job |
//! |---|---|
//! | `file` | [`File`]: the calls, their checks and the file pointers. |
//! | `queue` | The threads of nonblocking accesses. |
//! | `collective` | The choice between two phases and independent accesses. |
//! | `two_phase`, `domains`, `cover` | The exchange with aggregators; who aggregates what; the union of pieces. |
//! | `independent` | An independent access, and the system calls for one piece. |
//! | `shared_pointer`, `team` | The shared file pointer; agreement and messages among the ranks. |
//! | `storage`, `locks`, `file_system` | The descriptor, its locks, and what its file system allows. |
//! | `access`, `view`, `options`, `stage` | What an access is; modes and hints; buffers. |

#![deny(unsafe_code)]

mod access;
mod collective;
mod cover;
mod domains;
mod file;
mod file_system;
mod independent;
mod locks;
mod options;
mod queue;
mod shared_pointer;
mod stage;
mod storage;
mod team;
mod two_phase;
mod view;

pub use access::{Data, Lent};
pub use file::{File, Party, Position, Whence};
pub use options::{Creation, Hints, Mode, Permission};
pub use storage::{delete, has_logged};
pub use view::View;
