//! Cross-memory attach: the kernel copies to and from another process, which need not run meanwhile.

#![allow(unsafe_code)]

use super::gate::Gate;
use crate::{Rank, fabric::Local};
use std::io;

/// A peer's process, and this rank's permission to reach into it.
#[derive(Clone, Copy)]
pub struct Attachment {
    pub pid: u32,
    pub gate: Gate,
}

impl Attachment {
    /// Copies `local` to `address` in the peer, or the other way, unless the peer has given this rank up.
    ///
    /// # Safety
    /// `local` is valid for the copy, and the peer has lent its range.
    pub unsafe fn copy(self, local: Local, address: u64, outward: bool) -> io::Result<()> {
        // SAFETY: by this function's contract; the peer takes nothing back while the gate is held.
        let copied = self.gate.pass(|| unsafe { copy(self.pid, local, address, outward) });
        copied.unwrap_or(Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

/// Copies `local` to `address` in process `pid`, or the other way.
///
/// # Safety
/// `local` is valid for the copy, and the other process lends its range.
unsafe fn copy(pid: u32, local: Local, address: u64, outward: bool) -> io::Result<()> {
    let here = libc::iovec { iov_base: local.ptr.cast(), iov_len: local.len };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: local.len };
    let call = if outward { libc::process_vm_writev } else { libc::process_vm_readv };
    // SAFETY: by this function's contract; the kernel checks both ranges.
    match usize::try_from(unsafe { call(pid as libc::pid_t, &here, 1, &there, 1, 0) }) {
        Ok(copied) if copied == local.len => Ok(()),
        // The kernel stops at the first page that it cannot reach.
        Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

/// The message for a copy with `peer` that failed.
pub fn refused(peer: Rank, cause: &io::Error) -> String {
    match cause.raw_os_error() {
        Some(libc::EPERM | libc::ENOSYS | libc::EACCES) => forbidden(cause),
        _ => format!("cross-memory attach with {peer} has failed ({cause}), so long transfers go through the ring"),
    }
}

/// If the ranks of this host cannot use cross-memory attach, says why and how to allow it.
pub fn obstacle() -> Option<String> {
    let (source, mut target) = (1u8, 0u8);
    let address = (&raw const source).addr() as u64;
    // SAFETY: both bytes are this function's.
    let copied = unsafe { copy(std::process::id(), Local::new(&raw mut target, 1), address, false) };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (copied, scope.trim()) {
        (Err(cause), _) => Some(forbidden(&cause)),
        (Ok(()), "" | "0") => None,
        (Ok(()), scope) => Some(forbidden(&format_args!("kernel.yama.ptrace_scope is {scope}"))),
    }
}

/// The message for a system that forbids the calls.
fn forbidden(cause: &dyn std::fmt::Display) -> String {
    format!(
        "cross-memory attach is forbidden ({cause}), so long transfers are copied twice and take their target's CPU; \
         allow it with `sysctl kernel.yama.ptrace_scope=0`, or in a container with CAP_SYS_PTRACE"
    )
}
