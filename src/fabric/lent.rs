//! Memory that is lent to a network backend.
//!
//! The `unsafe` entry points of a backend wrap their arguments in these types, and the code behind them is safe.

#![allow(unsafe_code)]

use super::{
    Local, Op, Posted, Regions, RemoteKey,
    software::{Software, Wire},
};
use crate::{Result, datatype::move_bytes};

/// An operation whose memory is lent.
#[derive(Clone, Copy)]
pub struct LentOp<'a>(&'a Op<'a>);

impl<'a> LentOp<'a> {
    /// # Safety
    /// The operation's memory is valid until the backend refuses the operation, reports it complete or disconnects its
    /// peer. The backend does not use the memory after that.
    #[inline(always)]
    pub unsafe fn new(op: &'a Op<'a>) -> Self {
        Self(op)
    }

    #[inline(always)]
    pub fn op(self) -> &'a Op<'a> {
        self.0
    }

    /// The source of a write, the destination of a read, or the result of an atomic. Other operations have no bytes.
    #[inline(always)]
    pub fn buffer(self) -> Lent {
        match *self.0 {
            Op::Write { from, .. } => Lent { local: from, is_writable: false },
            Op::Read { into, .. } => Lent { local: into, is_writable: true },
            Op::FetchAdd { result, .. } | Op::CompareSwap { result, .. } => {
                Lent { local: Local::new(result.cast(), 8), is_writable: true }
            }
            _ => Lent { local: Local::new(std::ptr::dangling(), 0), is_writable: false },
        }
    }

    /// Posts the operation as frames for the target's CPU.
    #[inline(always)]
    pub fn post_as_frames(self, software: &mut Software, wire: &mut impl Wire, sequence: u64) -> Posted {
        // SAFETY: by the contract of `new`.
        unsafe { software.post(wire, self.0, sequence) }
    }
}

/// Registered memory that a transfer may go on using after a call has returned.
#[derive(Default)]
pub struct LentRegions(Regions);

impl LentRegions {
    /// # Safety
    /// The memory is valid for reads and writes until it has been removed and the backend has stopped all transfers on it.
    pub unsafe fn insert(&mut self, base: *mut u8, len: usize) -> RemoteKey {
        // SAFETY: this function's contract includes that of the table.
        unsafe { self.0.insert(base, len) }
    }

    pub fn remove(&mut self, key: RemoteKey) {
        self.0.remove(key);
    }

    /// The `len` bytes at `offset`, if the key covers them all.
    pub fn resolve(&self, key: RemoteKey, offset: u64, len: u64) -> Result<Lent> {
        Ok(Lent { local: Local::new(self.0.resolve(key, offset, len)?, len as usize), is_writable: true })
    }
}

/// Bytes of a [`LentOp`] or of [`LentRegions`].
#[derive(Clone, Copy)]
pub struct Lent {
    local: Local,
    is_writable: bool,
}

// SAFETY: the bytes are lent to the backend, whichever thread drives it.
unsafe impl Send for Lent {}

impl Lent {
    #[inline(always)]
    pub fn local(self) -> Local {
        self.local
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.local.len
    }

    /// False for the source of a write.
    #[inline(always)]
    pub fn is_writable(self) -> bool {
        self.is_writable
    }

    /// The first `len` bytes, or all if there are fewer, and the rest.
    #[inline(always)]
    pub fn split(self, len: usize) -> (Self, Self) {
        let (local, len) = (self.local, len.min(self.len()));
        (Self { local: local.part(0, len), ..self }, Self { local: local.part(len, local.len - len), ..self })
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are lent.
        unsafe { std::slice::from_raw_parts(self.local.ptr, self.len()) }
    }

    /// Overwrites all the bytes with `data`.
    #[inline(always)]
    pub fn fill(self, data: &[u8]) {
        assert!(self.is_writable && data.len() == self.len());
        // SAFETY: the bytes are lent for writing, and both lengths are equal.
        unsafe { move_bytes(data.as_ptr(), self.local.ptr, data.len()) };
    }
}
