//! The one error type.

use std::{fmt, sync::Arc};

/// The result of a Partita call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong. Each kind corresponds to an MPI error class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument that no other kind describes is invalid.
    Argument,
    /// A buffer is invalid or too small.
    Buffer,
    /// A count or length is invalid, or differs between ranks.
    Count,
    /// A datatype or layout is invalid.
    Datatype,
    /// A tag is out of range.
    Tag,
    /// A communicator cannot be used for this call.
    Communicator,
    /// A group is invalid.
    Group,
    /// A rank is out of range.
    Rank,
    /// The root of a collective is out of range.
    Root,
    /// A reduction is not defined for the element type.
    Operation,
    /// A communicator lacks the topology, or the topology is invalid.
    Topology,
    /// The dimensions of a grid are invalid.
    Dimensions,
    /// A request is in the wrong state for this call.
    Request,
    /// A message is longer than the buffer that receives it.
    Truncated,
    /// A window cannot be used for this call.
    Window,
    /// An access lies outside a window.
    Range,
    /// A call breaks the rules of a window's epochs.
    Epoch,
    /// Memory cannot be attached to a window, or detached from it.
    Attach,
    /// Ranks made different collective calls.
    Mismatch,
    /// Memory, registered memory or descriptors ran out.
    Resources,
    /// A peer died or cannot be reached.
    PeerLost,
    /// A transport cannot be opened, or failed.
    Transport,
    /// The launcher cannot be understood, or the job is not running.
    Launcher,
    /// A setting is invalid.
    Settings,
    /// Partita does not offer this.
    Unsupported,
    /// A fault in Partita, or data from a peer that makes no sense.
    Internal,
    /// A file does not exist.
    NotFound,
    /// A file that must be new exists.
    AlreadyExists,
    /// A file's permissions, or the mode in which it is open, forbid the call.
    PermissionDenied,
    /// A file or its file system can only be read.
    ReadOnly,
    /// A file system is full.
    NoSpace,
    /// A disk quota is used up.
    Quota,
    /// A file is busy.
    FileInUse,
    /// A path cannot name a file.
    FileName,
    /// Any other failure of a file, or an invalid view.
    Io,
}

/// An error, with a message that says what failed and, where possible, what to do about it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<(ErrorKind, String)>);

impl Error {
    #[cold]
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new((kind, message.to_string())))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// The same as `Display`, after the kind, because `main` prints the error it returns this way.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.0, self.0.1)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`]: `error!(Count, "{count} is negative")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)) };
}

/// Returns an [`Error`] unless the condition holds: `ensure!(root < size, Root, "...")`.
macro_rules! ensure {
    ($holds:expr, $kind:ident, $($message:tt)+) => {
        if !$holds {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
