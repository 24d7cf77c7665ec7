//! A connection's send queue: chains, selective signalling, and what to do as work requests complete.
//!
//! Work requests are gathered in a chain, which is posted with one doorbell. They complete in order, so only the last of
//! a chain is ever signalled, and only if something waits for one of them or the queue is filling up.

#![allow(unsafe_code)]

use super::{
    ibv::QueuePair,
    nic::{Nic, RequestId},
    opcode::{Opcode, Unfenced},
    staging::Slot,
    wire::RemoteAddress,
};
use crate::{
    Error, Rank,
    config::sections::verbs::MAX_INLINE,
    fabric::{Events, Posted, lent::Lent},
};
use partita_ibverbs_sys::*;
use std::{collections::VecDeque, ptr};

/// A chain of this length is posted without waiting for a push.
const MAX_CHAIN: usize = 64;

/// A work request with all that it points to. It is allocated once and filled many times.
struct Request {
    wr: ibv_send_wr,
    sge: ibv_sge,
    inline: [u8; MAX_INLINE],
}

// SAFETY: its pointers are set and used only within one call of `post_chain`.
unsafe impl Send for Request {}

/// What to do once a work request is complete.
pub enum OnCompletion {
    /// Reports the operation with this sequence number to the engine.
    Report(u64),
    Free(Slot),
    CopyOut {
        slot: Slot,
        into: Lent,
    },
}

/// The number of the latest work request of each kind. Requests are numbered from 1, in the order added.
#[derive(Default)]
struct Latest {
    added: u64,
    signalled: u64,
    retired: u64,
    /// Something waits for its completion.
    awaited: u64,
    /// It changes memory at the peer, so a flush must make it visible.
    change: u64,
    /// When a read is complete, all changes before it are visible.
    read: u64,
    wake_up: u64,
}

pub struct SendQueue {
    pub pair: QueuePair,
    peer: Rank,
    /// The first `chain_len` of these requests wait to be posted.
    chain: Vec<Request>,
    chain_len: usize,
    latest: Latest,
    unfenced: Unfenced,
    /// In ascending order of the request's number.
    actions: VecDeque<(u64, OnCompletion)>,
    /// Why the NIC refused a chain.
    pub fault: Option<Error>,
}

impl SendQueue {
    pub fn new(pair: QueuePair, peer: Rank) -> Self {
        let (chain, latest, unfenced, actions) = Default::default();
        Self { pair, peer, chain, chain_len: 0, latest, unfenced, actions, fault: None }
    }

    #[inline]
    pub fn has_room(&self, nic: &Nic) -> bool {
        self.latest.added - self.latest.retired < nic.send_depth.into() && nic.outstanding < nic.budget
    }

    /// Whether there is a chain to post or a fault to report.
    #[inline]
    pub fn needs_push(&self) -> bool {
        self.chain_len > 0 || self.fault.is_some()
    }

    /// The number of the latest request.
    pub fn latest(&self) -> u64 {
        self.latest.added
    }

    pub fn is_complete(&self, number: u64) -> bool {
        number <= self.latest.retired
    }

    /// Adds a request on registered memory. Like the other `add` methods, it returns false if there is no room.
    #[inline]
    pub fn add_registered(&mut self, nic: &mut Nic, opcode: Opcode, bytes: Lent, lkey: u32, at: RemoteAddress) -> bool {
        let sge = ibv_sge { addr: bytes.local().ptr as u64, length: bytes.len() as u32, lkey };
        self.has_room(nic).then(|| self.next(nic, opcode, at).sge = sge).is_some()
    }

    /// Adds a request whose local word is of no interest: an add, a probe, or the read of a flush.
    #[inline]
    pub fn add_unread(&mut self, nic: &mut Nic, opcode: Opcode, at: RemoteAddress) -> bool {
        let sge = nic.staging.scratch_word();
        self.has_room(nic).then(|| self.next(nic, opcode, at).sge = sge).is_some()
    }

