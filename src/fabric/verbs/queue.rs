//! A connection's send queue: chains, selective signalling, and what to do as work requests complete.
//!
//! Requests are gathered in a chain and leave with one doorbell. They complete in order, so only the last of a chain
//! ever asks for a completion, and only if somebody waits for one of them or room is running out.
//!
//! InfiniBand lets plain writes land in any order. Their data is valid once a later atomic or write with immediate data
//! has arrived (rule o9-20). Anything may overtake an atomic, unless it is fenced, which costs up to a round trip. So a
//! frame is fenced behind any unfinished atomic, and an atomic only where its order can be seen in what is fetched.

use super::{nic::Nic, objects::QueuePair, pinning::Pinned, staging::Slot};
use crate::{Error, Rank, config::sections::verbs::MAX_INLINE, fabric::Events};
use partita_ibverbs_sys::*;
use std::{collections::VecDeque, ptr};

/// A chain this long leaves without waiting for a push.
const MAX_CHAIN: usize = 64;

/// A work request with all that it points to. It is made once and filled many times.
struct Request {
    wr: ibv_send_wr,
    piece: ibv_sge,
    inline: [u8; MAX_INLINE],
}

/// What the NIC does at the peer.
#[derive(Clone, Copy)]
pub enum Verb {
    Write,
    /// A write that is only there to be acknowledged.
    Probe,
    /// A write that follows all earlier atomics, with a word for the peer's completion queue.
    Frame(u32),
    /// A frame that wakes the peer, and need not follow atomics.
    Ring(u32),
    /// A write that only carries a word for the peer's completion queue.
    Credit(u32),
    Read,
    /// A fetch-add whose answer nobody reads.
    Add(u64),
    FetchAdd(u64),
    CompareSwap {
        expected: u64,
        value: u64,
    },
}

/// An address and a key at the peer.
#[derive(Clone, Copy)]
pub struct Target {
    pub address: u64,
    pub rkey: u32,
}

/// What to do once a work request is complete.
pub enum Then {
    Report(u64),
    Free(Slot),
    CopyOut { slot: Slot, into: *mut u8, len: usize },
    Deregister(#[expect(dead_code, reason = "it is held to be dropped")] Pinned),
}

/// The atomics that have no fence behind them.
#[derive(Default)]
struct Unfenced {
    /// The numbers of the latest add, and of the latest atomic that fetches.
    add: u64,
    fetch: u64,
    /// The words that are fetched, each as the bit of its address modulo 128 words.
    fetched: u128,
}

impl Unfenced {
    /// Takes note of request `number`, and says whether it needs a fence. Those up to `retired` are complete.
    #[inline]
    fn admit(&mut self, verb: Verb, address: u64, number: u64, retired: u64) -> bool {
        let word = || 1 << (address / 8 % 128);
        let (is_adding, is_fetching) = (self.add > retired, self.fetch > retired);
        let needs_fence = match verb {
            Verb::Frame(_) => is_adding || is_fetching,
            // Adds commute.
            Verb::Add(_) => is_fetching && self.fetched & word() != 0,
            Verb::FetchAdd(_) | Verb::CompareSwap { .. } => is_adding || is_fetching && self.fetched & word() != 0,
            _ => return false,
        };
        if needs_fence {
            (self.add, self.fetch) = (0, 0);
        }
        match verb {
            Verb::Frame(_) => {}
            Verb::Add(_) => self.add = number,
            _ if self.fetch > retired => (self.fetch, self.fetched) = (number, self.fetched | word()),
            _ => (self.fetch, self.fetched) = (number, word()),
        }
        needs_fence
    }
}

pub struct SendQueue {
    pub pair: QueuePair,
    peer: Rank,
    chain: Vec<Request>,
    held: usize,
    /// Requests are numbered from 1, in the order taken.
    taken: u64,
    last_signalled: u64,
    retired: u64,
    /// The latest request that somebody waits for.
    wanted: u64,
    unfenced: Unfenced,
    /// The latest request that changes the user's memory at the peer.
    changed: u64,
    /// The latest read. All before it is visible once it is complete.
    read: u64,
    then: VecDeque<(u64, Then)>,
    /// Why the NIC refused a chain.
    pub fault: Option<Error>,
}

impl SendQueue {
    pub fn new(pair: QueuePair, peer: Rank) -> Self {
        Self {
            pair,
            peer,
            chain: Vec::new(),
            held: 0,
            taken: 0,
            last_signalled: 0,
            retired: 0,
            wanted: 0,
            unfenced: Unfenced::default(),
            changed: 0,
            read: 0,
            then: VecDeque::new(),
            fault: None,
        }
    }

    #[inline]
    pub fn has_room(&self, nic: &Nic) -> bool {
        self.taken - self.retired < nic.send_depth.into() && nic.outstanding < nic.budget
    }

    #[inline]
    pub fn holds_any(&self) -> bool {
        self.held > 0 || self.fault.is_some()
    }

    /// The number of the latest request.
    pub fn latest(&self) -> u64 {
        self.taken
    }

    pub fn is_complete(&self, number: u64) -> bool {
        number <= self.retired
    }

