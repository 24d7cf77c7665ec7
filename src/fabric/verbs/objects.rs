//! Owners of libibverbs objects, and errors that carry their cure.
//!
//! An object must go before those it was made from, so structures list their fields in that order.

use crate::{Error, Result, error::error};
use partita_ibverbs_sys::*;
use rustix::{
    mm::{self, MapFlags, ProtFlags},
    process::{Resource, getrlimit},
};
use std::{
    ffi::{CStr, c_char, c_int},
    fmt::Display,
    io,
    ops::Deref,
    ptr::{self, NonNull},
    thread,
    time::Duration,
};

/// How often a call is made whose failure may pass. With the pauses, that takes about 15 seconds.
pub const TRIES: u32 = 64;

/// The error of a call, and whether the same call may succeed later.
///
/// `Error` has no `From` for it: a second conversion would keep programs' closures from inferring their error type.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    pub may_pass: bool,
}

pub type Attempt<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, may_pass: false }
    }
}

/// The pause after `count` tries. It doubles from 4 to 256 ms.
pub fn pause_after(count: u32) -> Duration {
    Duration::from_millis(2 << count.min(7))
}

/// Repeats a call while its failure may pass. It sleeps in between, so it is only for opening the backend.
pub fn with_retries<T>(mut call: impl FnMut() -> Attempt<T>) -> Result<T> {
    for count in 1..TRIES {
        match call() {
            Err(Failure { may_pass: true, .. }) => thread::sleep(pause_after(count)),
            outcome => return outcome.map_err(|failure| failure.error),
        }
    }
    call().map_err(|failure| failure.error)
}

/// An object that is destroyed on drop.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Owned<T> {
    /// Takes the result of a call that makes an object, or sets `errno` and gives null.
    ///
    /// # Safety
    /// `object` is null, or new and ended by `destroy`.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        action: impl Display,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::attempt(object, destroy, action) }.map_err(|failure| failure.error)
    }

    /// The same, for a caller that may try again.
    ///
    /// # Safety
    /// See [`Owned::new`].
    pub unsafe fn attempt(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        action: impl Display,
    ) -> Attempt<Self> {
        let object = NonNull::new(object).ok_or_else(|| failure(io::Error::last_os_error(), action))?;
        Ok(Self { object, destroy })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl Deref for Owned<ibv_mr> {
    type Target = ibv_mr;

    #[inline]
    fn deref(&self) -> &ibv_mr {
        // SAFETY: a registration does not change while it lives.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise of `new`.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Checks the result of a call that returns an error number.
#[inline]
pub fn check(status: c_int, action: impl Display) -> Result<()> {
    check_attempt(status, action).map_err(|failure| failure.error)
}

#[inline]
fn check_attempt(status: c_int, action: impl Display) -> Attempt<()> {
    match status {
        0 => Ok(()),
        ..0 => Err(failure(io::Error::last_os_error(), action)),
        _ => Err(failure(io::Error::from_raw_os_error(status), action)),
    }
}

/// The locked-memory limit in bytes, if there is one.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

pub const MEMLOCK_CURE: &str = "raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, or with LimitMEMLOCK in the batch daemon's unit";

#[cold]
fn failure(cause: io::Error, action: impl Display) -> Failure {
    let number = cause.raw_os_error().unwrap_or(0);
    // The last three come from finding a RoCE peer's Ethernet address, which a busy network can delay.
    let passing = [libc::EAGAIN, libc::EINTR, libc::EBUSY, libc::ETIMEDOUT, libc::ENETUNREACH, libc::EHOSTUNREACH];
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
            error!(PeerLost, "cannot {action}: {cause}; check the route, and that verbs.gid_index is on that network")
        }
        _ => error!(Transport, "cannot {action}: {cause}"),
    };
    Failure { error, may_pass: passing.contains(&number) }
}

/// Copies a string that the library owns.
///
/// # Safety
/// `text` ends in a NUL.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// A protection domain: what registrations, queue pairs and addresses are made from.
pub struct Domain {
    pub library: &'static Library,
    pub pd: Owned<ibv_pd>,
}

impl Domain {
    /// Registers memory, never with relaxed ordering: a flag must not overtake its data.
    ///
    /// # Safety
    /// The memory stays mapped while the registration lives.
    pub unsafe fn register(&self, base: *mut u8, len: usize, access: ibv_access_flags) -> Attempt<Owned<ibv_mr>> {
        // SAFETY: the domain is live, and the caller vouches for the memory.
        unsafe {
            let mr = (self.library.ibv_reg_mr)(self.pd.as_ptr(), base.cast(), len, access as c_int);
            Owned::attempt(mr, self.library.ibv_dereg_mr, format_args!("register {} KiB", len.div_ceil(1024)))
        }
    }

    /// Zeroed, registered pages of their own.
    pub fn allocate(&self, len: usize, access: ibv_access_flags) -> Attempt<Memory> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping disturbs nothing.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, protection, MapFlags::PRIVATE) }
            .map_err(|cause| error!(Resources, "cannot map {len} bytes: {cause}"))?;
        let pages = Pages { base: base.cast(), len };
        // SAFETY: `Memory` drops the registration before the pages.
        Ok(Memory { mr: unsafe { self.register(pages.base, len, access) }?, pages })
    }
}

struct Pages {
    base: *mut u8,
    len: usize,
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's alone.
        let _ = unsafe { mm::munmap(self.base.cast(), self.len) };
    }
}

/// Registered memory of the backend's own.
pub struct Memory {
    pub mr: Owned<ibv_mr>,
    pages: Pages,
}

impl Memory {
    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        debug_assert!(offset <= self.pages.len);
        self.pages.base.wrapping_add(offset)
    }

    /// The NIC's name for `len` bytes at `offset`.
    #[inline]
    pub fn piece(&self, offset: usize, len: usize) -> ibv_sge {
        ibv_sge { addr: self.at(offset) as u64, length: len as u32, lkey: self.mr.lkey }
    }
}

/// A queue pair.
pub struct QueuePair {
    library: &'static Library,
    pub qp: Owned<ibv_qp>,
    pub number: u32,
}

impl QueuePair {
    /// # Safety
    /// The queues that `attributes` names outlive the result.
    pub unsafe fn new(domain: &Domain, mut attributes: ibv_qp_init_attr) -> Attempt<Self> {
        let library = domain.library;
        // SAFETY: the domain is live, and the caller vouches for the queues.
        unsafe {
            let qp = (library.ibv_create_qp)(domain.pd.as_ptr(), &mut attributes);
            let qp = Owned::attempt(qp, library.ibv_destroy_qp, "create a queue pair")?;
            Ok(Self { library, number: (*qp.as_ptr()).qp_num, qp })
        }
    }

    /// Moves to `state`, with the attributes that `mask` names.
    pub fn enter(&self, state: ibv_qp_state, mask: ibv_qp_attr_mask, mut attributes: ibv_qp_attr) -> Attempt<()> {
        attributes.qp_state = state;
        // SAFETY: the queue pair is live, and the attributes hold no pointer.
        let status =
            unsafe { (self.library.ibv_modify_qp)(self.qp.as_ptr(), &mut attributes, (mask | IBV_QP_STATE) as c_int) };
        check_attempt(status, "set up a queue pair")
    }
}
