//! What a call returns when it fails, and how that reaches an error handler.

use std::{any::Any, cell::RefCell, fmt};

use partita::ErrorKind;

use crate::{objects::errhandler, prelude::*};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// One pointer wide, so that a `Result` comes back in a register.
pub struct Failure(Box<Details>);

struct Details {
    code: i32,
    message: String,
    scope: Option<Scope>,
}

thread_local! {
    /// The code that this thread's last failing call raised, and its message.
    static LAST: RefCell<(i32, String)> = const { RefCell::new((MPI_SUCCESS, String::new())) };
}

/// The message behind `code`, if this thread's last failing call raised it.
pub fn last_message(code: i32) -> Option<String> {
    let message =
        LAST.try_with(|last| Some(last.borrow().clone()).filter(|last| last.0 == code && code != MPI_SUCCESS));
    Some(message.ok()??.1)
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(code: i32, message: fmt::Arguments) -> Self {
        Self(Box::new(Details { code, message: message.to_string(), scope: None }))
    }

    #[cold]
    pub fn not_offered() -> Self {
        failure!(MPI_ERR_UNSUPPORTED_OPERATION, "Partita does not offer this call")
    }

    #[cold]
    pub fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        failure!(MPI_ERR_INTERN, "a fault in Partita: {}", message.unwrap_or("a panic"))
    }

    /// Turns the code that a callback of the program returned into a result.
    pub fn from_callback(code: i32, what: &'static str) -> Result {
        ensure!(code == MPI_SUCCESS, code, "{what} returned the error code {code}");
        Ok(())
    }

    pub fn code(&self) -> i32 {
        self.0.code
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

    /// Calls the error handler, and gives the code for `call` to return.
    #[cold]
    #[inline(never)]
    pub fn raise(self, call: &str, scope: Scope) -> i32 {
        let Details { code, message, scope: chosen } = *self.0;
        let message = format!("{call}: {message}");
        // A thread that is ending has no storage left, and loses only the detail in `MPI_Error_string`.
        let _ = LAST.try_with(|last| last.replace((code, message.clone())));
        errhandler::invoke(chosen.unwrap_or(scope), code, &message);
        code
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl From<partita::Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: partita::Error) -> Self {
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
    ($code:expr, $($message:tt)+) => { $crate::failure::Failure::new($code, format_args!($($message)+)) };
}

/// Returns a [`Failure`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $code:expr, $($message:tt)+) => {
        if !$holds {
            return Err($crate::failure::cold(move || $crate::failure::Failure::new($code, format_args!($($message)+))));
        }
    };
}

pub(crate) use {ensure, failure};