    /// Adds a request that writes a copy of `head` then `body`, inline or from one staging slot.
    #[inline]
    pub fn add_copy(&mut self, nic: &mut Nic, opcode: Opcode, head: &[u8], body: &[u8], at: RemoteAddress) -> bool {
        let len = head.len() + body.len();
        debug_assert!(len > 0, "some NICs take an empty scatter-gather entry for one of 2 GiB");
        if !self.has_room(nic) {
            return false;
        }
        if len <= nic.inline {
            let request = self.next(nic, opcode, at);
            request.inline[..head.len()].copy_from_slice(head);
            request.inline[head.len()..len].copy_from_slice(body);
            request.sge.length = len as u32;
            request.wr.send_flags |= IBV_SEND_INLINE;
            return true;
        }
        let Some(slot) = nic.staging.take(len) else { return false };
        let (to_head, to_body) = nic.staging.bytes_mut(&slot, len).split_at_mut(head.len());
        to_head.copy_from_slice(head);
        to_body.copy_from_slice(body);
        self.next(nic, opcode, at).sge = nic.staging.sge(&slot, len);
        self.on_completion(OnCompletion::Free(slot));
        true
    }

    /// Adds a read or an atomic whose result arrives in one staging slot, and is copied from there `into` its place.
    #[inline]
    pub fn add_fetch(&mut self, nic: &mut Nic, opcode: Opcode, into: Lent, at: RemoteAddress) -> bool {
        let Some(slot) = self.has_room(nic).then(|| nic.staging.take(into.len())).flatten() else { return false };
        self.next(nic, opcode, at).sge = nic.staging.sge(&slot, into.len());
        self.on_completion(OnCompletion::CopyOut { slot, into });
        true
    }

