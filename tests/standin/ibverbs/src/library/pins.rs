//! Pinning the pages of a region, as a driver does.
//!
//! The NIC finds a stale registration by comparing page frames, which only works if the kernel neither moves nor reuses
//! the registered ones. A fixed buffer of io_uring pins them in the same way as an RDMA driver.

use crate::protocol::Pinning;
use io_uring::IoUring;
use rustix::{
    mm::{Advice, madvise},
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};
use std::{
    ffi::c_void,
    ptr,
    sync::{Mutex, OnceLock},
};

const SLOTS: u32 = 4096;

/// The table of fixed buffers, and its free slots.
struct Table {
    ring: IoUring,
    free: Mutex<Vec<u32>>,
}

fn is_privileged(rights: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(rights))
}

/// Without the privilege, io_uring would charge its pins to a limit that all of the user's processes share.
fn table() -> Option<&'static Table> {
    static TABLE: OnceLock<Option<Table>> = OnceLock::new();
    let open = || {
        let ring = is_privileged(CapabilitySet::IPC_LOCK).then(|| IoUring::new(1).ok())??;
        ring.submitter().register_buffers_sparse(SLOTS).ok()?;
        Some(Table { ring, free: Mutex::new((0..SLOTS).collect()) })
    };
    TABLE.get_or_init(open).as_ref()
}

/// Whether the use of a stale registration is noticed. That takes io_uring, and the right to read page frames.
pub fn can_find_stale_registrations() -> bool {
    is_privileged(CapabilitySet::SYS_ADMIN) && table().is_some()
}

/// The limit on locked memory that applies to this thread.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current.filter(|_| !is_privileged(CapabilitySet::IPC_LOCK))
}

/// The slot that pins a region until this value is dropped.
pub struct Pin(u32);

impl Table {
    unsafe fn set(&self, slot: u32, iov_base: *mut c_void, iov_len: usize) -> bool {
        self.ring.submitter().register_buffers_update(slot, &[libc::iovec { iov_base, iov_len }], None).is_ok()
    }
}

/// Faults the pages in, and pins them if it can. io_uring takes only writable memory, of at most 1 GiB.
pub unsafe fn pin(base: *mut c_void, len: usize, is_writable: bool) -> (Pinning, Option<Pin>) {
    let offset = base.addr() % rustix::param::page_size();
    let advice = if is_writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    if madvise(base.wrapping_byte_sub(offset), offset + len, advice).is_err() {
        return (Pinning::Faulted, None);
    }
    let pin = table().and_then(|table| {
        let pin = Pin(table.free.lock().unwrap().pop()?);
        table.set(pin.0, base, len).then_some(pin)
    });
    (if pin.is_some() { Pinning::Pinned } else { Pinning::Present }, pin)
}

impl Drop for Pin {
    fn drop(&mut self) {
        let table = table().expect("a pin comes from the table");
        // SAFETY: an empty buffer names no memory.
        unsafe { table.set(self.0, ptr::null_mut(), 0) };
        table.free.lock().unwrap().push(self.0);
    }
}
