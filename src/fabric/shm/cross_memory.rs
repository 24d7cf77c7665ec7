//! Cross-memory attach: copying to and from a process that takes no part.

use crate::fabric::Local;
use std::io;

/// Copies `local` to `address` in process `pid`, or the other way. Gives the bytes copied.
///
/// # Safety
/// `local` is valid for the copy, and the other process lends its range.
pub unsafe fn copy(pid: u32, local: Local, address: u64, outward: bool) -> io::Result<usize> {
    let here = libc::iovec { iov_base: local.ptr.cast(), iov_len: local.len };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: local.len };
    let call = if outward { libc::process_vm_writev } else { libc::process_vm_readv };
    // SAFETY: by this function's contract; the kernel checks both ranges.
    usize::try_from(unsafe { call(pid as libc::pid_t, &here, 1, &there, 1, 0) }).map_err(|_| io::Error::last_os_error())
}

/// Whether an error means that the system forbids the calls, rather than that this copy is wrong.
pub fn is_forbidden(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS | libc::EACCES))
}

/// Why ranks of this host cannot use cross-memory attach, with the cure, if they cannot.
pub fn obstacle() -> Option<String> {
    let (source, mut target) = (1u8, 0u8);
    let address = (&raw const source).addr() as u64;
    // SAFETY: both bytes are this function's.
    let copied = unsafe { copy(std::process::id(), Local::new(&raw mut target, 1), address, false) };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (copied, scope.trim()) {
        (Err(cause), _) => Some(forbidden(&cause)),
        (Ok(_), "" | "0") => None,
        (Ok(_), scope) => Some(forbidden(&format_args!("kernel.yama.ptrace_scope is {scope}"))),
    }
}

/// The message for a system that forbids the calls.
pub fn forbidden(cause: &dyn std::fmt::Display) -> String {
    format!(
        "cross-memory attach is forbidden ({cause}), so a large copy to a rank that computes takes some of that rank's \
         CPU; allow it with `sysctl kernel.yama.ptrace_scope=0`, or in a container with CAP_SYS_PTRACE"
    )
}
