//! One connection: its set-up, and each operation as work requests.
//!
//! Set-up is the same on both sides, so it does not matter who starts. A [`Hello`] describes the sender's end, and says
//! whether that end listens and whether it still asks. Whoever gets one connects and, if asked, answers. An end sends
//! once it knows that the other listens, and asks again, ever more slowly, while it has something to send.
//!
//! The NIC carries out what it can. The rest travels as frames for the peer's CPU: messages, signals, everything on
//! memory that is not registered with the NIC, and on a device without atomics those and flushes. A frame follows all
//! that the NIC was given before it. The reverse does not hold, so after a frame that changes memory a flush is a frame
//! too, and a NIC atomic waits for the answer to one.

use super::{
    nic::Nic,
    objects::{Attempt, Memory},
    queue::{SendQueue, Target, Then, Verb},
    random,
    ring::{self, MAX_FRAME},
    transfer::Transfer,
    wire::{Card, End, Hello, MASK_24},
};
use crate::{
    Rank, Result,
    error::ensure,
    fabric::{
        Events, Local, Op, Posted, Regions, Remote, RemoteKey,
        software::{self, Software, Wire},
    },
};
use partita_ibverbs_sys::*;
use std::{ptr, time::Instant};

/// The kind of a frame that only wakes its receiver.
const RING: u8 = software::LAST_KIND + 1;

/// Marks immediate data that returns credit and belongs to no frame.
const CREDIT: u32 = 1 << 31;

/// The most reads and atomics under way on a connection.
const MAX_READS: u32 = 16;

/// 0.64 ms: how long a sender waits when the shared receive queue is empty. It tries for ever.
const RNR_TIMER: u8 = 12;
const RNR_FOR_EVER: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The other end is unknown.
    New,
    /// The queue pair is ready to receive, but making it ready to send has failed.
    HalfOpen,
    /// This end takes packets.
    Listening,
    /// Both ends do.
    Ready,
}

/// A wish to send on a connection that is not ready.
pub struct Asking {
    pub since: Instant,
    pub next: Instant,
    /// The requests so far.
    pub count: u32,
}

/// The sending half, apart so that [`Software`] can borrow it.
struct Outbound {
    queue: SendQueue,
    frames: ring::Sender,
    /// The start of the peer's connection memory.
    theirs: Target,
    /// A frame was refused for want of credit.
    is_starved: bool,
}

pub struct Link {
    peer: Rank,
    out: Outbound,
    transfer: Option<Transfer>,
    memory: Memory,
    inbound: ring::Receiver,
    software: Software,
    /// The peer's CPU has applied all changes that frames carry once it has answered this many requests. It is
    /// `u64::MAX` while no flush follows the latest.
    applied_at: u64,
    state: State,
    /// The number of the work request of the latest ring or probe.
    last_ring: u64,
    pub end: End,
    pub asking: Option<Asking>,
    /// Whether the link is on the backend's list of links to push, and on that of links to pump.
    pub is_held: bool,
    pub is_unfinished: bool,
}

