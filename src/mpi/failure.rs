//! What a call returns when it fails.

use std::fmt;

use super::{constants::*, handle::Scope};
use crate::ErrorKind;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// One pointer wide, so that a `Result` comes back in a register.
pub struct Failure(Box<Details>);

struct Details {
    code: i32,
    message: String,
    scope: Option<Scope>,
    /// Whether the call returns `MPI_ERR_IN_STATUS`. The error handler gets `code` all the same (MPI 5.0, section 9.3.1).
    in_status: bool,
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(code: i32, message: fmt::Arguments) -> Self {
        Self(Box::new(Details { code, message: message.to_string(), scope: None, in_status: false }))
    }

    /// Turns the code that a callback of the program returned into a result.
    pub fn from_callback(code: i32, what: &'static str) -> Result {
        ensure!(code == MPI_SUCCESS, code, "{what} returned the error code {code}");
        Ok(())
    }

    pub fn code(&self) -> i32 {
        self.0.code
    }

    /// The code for the call to return.
    pub fn returned_code(&self) -> i32 {
        if self.0.in_status { MPI_ERR_IN_STATUS } else { self.0.code }
    }

    /// The scope that [`Failure::on`] has chosen.
    pub fn scope(&self) -> Option<Scope> {
        self.0.scope
    }

    #[cold]
    pub fn with_code(mut self, code: i32) -> Self {
        self.0.code = code;
        self
    }

    /// Sends the failure to `scope`, whatever handles the call has.
    #[cold]
    pub fn on(mut self, scope: Scope) -> Self {
        self.0.scope = Some(scope);
        self
    }

    /// Marks the failure of one request in a call that completes several.
    #[cold]
    pub fn in_status(mut self) -> Self {
        self.0.in_status = true;
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl From<crate::Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: crate::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Argument | ErrorKind::Settings => MPI_ERR_ARG,
            ErrorKind::Buffer => MPI_ERR_BUFFER,
            ErrorKind::Count => MPI_ERR_COUNT,
            ErrorKind::Datatype => MPI_ERR_TYPE,
            ErrorKind::Tag => MPI_ERR_TAG,
            ErrorKind::Communicator => MPI_ERR_COMM,
            ErrorKind::Group => MPI_ERR_GROUP,
            ErrorKind::Rank => MPI_ERR_RANK,
            ErrorKind::Root => MPI_ERR_ROOT,
            ErrorKind::Operation => MPI_ERR_OP,
            ErrorKind::Topology => MPI_ERR_TOPOLOGY,
            ErrorKind::Dimensions => MPI_ERR_DIMS,
            ErrorKind::Request => MPI_ERR_REQUEST,
            ErrorKind::Truncated => MPI_ERR_TRUNCATE,
            ErrorKind::Window => MPI_ERR_WIN,
            ErrorKind::Range => MPI_ERR_RMA_RANGE,
            ErrorKind::Epoch => MPI_ERR_RMA_SYNC,
            ErrorKind::Attach => MPI_ERR_RMA_ATTACH,
            ErrorKind::Mismatch => MPI_ERR_NOT_SAME,
            ErrorKind::Resources => MPI_ERR_NO_MEM,
            ErrorKind::PeerLost => MPI_ERR_PROC_ABORTED,
            ErrorKind::Unsupported => MPI_ERR_UNSUPPORTED_OPERATION,
            ErrorKind::Internal => MPI_ERR_INTERN,
            ErrorKind::NotFound => MPI_ERR_NO_SUCH_FILE,
            ErrorKind::AlreadyExists => MPI_ERR_FILE_EXISTS,
            ErrorKind::PermissionDenied => MPI_ERR_ACCESS,
            ErrorKind::ReadOnly => MPI_ERR_READ_ONLY,
            ErrorKind::NoSpace => MPI_ERR_NO_SPACE,
            ErrorKind::Quota => MPI_ERR_QUOTA,
            ErrorKind::FileInUse => MPI_ERR_FILE_IN_USE,
            ErrorKind::FileName => MPI_ERR_BAD_FILE,
            ErrorKind::Io => MPI_ERR_IO,
            _ => MPI_ERR_OTHER,
        };
        failure!(class, "{error}")
    }
}

/// Runs `make` out of line, so that the values that it needs cost the fast path no stack slots.
#[cold]
#[inline(never)]
pub fn cold<R>(make: impl FnOnce() -> R) -> R {
    make()
}

/// Makes a [`Failure`]: `failure!(MPI_ERR_COUNT, "{count} is negative")`.
macro_rules! failure {
    ($code:expr, $($message:tt)+) => { $crate::mpi::failure::Failure::new($code, format_args!($($message)+)) };
}

/// Returns a [`Failure`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $code:expr, $($message:tt)+) => {
        if !$holds {
            return Err($crate::mpi::failure::cold(move || $crate::mpi::failure::Failure::new($code, format_args!($($message)+))));
        }
    };
}

pub(crate) use {ensure, failure};