    /// Appends a work request to the chain. The caller has checked for room, and fills in the local bytes.
    #[inline]
    fn next(&mut self, nic: &mut Nic, opcode: Opcode, RemoteAddress { address, rkey }: RemoteAddress) -> &mut Request {
        if self.chain_len == self.chain.len() {
            self.extend(nic);
        }
        self.latest.added += 1;
        nic.outstanding += 1;
        let request = &mut self.chain[self.chain_len];
        self.chain_len += 1;

        let wr = &mut request.wr;
        (wr.num_sge, wr.send_flags) = (1, 0);
        wr.opcode = match opcode {
            Opcode::Write | Opcode::Probe => IBV_WR_RDMA_WRITE,
            Opcode::Frame(_) | Opcode::WakeUp(_) | Opcode::Credit(_) => IBV_WR_RDMA_WRITE_WITH_IMM,
            Opcode::Read => IBV_WR_RDMA_READ,
            Opcode::Add(_) | Opcode::FetchAdd(_) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Opcode::CompareSwap { .. } => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        match opcode {
            Opcode::Add(compare_add)
            | Opcode::FetchAdd(compare_add)
            | Opcode::CompareSwap { expected: compare_add, .. } => {
                wr.wr.atomic.remote_addr = address;
                wr.wr.atomic.compare_add = compare_add;
                wr.wr.atomic.swap = if let Opcode::CompareSwap { value, .. } = opcode { value } else { 0 };
                wr.wr.atomic.rkey = rkey;
            }
            _ => {
                wr.wr.rdma.remote_addr = address;
                wr.wr.rdma.rkey = rkey;
            }
        }
        if let Opcode::Frame(word) | Opcode::WakeUp(word) | Opcode::Credit(word) = opcode {
            wr.__bindgen_anon_1.imm_data = word.to_be();
        }
        if self.unfenced.needs_fence(opcode, address, self.latest.added, self.latest.retired) {
            wr.send_flags = nic.fence;
            nic.counts.fenced += 1;
        }
        match opcode {
            Opcode::Write | Opcode::Add(_) | Opcode::FetchAdd(_) | Opcode::CompareSwap { .. } => {
                self.latest.change = self.latest.added
            }
            Opcode::Probe => self.latest.awaited = self.latest.added,
            Opcode::WakeUp(_) => {
                wr.send_flags = IBV_SEND_SOLICITED;
                (self.latest.awaited, self.latest.wake_up) = (self.latest.added, self.latest.added);
            }
            Opcode::Read => self.latest.read = self.latest.added,
            Opcode::Frame(_) | Opcode::Credit(_) => {}
        }
        request
    }

    #[cold]
    fn extend(&mut self, nic: &mut Nic) {
        if self.chain_len == MAX_CHAIN {
            self.post_chain(nic);
        } else {
            self.chain.push(Request { wr: Default::default(), sge: Default::default(), inline: [0; MAX_INLINE] });
        }
    }

    /// Runs an action once the request that was just added is complete.
    #[inline]
    pub fn on_completion(&mut self, action: OnCompletion) {
        self.latest.awaited = self.latest.added;
        self.actions.push_back((self.latest.added, action));
    }

    /// Asks for the completion of the request that was just added, and returns its number.
    pub fn await_latest(&mut self) -> u64 {
        self.latest.awaited = self.latest.added;
        self.latest.added
    }

    /// Whether some request has an action that is still to run.
    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Makes the request that was just added wake the peer, if it is a frame that has not been posted. Returns whether
    /// it is.
    pub fn solicit_latest(&mut self) -> bool {
        let latest = self.chain[..self.chain_len].last_mut().filter(|it| it.wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
        latest.map(|request| request.wr.send_flags |= IBV_SEND_SOLICITED).is_some()
    }

    /// Reports `sequence` once all earlier changes are visible at the peer, which a read behind them shows. It adds a read of
    /// the word `at`, unless one already follows the latest change.
    #[inline]
    pub fn flush(&mut self, nic: &mut Nic, at: RemoteAddress, sequence: u64) -> Posted {
        if self.latest.change > self.latest.read && !self.add_unread(nic, Opcode::Read, at) {
            return Posted::Retry;
        }
        let read = self.latest.read;
        if self.is_complete(read) {
            return Posted::Done;
        }
        let index = self.actions.partition_point(|(number, _)| *number <= read);
        self.actions.insert(index, (read, OnCompletion::Report(sequence)));
        self.latest.awaited = self.latest.awaited.max(read);
        Posted::Pending
    }

    /// Hands the chain to the NIC, with one doorbell.
    #[inline]
    pub fn post_chain(&mut self, nic: &mut Nic) {
        let len = std::mem::take(&mut self.chain_len);
        if len == 0 {
            return;
        }
        // Only a later signalled request retires unsignalled ones, so they may fill at most a quarter of this queue and
        // half of the NIC's budget.
        let unsignalled = self.latest.added - self.latest.signalled;
        let is_signalled = self.latest.awaited > self.latest.signalled
            || unsignalled >= (nic.send_depth / 4).into()
            || nic.outstanding > nic.budget / 2;
        let is_wake_up = self.latest.wake_up == self.latest.added;
        let (first, peer) = (self.chain.as_mut_ptr(), self.peer);
        let id = |count| RequestId::Chain { peer, count }.encode();
        // SAFETY: the first `len` requests are filled. Their bytes are inline, in staging memory, or lent until reported.
        let posted = unsafe {
            for index in 0..len {
                let request = first.add(index);
                if (*request).wr.send_flags & IBV_SEND_INLINE != 0 {
                    (*request).sge.addr = &raw const (*request).inline as u64;
                }
                (*request).wr.sg_list = &raw mut (*request).sge;
                (*request).wr.wr_id = id(0);
                (*request).wr.next = if index + 1 < len { &raw mut (*request.add(1)).wr } else { ptr::null_mut() };
            }
            if is_signalled {
                let last = &mut (*first.add(len - 1)).wr;
                last.send_flags |= IBV_SEND_SIGNALED;
                last.wr_id = id(unsignalled as u16);
                self.latest.signalled = self.latest.added;
            }
            self.pair.post_send(&raw mut (*first).wr)
        };
        if let Err(error) = posted {
            self.fault.get_or_insert(error);
        }
        if is_wake_up {
            nic.counts.wake_ups += 1;
        } else {
            nic.counts.work_requests += len as u64;
            nic.counts.doorbells += 1;
            nic.counts.signalled += u64::from(is_signalled);
        }
    }

    /// Handles the successful completion of the oldest `count` requests, and runs their actions.
    #[inline]
    pub fn retire(&mut self, nic: &mut Nic, count: u16, events: &mut Events) {
        self.latest.retired += u64::from(count);
        nic.outstanding -= u32::from(count);
        while let Some((_, action)) = self.actions.pop_front_if(|(number, _)| *number <= self.latest.retired) {
            match action {
                OnCompletion::Report(sequence) => events.completed.push((self.peer, sequence)),
                OnCompletion::Free(slot) => nic.staging.give(slot),
                OnCompletion::CopyOut { slot, into } => {
                    into.fill(nic.staging.bytes_mut(&slot, into.len()));
                    nic.staging.give(slot);
                }
            }
        }
    }

    /// Destroys the queue pair, and then gives back what its requests held.
    pub fn close(self, nic: &mut Nic) {
        drop(self.pair);
        nic.outstanding -= (self.latest.added - self.latest.retired) as u32;
        for (_, action) in self.actions {
            if let OnCompletion::Free(slot) | OnCompletion::CopyOut { slot, .. } = action {
                nic.staging.give(slot);
            }
        }
    }
}