impl Link {
    pub fn new(nic: &mut Nic, peer: Rank) -> Attempt<Self> {
        let size = nic.options.ring_size.0;
        let memory =
            nic.domain.allocate(size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)?;
        let pair = nic.connected_pair()?;
        let attributes = ibv_qp_attr { qp_access_flags: nic.remote_access(), ..nic.binding() };
        pair.enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, attributes)?;
        nic.counts.connections += 1;
        let end = End {
            ring: memory.at(0) as u64,
            rkey: memory.mr.rkey,
            ring_size: size as u32,
            qpn: pair.number,
            psn: random()? & MASK_24,
            mtu: nic.choice.mtu,
            reads_in: nic.limits.reads_in.min(MAX_READS),
        };
        let out = Outbound {
            queue: SendQueue::new(pair, peer),
            frames: ring::Sender::new(size),
            theirs: Target { address: 0, rkey: 0 },
            is_starved: false,
        };
        Ok(Self {
            peer,
            out,
            transfer: None,
            memory,
            inbound: ring::Receiver::new(size),
            software: Software::default(),
            applied_at: 0,
            state: State::New,
            last_ring: 0,
            end,
            asking: None,
            is_held: false,
            is_unfinished: false,
        })
    }

    /// Takes what the other end says of itself.
    pub fn meet(&mut self, nic: &Nic, card: &Card, theirs: &End, listens: bool) -> Attempt<()> {
        if matches!(self.state, State::New | State::HalfOpen) {
            let attributes = ibv_qp_attr {
                ah_attr: nic.path(card),
                path_mtu: self.end.mtu.min(theirs.mtu).ilog2() - 7,
                dest_qp_num: theirs.qpn,
                rq_psn: theirs.psn,
                max_dest_rd_atomic: self.end.reads_in as u8,
                min_rnr_timer: RNR_TIMER,
                sq_psn: self.end.psn,
                timeout: nic.options.ack_timeout as u8,
                retry_cnt: nic.options.retries as u8,
                rnr_retry: RNR_FOR_EVER,
                max_rd_atomic: nic.limits.reads_out.min(theirs.reads_in).min(MAX_READS) as u8,
                ..Default::default()
            };
            let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
            let receiving = path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
            let sending =
                IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
            if self.state == State::New {
                self.out.queue.pair.enter(IBV_QPS_RTR, receiving, attributes)?;
                self.state = State::HalfOpen;
            }
            self.out.queue.pair.enter(IBV_QPS_RTS, sending, attributes)?;
            self.out.frames = ring::Sender::new(theirs.ring_size as usize);
            self.out.theirs = Target { address: theirs.ring, rkey: theirs.rkey };
            self.state = State::Listening;
        }
        if listens {
            (self.state, self.asking) = (State::Ready, None);
        }
        Ok(())
    }

    /// What this end says of itself.
    pub fn flags(&self) -> u64 {
        match self.state {
            State::New | State::HalfOpen => Hello::ASKS,
            State::Listening => Hello::ASKS | Hello::LISTENS,
            State::Ready => Hello::LISTENS,
        }
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    #[inline]
    pub fn queue(&mut self) -> &mut SendQueue {
        &mut self.out.queue
    }

    /// Whether [`Link::pump`] or the set-up has something to do, now or later.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.transfer.is_some() || self.inbound.owes_credit() || self.awaits_peer()
    }

    /// Whether something here needs the peer to poll.
    #[inline]
    pub fn awaits_peer(&self) -> bool {
        self.asking.is_some() || self.out.is_starved || self.software.awaits_peer()
    }

    /// # Safety
    /// See [`Op`]. The link is ready.
    #[inline]
    pub unsafe fn post(&mut self, nic: &mut Nic, op: &Op<'_>, serial: u64) -> Posted {
        if self.transfer.is_some() || self.software.is_streaming() {
            return Posted::Retry;
        }
        let is_keyed = |remote: Remote| remote.network != RemoteKey::NONE;
        let is_applied = self.software.answered() >= self.applied_at;
        let queue = &mut self.out.queue;
        // SAFETY: the caller lends the operation's memory until it is reported, and the sink outlives every link.
        unsafe {
            match *op {
                Op::Send { head, body } => Software::send(&mut Frames(&mut self.out, nic), head, body),
                Op::Write { from, to } if is_keyed(to) => self.start(nic, true, from, to, serial),
                Op::Read { into, from } if is_keyed(from) => self.start(nic, false, into, from, serial),
                Op::Write { .. } | Op::Read { .. } | Op::Signal { .. } => self.post_as_frames(nic, op, serial),
                Op::Flush if !nic.atomics || !is_applied => self.post_as_frames(nic, op, serial),
                Op::Add { at, .. } | Op::FetchAdd { at, .. } | Op::CompareSwap { at, .. }
                    if !nic.atomics || !is_keyed(at) =>
                {
                    self.post_as_frames(nic, op, serial)
                }
                _ if !is_applied => self.await_frames(nic),
                Op::Add { at, value } if queue.has_room(nic) => {
                    let sink = nic.staging.sink();
                    queue.add(nic, Verb::Add(value), sink, target(at));
                    queue.note_change();
                    Posted::Done
                }
                Op::FetchAdd { at, value, result } => self.fetch(nic, Verb::FetchAdd(value), at, result, serial),
                Op::CompareSwap { at, expected, value, result } => {
                    self.fetch(nic, Verb::CompareSwap { expected, value }, at, result, serial)
                }
                Op::Flush if !queue.needs_read() || queue.has_room(nic) => {
                    if queue.needs_read() {
                        let sink = nic.staging.sink();
                        queue.add(nic, Verb::Read, sink, self.out.theirs);
                    }
                    if queue.report_after_read(serial) { Posted::Pending } else { Posted::Done }
                }
                _ => Posted::Retry,
            }
        }
    }

    /// Leaves an operation to the peer's CPU.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline(never)]
    unsafe fn post_as_frames(&mut self, nic: &mut Nic, op: &Op<'_>, serial: u64) -> Posted {
        // SAFETY: the caller's promise.
        let posted = unsafe { self.software.post(&mut Frames(&mut self.out, nic), op, serial) };
        match (posted, op) {
            (Posted::Retry, _) | (_, Op::Read { .. }) => {}
            (_, Op::Flush) => self.applied_at = self.software.asked(),
            _ => self.applied_at = u64::MAX,
        }
        posted
    }

    /// Holds a NIC atomic back until the peer's CPU has applied the frames before it. The atomic cannot be a frame
    /// itself, because CPU and NIC atomics on one word lose updates.
    #[cold]
    fn await_frames(&mut self, nic: &mut Nic) -> Posted {
        if self.applied_at == u64::MAX && self.software.flush_unreported(&mut Frames(&mut self.out, nic)) {
            self.applied_at = self.software.asked();
        }
        Posted::Retry
    }

    /// # Safety
    /// See [`Op`].
    #[inline]
    unsafe fn fetch(&mut self, nic: &mut Nic, verb: Verb, at: Remote, result: *mut u64, serial: u64) -> Posted {
        let queue = &mut self.out.queue;
        // SAFETY: the caller's promise.
        if !unsafe { queue.add_fetch(nic, verb, result.cast(), 8, target(at)) } {
            return Posted::Retry;
        }
        queue.note_change();
        queue.then(Then::Report(serial));
        Posted::Pending
    }

    /// # Safety
    /// See [`Op`].
    #[inline]
    unsafe fn start(&mut self, nic: &mut Nic, is_write: bool, local: Local, remote: Remote, serial: u64) -> Posted {
        let queue = &mut self.out.queue;
        if !queue.has_room(nic) {
            return Posted::Retry;
        }
        // SAFETY: the caller's promise.
        let mut transfer = unsafe { Transfer::new(nic, is_write, local, target(remote), serial) };
        match transfer.feed(nic, queue) {
            true if transfer.is_copied_write() => return Posted::Done,
            true => transfer.finish(queue),
            false if transfer.remaining() == local.len => return Posted::Retry,
            false => self.transfer = Some(transfer),
        }
        Posted::Pending
    }

    /// Goes on with what had no room before.
    pub fn pump(&mut self, nic: &mut Nic, regions: &Regions, events: &mut Events) -> Result<()> {
        if !self.is_ready() {
            return Ok(());
        }
        self.return_credit(nic);
        self.out.is_starved &= !self.out.frames.fits(MAX_FRAME);
        self.software.pump(&mut Frames(&mut self.out, nic), self.peer, regions, events)?;
        if let Some(mut transfer) = self.transfer.take() {
            let before = transfer.remaining();
            let is_whole = transfer.feed(nic, &mut self.out.queue);
            events.served |= transfer.remaining() < before;
            if is_whole { transfer.finish(&mut self.out.queue) } else { self.transfer = Some(transfer) }
        }
        Ok(())
    }

    /// Carries out the next frame, which came with `word`. It stays in place until [`Link::release`], and is returned if
    /// it is a message.
    #[inline]
    pub fn take_frame(&mut self, word: u32, regions: &Regions, events: &mut Events) -> Result<Option<*const [u8]>> {
        if word & CREDIT != 0 {
            return self.out.frames.regain(word & !CREDIT).map(|()| None);
        }
        let (kind, len) = ((word >> 16) as u8, word as u16 as usize);
        ensure!(
            len <= MAX_FRAME && matches!(self.state, State::Listening | State::Ready),
            Internal,
            "{} sent a frame that makes no sense",
            self.peer
        );
        // The answer to our last hello may have been lost.
        (self.state, self.asking) = (State::Ready, None);
        let bytes = ptr::slice_from_raw_parts(self.memory.at(self.inbound.take(len)), len);
        // SAFETY: the frame lies in the ring, its completion has come, and the sender has no credit to overwrite it.
        let is_message = kind != RING && self.software.apply(kind, unsafe { &*bytes }, self.peer, regions, events)?;
        Ok(is_message.then_some(bytes))
    }

    #[inline]
    pub fn release(&mut self, nic: &mut Nic) {
        self.inbound.release();
        self.return_credit(nic);
    }

    #[inline]
    fn return_credit(&mut self, nic: &mut Nic) {
        if self.inbound.owes_credit()
            && self.out.queue.add_copy(nic, Verb::Credit(CREDIT | self.inbound.credit()), &[0], &[], self.out.theirs)
        {
            self.inbound.mark_reported();
            nic.counts.credits += 1;
        }
    }

    /// Wakes the peer behind all that was posted, and says whether it did. A congested connection gets a probe instead,
    /// which needs no credit. Either fails on a dead peer, which is how an idle connection finds out, so neither is
    /// needed while the last is under way.
    pub fn wake_peer(&mut self, nic: &mut Nic) -> bool {
        let out = &mut self.out;
        out.queue.push(nic);
        if self.state != State::Ready || !out.queue.is_complete(self.last_ring) || !out.queue.has_room(nic) {
            return false;
        }
        let is_rung = out.frames.is_relaxed()
            && out.next_place(0).is_some_and(|at| out.write_frame(nic, Verb::Ring(word(RING, 0)), &[], &[], at));
        if !is_rung {
            let sink = nic.staging.sink();
            // SAFETY: the sink outlives every link.
            unsafe { out.queue.add(nic, Verb::Probe, sink, out.theirs) };
        }
        self.last_ring = out.queue.latest();
        out.queue.push(nic);
        is_rung
    }

    /// Ends the connection. The memory comes back, since a message in it may still be in use.
    pub fn close(self, nic: &mut Nic) -> Memory {
        self.out.queue.close(nic);
        self.memory
    }
}

