//! Errors of libibverbs calls that say what to do, and the retrying of calls that fail for the moment.

use crate::{Error, Result, error::error};
use rustix::process::{Resource, getrlimit};
use std::{ffi::c_int, fmt::Display, io, thread, time::Duration};

/// How often a call is made while it fails for the moment. With the pauses, that takes about 15 seconds.
pub const TRIES: u32 = 64;

pub const MEMLOCK_CURE: &str = "raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, or with LimitMEMLOCK in the batch daemon's unit";

/// The error of a call, and whether the same call may succeed later.
///
/// It does not convert to [`Error`] by `From`, since that would break type inference in the closures of programs.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    pub is_transient: bool,
}

pub type Attempt<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_transient: false }
    }
}

impl Failure {
    #[cold]
    pub fn new(cause: io::Error, action: impl Display) -> Self {
        let number = cause.raw_os_error().unwrap_or(0);
        // The last three come from finding a RoCE peer's Ethernet address, which a busy network can delay.
        let transient =
            [libc::EAGAIN, libc::EINTR, libc::EBUSY, libc::ETIMEDOUT, libc::ENETUNREACH, libc::EHOSTUNREACH];
        let error = match (number, memlock_limit()) {
            (libc::ENOMEM | libc::EPERM, Some(limit)) => {
                error!(Resources, "cannot {action}: the memlock limit is {} KiB; {MEMLOCK_CURE}", limit >> 10)
            }
            (libc::ENOMEM, None) => error!(Resources, "cannot {action}: the device or the host is out of memory"),
            (libc::EMFILE, _) => error!(Resources, "cannot {action}: no descriptor is left; raise `ulimit -n`"),
            (libc::EFAULT, _) => {
                error!(Buffer, "cannot {action}: the memory is read-only, a shared mapping of a file, or not mapped")
            }
            (libc::EACCES, _) => error!(Transport, "cannot {action}: {cause}; users need access to /dev/infiniband"),
            (libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, _) => {
                error!(
                    PeerLost,
                    "cannot {action}: {cause}; check the route, and that verbs.gid_index is on that network"
                )
            }
            _ => error!(Transport, "cannot {action}: {cause}"),
        };
        Self { error, is_transient: transient.contains(&number) }
    }

    pub fn into_error(self) -> Error {
        self.error
    }
}

/// Checks the result of a call that returns an error number, or -1 and sets `errno`.
#[inline]
pub fn check(status: c_int, action: impl Display) -> Attempt<()> {
    match status {
        0 => Ok(()),
        ..0 => Err(Failure::new(io::Error::last_os_error(), action)),
        _ => Err(Failure::new(io::Error::from_raw_os_error(status), action)),
    }
}

/// The locked-memory limit in bytes, if there is one.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

pub fn random() -> Result<u32> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|cause| error!(Resources, "cannot get random bytes: {cause}"))?;
    Ok(u32::from_ne_bytes(bytes))
}

/// The pause after `count` tries. It doubles from 4 to 256 ms.
pub fn pause_after(count: u32) -> Duration {
    Duration::from_millis(2 << count.min(7))
}

/// Repeats a call while it fails for the moment. It sleeps in between, so it is only for opening the backend.
pub fn with_retries<T>(mut call: impl FnMut() -> Attempt<T>) -> Result<T> {
    for count in 1..TRIES {
        match call() {
            Err(Failure { is_transient: true, .. }) => thread::sleep(pause_after(count)),
            outcome => return outcome.map_err(Failure::into_error),
        }
    }
    call().map_err(Failure::into_error)
}
