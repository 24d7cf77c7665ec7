//! Writes and reads that take a registration of their own, or several work requests.

use super::{
    nic::Nic,
    pinning::Pinned,
    queue::{SendQueue, Target, Then, Verb},
    staging,
};
use crate::fabric::{Local, LocalKey};
use partita_ibverbs_sys::*;
use std::slice;

/// What is left of a write or a read.
pub struct Transfer {
    is_write: bool,
    rest: Local,
    at: Target,
    serial: u64,
    /// Without a key, the bytes are copied.
    lkey: Option<u32>,
    registration: Option<Pinned>,
}

impl Transfer {
    /// # Safety
    /// The memory stays valid until the transfer is reported, or for a copied write until it is fed whole.
    #[inline]
    pub unsafe fn new(nic: &mut Nic, is_write: bool, local: Local, at: Target, serial: u64) -> Self {
        let mut transfer = Self { is_write, rest: local, at, serial, lkey: None, registration: None };
        if is_write && local.len <= nic.inline {
            return transfer;
        }
        if local.key != LocalKey::NONE {
            transfer.lkey = Some(local.key.0 as u32);
        } else if local.len > nic.options.stage_limit.0 {
            let access = if is_write { 0 } else { IBV_ACCESS_LOCAL_WRITE };
            // Memory that cannot be registered is copied.
            // SAFETY: the registration ends before the transfer is reported.
            transfer.registration = unsafe { nic.pin(local.ptr, local.len, access) }.ok();
            transfer.lkey = transfer.registration.as_ref().map(|pinned| pinned.mr.lkey);
            nic.counts.passing_registrations += u64::from(transfer.lkey.is_some());
        }
        transfer
    }

    /// Whether the local memory is free as soon as the transfer is fed whole.
    #[inline]
    pub fn is_copied_write(&self) -> bool {
        self.is_write && self.lkey.is_none()
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.rest.len
    }

    /// Adds the work requests that there is room for, and says whether that was all.
    #[inline]
    pub fn feed(&mut self, nic: &mut Nic, queue: &mut SendQueue) -> bool {
        let verb = if self.is_write { Verb::Write } else { Verb::Read };
        let most = if self.lkey.is_some() { nic.max_request } else { nic.max_request.min(staging::LARGE) };
        while self.rest.len > 0 {
            let (ptr, len) = (self.rest.ptr, self.rest.len.min(most));
            // SAFETY: the promise of `new`.
            let is_taken = unsafe {
                match self.lkey {
                    Some(_) if !queue.has_room(nic) => false,
                    Some(lkey) => {
                        queue.add(nic, verb, ibv_sge { addr: ptr as u64, length: len as u32, lkey }, self.at);
                        true
                    }
                    None if self.is_write => queue.add_copy(nic, verb, slice::from_raw_parts(ptr, len), &[], self.at),
                    None => queue.add_fetch(nic, verb, ptr, len, self.at),
                }
            };
            if !is_taken {
                return false;
            }
            if self.is_write {
                queue.note_change();
            }
            self.rest = self.rest.part(len, self.rest.len - len);
            self.at.address += len as u64;
        }
        true
    }

    /// Has a transfer that was just fed whole reported when it is complete.
    #[inline]
    pub fn finish(self, queue: &mut SendQueue) {
        if let Some(registration) = self.registration {
            queue.then(Then::Deregister(registration));
        }
        queue.then(Then::Report(self.serial));
    }
}