    /// Takes a request on registered memory. There is room.
    ///
    /// # Safety
    /// The memory stays valid until the request is complete.
    #[inline]
    pub unsafe fn add(&mut self, nic: &mut Nic, verb: Verb, piece: ibv_sge, at: Target) {
        self.next(nic, verb, at).piece = piece;
    }

    /// Takes a request that writes `head` then `body`, which fit in one staging slot, unless there is no room.
    #[inline]
    pub fn add_copy(&mut self, nic: &mut Nic, verb: Verb, head: &[u8], body: &[u8], at: Target) -> bool {
        let len = head.len() + body.len();
        debug_assert!(len > 0, "some NICs take an empty piece for one of 2 GiB");
        if !self.has_room(nic) {
            return false;
        }
        if len <= nic.inline {
            let request = self.next(nic, verb, at);
            request.inline[..head.len()].copy_from_slice(head);
            request.inline[head.len()..len].copy_from_slice(body);
            request.piece.length = len as u32;
            request.wr.send_flags |= IBV_SEND_INLINE;
            return true;
        }
        let Some(slot) = nic.staging.take(len) else { return false };
        let (to, piece) = (nic.staging.at(&slot), nic.staging.piece(&slot, len));
        // SAFETY: the slot is long enough, and is ours until the request is complete.
        unsafe {
            to.copy_from_nonoverlapping(head.as_ptr(), head.len());
            to.add(head.len()).copy_from_nonoverlapping(body.as_ptr(), body.len());
            self.add(nic, verb, piece, at);
        }
        self.then(Then::Free(slot));
        true
    }

    /// Takes a request whose answer, which fits in one staging slot, is copied `into` place, unless there is no room.
    ///
    /// # Safety
    /// The `len` bytes at `into` stay valid until the request is complete.
    #[inline]
    pub unsafe fn add_fetch(&mut self, nic: &mut Nic, verb: Verb, into: *mut u8, len: usize, at: Target) -> bool {
        let Some(slot) = self.has_room(nic).then(|| nic.staging.take(len)).flatten() else { return false };
        let piece = nic.staging.piece(&slot, len);
        // SAFETY: the slot is ours until the request is complete.
        unsafe { self.add(nic, verb, piece, at) };
        self.then(Then::CopyOut { slot, into, len });
        true
    }

