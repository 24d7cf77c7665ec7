//! An RDMA write or read, which may take several work requests.
//!
//! Its local bytes are reached in the first way that applies: inline in the work request, by the key that they came
//! with, or by copying through staging slots.

use super::{
    nic::Nic,
    opcode::Opcode,
    send_queue::{OnCompletion, SendQueue},
    wire::RemoteAddress,
};
use crate::fabric::{LocalKey, lent::Lent};

/// What is left of a write or a read.
pub struct Transfer {
    /// The destination of a read is writable, and the source of a write is not.
    rest: Lent,
    at: RemoteAddress,
    sequence: u64,
    /// Without a key, the bytes are copied.
    lkey: Option<u32>,
}

impl Transfer {
    #[inline]
    pub fn new(nic: &Nic, buffer: Lent, at: RemoteAddress, sequence: u64) -> Self {
        let (key, is_inline) = (buffer.local().key, !buffer.is_writable() && buffer.len() <= nic.inline);
        Self { rest: buffer, at, sequence, lkey: (key != LocalKey::NONE && !is_inline).then_some(key.0 as u32) }
    }

    /// Whether the local memory is free as soon as all work requests have been added.
    #[inline]
    pub fn is_copied_write(&self) -> bool {
        !self.rest.is_writable() && self.lkey.is_none()
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Adds the work requests that the queue has room for, and returns whether that was all of them.
    #[inline]
    pub fn add_requests(&mut self, nic: &mut Nic, queue: &mut SendQueue) -> bool {
        let is_read = self.rest.is_writable();
        let opcode = if is_read { Opcode::Read } else { Opcode::Write };
        while self.rest.len() > 0 {
            let most = if self.lkey.is_some() { nic.max_request } else { nic.max_request.min(nic.staging.longest()) };
            let (piece, rest) = self.rest.split(most);
            let is_added = match self.lkey {
                Some(lkey) => queue.add_registered(nic, opcode, piece, lkey, self.at),
                None if is_read => queue.add_fetch(nic, opcode, piece, self.at),
                None => queue.add_copy(nic, opcode, piece.bytes(), &[], self.at),
            };
            if !is_added {
                return false;
            }
            self.rest = rest;
            self.at.address += piece.len() as u64;
        }
        true
    }

    /// Has the transfer reported once its last work request, which was just added, is complete.
    #[inline]
    pub fn finish(self, queue: &mut SendQueue) {
        queue.on_completion(OnCompletion::Report(self.sequence));
    }
}
