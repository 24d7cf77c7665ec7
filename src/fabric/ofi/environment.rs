//! The variables that libfabric takes from the environment alone, shown to it while it is opened.
//!
//! `setenv` may free the array that another thread's `getenv` is reading, so a safe function must not call it. Instead the
//! process is switched to a longer copy of the array, and afterwards to a copy without the additions. No array is freed.

use std::{
    env,
    ffi::{CString, c_char},
    ptr,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicPtr, Ordering},
    },
};

/// Variables that libfabric and the libraries behind it read when they load. A value that the user has set stands.
const DEFAULTS: &[(&str, &str)] = &[
    // The PSM library would take over SIGINT, SIGTERM and SIGSEGV, and leave `*.btr` files.
    ("IPATH_NO_BACKTRACE", "1"),
    // No allocator hook, no monitor thread, and no registration that can go stale.
    ("FI_MR_CACHE_MONITOR", "disabled"),
    ("FI_MR_CACHE_MAX_COUNT", "0"),
    // A send must not complete while its bytes sit in the provider, for then nobody polls them out.
    ("FI_NET_STAGING_SBUF_SIZE", "0"),
    ("FI_TCP_STAGING_SBUF_SIZE", "0"),
    // A payload that is ahead of its receive waits in the socket instead of being copied aside.
    ("FI_NET_MAX_SAVED", "0"),
    ("FI_TCP_MAX_SAVED", "0"),
    // RxM's defaults cost over 100 MB, and 10 ms for each step of a connection.
    ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
    ("FI_OFI_RXM_MSG_TX_SIZE", "128"),
    ("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "500"),
];

unsafe extern "C" {
    /// The C library's array of `NAME=value` strings, which ends with a null pointer.
    safe static environ: AtomicPtr<*mut c_char>;
}

/// Runs `open` with the variables for a job of `ranks`.
pub fn with_defaults<T>(ranks: usize, open: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // RxM sizes its completion queue by this, and the default is more than some devices allow.
    let universe = ranks.clamp(16, 64).to_string();
    let wanted = DEFAULTS.iter().copied().chain([("FI_UNIVERSE_SIZE", universe.as_str())]);
    let missing = wanted.filter(|(name, _)| env::var_os(name).is_none());
    let added: Vec<_> =
        missing.flat_map(|(name, value)| CString::new(format!("{name}={value}"))).map(CString::into_raw).collect();
    install(entries().chain(added.iter().copied()));
    let opened = open();
    // The libraries may have set variables of their own, and so have freed the first array.
    install(entries().filter(|entry| !added.contains(entry)));
    opened
}

fn entries() -> impl Iterator<Item = *mut c_char> {
    let array = environ.load(Ordering::Acquire);
    // SAFETY: the array ends with a null pointer. Whoever calls `setenv` vouches that no other thread reads it meanwhile.
    (0..)
        .map_while(move |index| unsafe { array.wrapping_add(index).as_ref() }.copied().filter(|entry| !entry.is_null()))
}

fn install(entries: impl Iterator<Item = *mut c_char>) {
    // Readers reach the entries through this pointer, so the store publishes them.
    environ.store(Vec::from_iter(entries.chain([ptr::null_mut()])).leak().as_mut_ptr(), Ordering::Release);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_are_set_only_while_the_library_is_opened() {
        // A value that had stayed would stand in the second call, as a user's does.
        for ranks in [40, 20] {
            assert_eq!(with_defaults(ranks, || env::var("FI_UNIVERSE_SIZE")), Ok(ranks.to_string()));
        }
    }
}