#[inline]
fn target(remote: Remote) -> Target {
    Target { address: remote.address(), rkey: remote.network.0 as u32 }
}

/// The immediate data of a frame.
#[inline]
fn word(kind: u8, len: usize) -> u32 {
    u32::from(kind) << 16 | len as u32
}

impl Outbound {
    /// Where the next frame goes, if there is credit for it.
    #[inline]
    fn next_place(&self, len: usize) -> Option<Target> {
        let place = self.frames.next_place(len)?;
        Some(Target { address: self.theirs.address + place as u64, ..self.theirs })
    }

    /// Takes a frame for its place, unless the queue has no room.
    #[inline]
    fn write_frame(&mut self, nic: &mut Nic, verb: Verb, head: &[u8], body: &[u8], at: Target) -> bool {
        let len = head.len() + body.len();
        // After a write of no bytes, Soft-RoCE refuses to repeat a read whose answer was lost.
        let body = if len == 0 { &[0] } else { body };
        let is_taken = self.queue.add_copy(nic, verb, head, body, at);
        if is_taken {
            self.frames.place(len);
        }
        is_taken
    }
}

/// A connection as a pipe of frames. Each is a write into the peer's ring, with its kind and length as immediate data.
struct Frames<'a>(&'a mut Outbound, &'a mut Nic);

impl Wire for Frames<'_> {
    fn max_frame(&self) -> usize {
        MAX_FRAME
    }

    #[inline]
    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        let Self(out, nic) = self;
        let len = head.len() + body.len();
        assert!(len <= MAX_FRAME, "a message of {len} bytes is longer than the transport allows");
        let place = out.next_place(len);
        out.is_starved = place.is_none();
        let is_sent = place.is_some_and(|at| out.write_frame(nic, Verb::Frame(word(kind, len)), head, body, at));
        nic.counts.frames += u64::from(is_sent);
        is_sent
    }
}