    #[inline]
    fn next(&mut self, nic: &mut Nic, verb: Verb, Target { address, rkey }: Target) -> &mut Request {
        if self.held == self.chain.len() {
            self.extend(nic);
        }
        self.taken += 1;
        nic.outstanding += 1;
        let request = &mut self.chain[self.held];
        self.held += 1;

        let wr = &mut request.wr;
        (wr.num_sge, wr.send_flags) = (1, 0);
        wr.opcode = match verb {
            Verb::Write | Verb::Probe => IBV_WR_RDMA_WRITE,
            Verb::Frame(_) | Verb::Ring(_) | Verb::Credit(_) => IBV_WR_RDMA_WRITE_WITH_IMM,
            Verb::Read => IBV_WR_RDMA_READ,
            Verb::Add(_) | Verb::FetchAdd(_) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Verb::CompareSwap { .. } => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        match verb {
            Verb::Add(compare_add) | Verb::FetchAdd(compare_add) | Verb::CompareSwap { expected: compare_add, .. } => {
                wr.wr.atomic.remote_addr = address;
                wr.wr.atomic.compare_add = compare_add;
                wr.wr.atomic.swap = if let Verb::CompareSwap { value, .. } = verb { value } else { 0 };
                wr.wr.atomic.rkey = rkey;
            }
            _ => {
                wr.wr.rdma.remote_addr = address;
                wr.wr.rdma.rkey = rkey;
            }
        }
        if let Verb::Frame(word) | Verb::Ring(word) | Verb::Credit(word) = verb {
            wr.__bindgen_anon_1.imm_data = word.to_be();
        }
        if self.unfenced.admit(verb, address, self.taken, self.retired) {
            wr.send_flags = IBV_SEND_FENCE;
            nic.counts.fenced += 1;
        }
        match verb {
            Verb::Probe => self.wanted = self.taken,
            Verb::Ring(_) => {
                wr.send_flags = IBV_SEND_SOLICITED;
                self.wanted = self.taken;
            }
            Verb::Read => self.read = self.taken,
            _ => {}
        }
        request
    }

    #[cold]
    fn extend(&mut self, nic: &mut Nic) {
        if self.held == MAX_CHAIN {
            self.push(nic);
        } else {
            self.chain.push(Request { wr: Default::default(), piece: Default::default(), inline: [0; MAX_INLINE] });
        }
    }

    /// Does something once the latest request, which is held or will be signalled, is complete.
    #[inline]
    pub fn then(&mut self, then: Then) {
        self.wanted = self.taken;
        self.then.push_back((self.taken, then));
    }

    /// Notes that the latest request is one that a flush must make visible.
    #[inline]
    pub fn note_change(&mut self) {
        self.changed = self.taken;
    }

    /// Whether a change has no read behind it.
    #[inline]
    pub fn needs_read(&self) -> bool {
        self.changed > self.read
    }

    /// Reports `serial` once the latest read is complete, or answers false if it already is.
    #[inline]
    pub fn report_after_read(&mut self, serial: u64) -> bool {
        let is_pending = self.read > self.retired;
        if is_pending {
            let place = self.then.partition_point(|(number, _)| *number <= self.read);
            self.then.insert(place, (self.read, Then::Report(serial)));
            self.wanted = self.wanted.max(self.read);
        }
        is_pending
    }

    /// Hands the chain to the NIC, with one doorbell.
    #[inline]
    pub fn push(&mut self, nic: &mut Nic) {
        let held = std::mem::take(&mut self.held);
        if held == 0 {
            return;
        }
        // Requests that no completion will ever retire fill at most a quarter of this queue and half the budget.
        let unsignalled = self.taken - self.last_signalled;
        let is_signalled = self.wanted > self.last_signalled
            || unsignalled >= (nic.send_depth / 4).into()
            || nic.outstanding > nic.budget / 2;
        let is_ring = self.chain[0].wr.send_flags & IBV_SEND_SOLICITED != 0;
        let first = self.chain.as_mut_ptr();
        // SAFETY: the first `held` requests are filled, and whoever added them vouched for their memory.
        let posted = unsafe {
            for index in 0..held {
                let request = first.add(index);
                if (*request).wr.send_flags & IBV_SEND_INLINE != 0 {
                    (*request).piece.addr = &raw const (*request).inline as u64;
                }
                (*request).wr.sg_list = &raw mut (*request).piece;
                (*request).wr.wr_id = u64::from(self.peer.0) << 16;
                (*request).wr.next = if index + 1 < held { &raw mut (*request.add(1)).wr } else { ptr::null_mut() };
            }
            if is_signalled {
                let last = &mut (*first.add(held - 1)).wr;
                last.send_flags |= IBV_SEND_SIGNALED;
                last.wr_id |= unsignalled;
                self.last_signalled = self.taken;
            }
            nic.post(&self.pair, &raw mut (*first).wr)
        };
        if let Err(error) = posted {
            self.fault.get_or_insert(error);
        }
        if is_ring {
            nic.counts.rings += 1;
        } else {
            nic.counts.work_requests += held as u64;
            nic.counts.doorbells += 1;
            nic.counts.signalled += u64::from(is_signalled);
        }
    }

    /// The peer of a completed request, and how many requests its completion stands for.
    #[inline]
    pub fn identify(id: u64) -> (Rank, u16) {
        (Rank((id >> 16) as u32), id as u16)
    }

    /// Takes the successful completion of `count` requests.
    #[inline]
    pub fn retire(&mut self, nic: &mut Nic, count: u16, events: &mut Events) {
        self.retired += u64::from(count);
        nic.outstanding -= u32::from(count);
        while let Some((_, then)) = self.then.pop_front_if(|(number, _)| *number <= self.retired) {
            match then {
                Then::Report(serial) => events.completed.push((self.peer, serial)),
                Then::Free(slot) => nic.staging.give(slot),
                Then::CopyOut { slot, into, len } => {
                    // SAFETY: the promise of `add_fetch`, and the NIC has filled the slot.
                    unsafe { into.copy_from_nonoverlapping(nic.staging.at(&slot), len) };
                    nic.staging.give(slot);
                }
                Then::Deregister(_) => {}
            }
        }
    }

    /// Destroys the queue pair, and then gives back what its requests held.
    pub fn close(self, nic: &mut Nic) {
        drop(self.pair);
        nic.outstanding -= (self.taken - self.retired) as u32;
        for (_, then) in self.then {
            if let Then::Free(slot) | Then::CopyOut { slot, .. } = then {
                nic.staging.give(slot);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_must_follow_an_unfinished_atomic_goes_without_a_fence() {
        let random = &mut fastrand::Rng::with_seed(1);
        let (mut unfenced, mut retired, mut fences) = (Unfenced::default(), 0, 0);
        // The atomics that a request could overtake: their numbers and words, and whether they fetch.
        let mut open = Vec::<(u64, u64, bool)>::new();
        for number in 1..20_000 {
            let swap = Verb::CompareSwap { expected: 0, value: 1 };
            let verb = [Verb::Frame(0), Verb::Write, Verb::Add(1), Verb::FetchAdd(1), swap][random.usize(..5)];
            let (address, fetches) =
                (8 * random.u64(..6), matches!(verb, Verb::FetchAdd(_) | Verb::CompareSwap { .. }));
            if unfenced.admit(verb, address, number, retired) {
                assert!(!open.is_empty(), "request {number} is fenced behind nothing");
                open.clear();
                fences += 1;
            }
            match verb {
                Verb::Write => {}
                Verb::Frame(_) => assert!(open.is_empty()),
                _ => {
                    assert!(open.iter().all(|other| other.1 != address || !(other.2 || fetches)));
                    open.push((number, address, fetches));
                }
            }
            if random.u8(..4) == 0 {
                retired = random.u64(retired..=number);
                open.retain(|other| other.0 > retired);
            }
        }
        assert!(fences > 0);
    }
}
