//! The connection to one peer: its state, and the work requests that each operation becomes.
//!
//! The NIC carries out what it can. The rest travels as frames for the peer's CPU: messages, `Op::Signal`, everything on
//! memory that the peer could not register, and on a device without atomics also atomics and flushes.
//!
//! A frame takes effect after all earlier writes and atomics of the NIC. But the NIC can overtake a frame, which waits for
//! the peer to poll. So after a frame that changes memory, a flush is sent as a frame too, and a NIC atomic waits for the
//! answer to such a flush.
//!
//! A frame's immediate data holds its kind in bits 16 to 23, and its length in the bits below.
//!
//! # Closing
//!
//! Either side may start to close a connection, or both at once.
//!
//! 1. A side that starts, or gets the peer's `CLOSE` frame, takes no more operations.
//! 2. When its own operations have ended, it sends `CLOSE`. It goes on answering the peer's.
//! 3. When it has the peer's `CLOSE` and its own has arrived, it destroys its queue pair.
//!
//! `CLOSE` takes effect after all that its sender has posted. A new connection needs both sides to have ended the old
//! one, so nothing on it can overtake anything on the old one.

use super::{
    failure::Attempt,
    ibv::Memory,
    nic::Nic,
    opcode::Opcode,
    rail::Stripes,
    ring::{self, MAX_FRAME},
    send_queue::{OnCompletion, SendQueue},
    transfer::Transfer,
    wire::{Hello, PortAddress, QueuePairInfo, RailInfo, RemoteAddress},
};
use crate::{
    Rank, Result,
    error::ensure,
    fabric::{
        Events, Op, Posted, Regions, Remote, RemoteKey,
        lent::{Lent, LentOp},
        software::{self, Software, Wire},
    },
};
use bytemuck::Zeroable;
use partita_ibverbs_sys::*;
use std::time::{Duration, Instant};

/// The kind of a frame that only wakes its receiver.
const WAKE_UP: u8 = software::LAST_KIND + 1;

/// The kind of the frame after which its sender starts no more operations.
const CLOSE: u8 = software::LAST_KIND + 2;

/// The immediate data of that frame.
pub const CLOSE_FRAME: u32 = (CLOSE as u32) << 16;

/// Marks immediate data that returns credit, and belongs to no frame.
const CREDIT: u32 = 1 << 31;

/// A progress thread that has been woken polls at least this often for a while, so more wake-ups would gain nothing.
const SOLICIT_INTERVAL: Duration = Duration::from_millis(1);

/// The time between two probes of a peer whose `CLOSE` has not come.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    /// The queue pair is in INIT: the peer's pair is not known yet.
    Init,
    /// The pair is in RTR, and the move to RTS has failed for the moment.
    ReadyToReceive,
    /// The pair is in RTS, but the peer's may not be able to receive yet.
    ReadyToSend,
    Established,
    /// It takes no more operations, and waits for those that it has taken.
    Draining,
    /// It has sent `CLOSE`.
    Closing,
}

/// The progress of a connection that is being closed.
struct Shutdown {
    since: Instant,
    /// The number of the work request of this side's `CLOSE`, once that is sent.
    request: u64,
    next_probe: Instant,
    /// The peer's `CLOSE` has been taken.
    peer_is_closing: bool,
    /// The peer has destroyed its queue pair, so no acknowledgement will come.
    peer_has_left: bool,
}

/// What the searches for idle connections have seen of one.
#[derive(Clone, Copy)]
pub struct Usage {
    pub since: Instant,
    pub last_active: Instant,
    activity: u64,
}

/// This rank's requests for a connection that is not established yet.
pub struct Requests {
    pub first: Instant,
    pub next: Instant,
    pub count: u32,
}

/// The sending half of a connection. It is a separate type so that [`Software`] can borrow it.
struct Outbound {
    queue: SendQueue,
    ring: ring::Sender,
    /// The start of the peer's ring buffer. Requests that need a remote address but carry no data use it too.
    peer_ring: RemoteAddress,
    /// The latest frame was refused for lack of credit.
    lacks_credit: bool,
}

pub struct Connection {
    peer: Rank,
    state: State,
    out: Outbound,
    /// A write or read that did not fit in the send queue. Nothing else is posted until it has.
    transfer: Option<Transfer>,
    /// The ring buffer for the peer's frames.
    memory: Memory,
    inbound: ring::Receiver,
    software: Software,
    /// The peer has applied every frame that changes memory once [`Software::answered`] reaches this number. It is `None`
    /// while no flush follows the latest such frame.
    applied_after: Option<u64>,
    /// The number of the work request of the latest wake-up or probe.
    last_wake_up: u64,
    /// No request wakes the peer before this time.
    next_solicit: Option<Instant>,
    shutdown: Option<Shutdown>,
    pub stripes: Option<Box<Stripes>>,
    /// Whether closing or the stripes have work. It spares every post a look at both.
    has_rare_work: bool,
    usage: Option<Usage>,
    pub generation: u32,
    pub info: QueuePairInfo,
    pub requests: Option<Requests>,
    pub is_on_push_list: bool,
    pub is_on_resume_list: bool,
}

impl Connection {
    pub fn new(nic: &mut Nic, peer: Rank, generation: u32) -> Attempt<Self> {
        let size = nic.options.ring_size.0;
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        let memory = nic.queues.domain.allocate(size, access)?;
        let pair = nic.reliable_pair()?;
        let info = nic.adapter.bind(&pair, nic.registry.remote_access, &memory, size)?;
        let stripes = nic.rail.as_ref().and_then(|rail| {
            let stripes = Stripes::new(rail, peer).map(Box::new);
            stripes.inspect_err(|failure| log::info!("transfers to {peer} are not striped: {}", failure.error)).ok()
        });
        nic.counts.connections += 1;
        let (queue, peer_ring) = (SendQueue::new(pair, peer), RemoteAddress { address: 0, rkey: 0 });
        Ok(Self {
            peer,
            state: State::Init,
            out: Outbound { queue, ring: ring::Sender::new(size), peer_ring, lacks_credit: false },
            transfer: None,
            memory,
            inbound: ring::Receiver::new(size),
            software: Software::default(),
            applied_after: Some(0),
            last_wake_up: 0,
            next_solicit: None,
            shutdown: None,
            stripes,
            has_rare_work: false,
            usage: None,
            generation,
            info,
            requests: None,
            is_on_push_list: false,
            is_on_resume_list: false,
        })
    }

    /// Connects the queue pair to the peer's, unless it is connected. `can_receive` tells the state of the peer's.
    pub fn connect(
        &mut self,
        nic: &Nic,
        (port, theirs, their_rail): (PortAddress, QueuePairInfo, RailInfo),
        can_receive: bool,
    ) -> Attempt<()> {
        if self.state == State::Init {
            nic.adapter.start_receiving(&self.out.queue.pair, &self.info, port, &theirs)?;
            self.state = State::ReadyToReceive;
        }
        if self.state == State::ReadyToReceive {
            nic.adapter.start_sending(&self.out.queue.pair, &self.info, &theirs)?;
            if let (Some(stripes), Some(rail)) = (&mut self.stripes, &nic.rail) {
                stripes.connect(rail, &their_rail);
            }
            self.out.ring = ring::Sender::new(theirs.ring_size as usize);
            self.out.peer_ring = RemoteAddress { address: theirs.ring, rkey: theirs.rkey };
            self.state = State::ReadyToSend;
        }
        if can_receive && self.state == State::ReadyToSend {
            self.establish();
        }
        Ok(())
    }

    /// The flags of a [`Hello`] from this side.
    pub fn hello_flags(&self) -> u32 {
        match self.state {
            State::Init | State::ReadyToReceive => Hello::WANTS_REPLY,
            State::ReadyToSend => Hello::WANTS_REPLY | Hello::CAN_RECEIVE,
            State::Established | State::Draining | State::Closing => Hello::CAN_RECEIVE,
        }
    }

    pub fn rail_info(&self) -> RailInfo {
        self.stripes.as_ref().map_or(RailInfo::zeroed(), |stripes| stripes.info)
    }

    /// Whether the peer has not said yet that it has room for this connection.
    pub fn is_unanswered(&self) -> bool {
        self.state == State::Init
    }

    /// Has requests sent until the connection is established, unless it has been.
    pub fn start_asking(&mut self) {
        if self.state < State::Established {
            self.requests.get_or_insert_with(|| Requests { first: Instant::now(), next: Instant::now(), count: 0 });
        }
    }

    #[cold]
    fn establish(&mut self) {
        (self.state, self.requests) = (State::Established, None);
        self.note_rare_work();
    }

    fn note_rare_work(&mut self) {
        self.has_rare_work = self.shutdown.is_some() || self.stripes.as_ref().is_some_and(|it| it.has_work());
    }

    /// Notes whether this rank has used the connection, or taken a frame from it, since the last call.
    pub fn observe(&mut self, now: Instant) -> Usage {
        let activity = self.out.queue.latest() + u64::from(self.inbound.taken());
        let usage = self.usage.get_or_insert(Usage { since: now, last_active: now, activity });
        if usage.activity != activity {
            (usage.activity, usage.last_active) = (activity, now);
        }
        *usage
    }

    #[inline]
    pub fn is_established(&self) -> bool {
        self.state == State::Established
    }

    #[inline]
    pub fn queue(&mut self) -> &mut SendQueue {
        &mut self.out.queue
    }

    /// Whether [`Connection::resume`] or the handshake has something to do, now or later.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.transfer.is_some() || self.inbound.owes_credit() || self.awaits_peer() || self.has_rare_work
    }

    /// Whether something here needs the peer to poll.
    #[inline]
    pub fn awaits_peer(&self) -> bool {
        self.requests.is_some() || self.out.lacks_credit || self.software.awaits_peer()
    }

    /// Adds the work requests for an operation to the chain of an established connection.
    #[inline]
    pub fn post(&mut self, nic: &mut Nic, lent: LentOp<'_>, sequence: u64) -> Posted {
        if self.transfer.is_some() || self.software.is_streaming() {
            return Posted::Retry;
        }
        let is_registered = |remote: Remote| remote.network != RemoteKey::NONE;
        if self.has_rare_work && self.stripes.as_ref().is_some_and(|stripes| stripes.is_pending()) {
            match *lent.op() {
                Op::Write { to: at, .. } | Op::Read { from: at, .. } if is_registered(at) => {}
                _ => return Posted::Retry,
            }
        }
        let is_applied = self.applied_after.is_some_and(|answers| self.software.answered() >= answers);
        match *lent.op() {
            Op::Send { head, body } => Software::send(&mut Frames(&mut self.out, nic), head, body),
            Op::Write { to: at, .. } | Op::Read { from: at, .. } if is_registered(at) => {
                self.start_transfer(nic, lent.buffer(), at, sequence)
            }
            // What the NIC cannot do.
            Op::Write { .. } | Op::Read { .. } | Op::Signal { .. } => self.post_as_frames(nic, lent, sequence),
            Op::Flush if !nic.atomics || !is_applied => self.post_as_frames(nic, lent, sequence),
            Op::Add { at, .. } | Op::FetchAdd { at, .. } | Op::CompareSwap { at, .. }
                if !nic.atomics || !is_registered(at) =>
            {
                self.post_as_frames(nic, lent, sequence)
            }
            // The NIC's atomics and its flush.
            _ if !is_applied => self.await_frames(nic),
            Op::Add { at, value } => match self.out.queue.add_unread(nic, Opcode::Add(value), at.into()) {
                true => Posted::Done,
                false => Posted::Retry,
            },
            Op::FetchAdd { at, value, .. } => self.fetch(nic, Opcode::FetchAdd(value), at, lent.buffer(), sequence),
            Op::CompareSwap { at, expected, value, .. } => {
                self.fetch(nic, Opcode::CompareSwap { expected, value }, at, lent.buffer(), sequence)
            }
            Op::Flush => self.out.queue.flush(nic, self.out.peer_ring, sequence),
        }
    }

    #[inline]
    fn start_transfer(&mut self, nic: &mut Nic, buffer: Lent, remote: Remote, sequence: u64) -> Posted {
        if !self.out.queue.has_room(nic) {
            return Posted::Retry;
        }
        if buffer.len() >= nic.stripe_from && self.stripe(nic, buffer, remote, sequence).is_some() {
            return Posted::Pending;
        }
        let queue = &mut self.out.queue;
        let mut transfer = Transfer::new(nic, buffer, remote.into(), sequence);
        match transfer.add_requests(nic, queue) {
            true if transfer.is_copied_write() => return Posted::Done,
            true => transfer.finish(queue),
            false if transfer.remaining() == buffer.len() => return Posted::Retry,
            false => self.transfer = Some(transfer),
        }
        Posted::Pending
    }

    /// Posts the two halves of a transfer on the two NICs, if both know its memory and can take it. The queue has room.
    #[inline(never)]
    fn stripe(&mut self, nic: &mut Nic, buffer: Lent, remote: Remote, sequence: u64) -> Option<()> {
        let (key, (first, second)) = (buffer.local().key, buffer.split((buffer.len() / 2).next_multiple_of(4096)));
        let (stripes, rail) = (self.stripes.as_mut()?, nic.rail.as_ref()?);
        let at = RemoteAddress { address: remote.at(first.len()).address(), rkey: (remote.network.0 >> 32) as u32 };
        let is_possible = at.rkey != 0 && first.len() <= nic.max_request && stripes.takes(rail, second.len());
        let lkey = is_possible.then(|| nic.registry.key_on_rail(key))??;
        let queue = &mut self.out.queue;
        let opcode = if buffer.is_writable() { Opcode::Read } else { Opcode::Write };
        queue.add_registered(nic, opcode, first, key.0 as u32, remote.into());
        let twin = queue.await_latest();
        if let Err(error) = stripes.post(nic.rail.as_mut()?, (second, lkey), at, sequence, twin) {
            queue.fault.get_or_insert(error);
        }
        nic.counts.striped += 1;
        self.has_rare_work = true;
        Some(())
    }

    /// Makes the frame that was just added wake the peer, unless one did a moment ago.
    pub fn expedite(&mut self, nic: &Nic) {
        if nic.options.wake_target {
            let now = Instant::now();
            if self.next_solicit.is_none_or(|next| now >= next) && self.out.queue.solicit_latest() {
                self.next_solicit = Some(now + SOLICIT_INTERVAL);
            }
        }
    }

    #[inline]
    fn fetch(&mut self, nic: &mut Nic, opcode: Opcode, at: Remote, result: Lent, sequence: u64) -> Posted {
        if !self.out.queue.add_fetch(nic, opcode, result, at.into()) {
            return Posted::Retry;
        }
        self.out.queue.on_completion(OnCompletion::Report(sequence));
        Posted::Pending
    }

    /// Leaves an operation to the peer's CPU.
    #[inline(never)]
    fn post_as_frames(&mut self, nic: &mut Nic, lent: LentOp<'_>, sequence: u64) -> Posted {
        let posted = lent.post_as_frames(&mut self.software, &mut Frames(&mut self.out, nic), sequence);
        match (posted, lent.op()) {
            (Posted::Retry, _) | (_, Op::Read { .. }) => {}
            (_, Op::Flush) => self.applied_after = Some(self.software.asked()),
            _ => self.applied_after = None,
        }
        if posted != Posted::Retry {
            self.expedite(nic);
        }
        posted
    }

    /// Holds a NIC atomic back until the peer's CPU has applied the frames before it. The atomic cannot be a frame
    /// itself, because CPU and NIC atomics on one word lose updates.
    #[cold]
    fn await_frames(&mut self, nic: &mut Nic) -> Posted {
        if self.applied_after.is_none() && self.software.flush_unreported(&mut Frames(&mut self.out, nic)) {
            self.applied_after = Some(self.software.asked());
            self.expedite(nic);
        }
        Posted::Retry
    }

    /// Continues what has waited for room in the send queue or for credit.
    pub fn resume(&mut self, nic: &mut Nic, regions: &Regions, events: &mut Events) -> Result<()> {
        if self.state < State::Established {
            return Ok(());
        }
        self.return_credit(nic);
        self.out.lacks_credit &= self.out.ring.next_offset(MAX_FRAME).is_none();
        self.software.pump(&mut Frames(&mut self.out, nic), self.peer, regions, events)?;
        if let Some(mut transfer) = self.transfer.take() {
            let before = transfer.remaining();
            let is_whole = transfer.add_requests(nic, &mut self.out.queue);
            events.served |= transfer.remaining() < before;
            if is_whole { transfer.finish(&mut self.out.queue) } else { self.transfer = Some(transfer) }
        }
        if self.has_rare_work {
            if let (Some(stripes), Some(rail)) = (&mut self.stripes, &mut nic.rail) {
                stripes.resume(rail, |request| self.out.queue.is_complete(request), events)?;
            }
            self.continue_closing(nic);
            self.note_rare_work();
        }
        Ok(())
    }

    /// Starts to close an established connection at the next [`Connection::resume`], unless that has begun.
    pub fn start_closing(&mut self) {
        let now = Instant::now();
        let start = Shutdown { since: now, request: 0, next_probe: now, peer_is_closing: false, peer_has_left: false };
        self.shutdown.get_or_insert(start);
        self.has_rare_work = true;
    }

    pub fn closing_since(&self) -> Option<Instant> {
        self.shutdown.as_ref().map(|shutdown| shutdown.since)
    }

    #[cold]
    fn continue_closing(&mut self, nic: &mut Nic) {
        let (Some(shutdown), out) = (&mut self.shutdown, &mut self.out) else { return };
        self.state = self.state.max(State::Draining);
        let is_drained = self.transfer.is_none()
            && !self.software.awaits_peer()
            && !out.queue.has_actions()
            && self.stripes.as_ref().is_none_or(|stripes| !stripes.is_pending());
        if self.state == State::Draining && is_drained && Frames(out, nic).send(CLOSE, &[], &[]) {
            out.queue.solicit_latest();
            (shutdown.request, shutdown.next_probe) = (out.queue.await_latest(), Instant::now() + PROBE_INTERVAL);
            // No later request may be the one that is signalled, since the peer may never acknowledge that.
            out.queue.post_chain(nic);
            self.state = State::Closing;
        }
        // The engine may not be watching this peer, so a probe finds out whether it has died.
        if self.state == State::Closing
            && Instant::now() >= shutdown.next_probe
            && out.queue.is_complete(self.last_wake_up)
            && out.queue.add_unread(nic, Opcode::Probe, out.peer_ring)
        {
            (self.last_wake_up, shutdown.next_probe) = (out.queue.latest(), Instant::now() + PROBE_INTERVAL);
        }
    }

    /// Whether this side has sent `CLOSE`, and so has no operation left.
    pub fn is_closing(&self) -> bool {
        self.state == State::Closing
    }

    pub fn peer_is_closing(&self) -> bool {
        self.shutdown.as_ref().is_some_and(|shutdown| shutdown.peer_is_closing)
    }

    pub fn peer_has_left(&self) -> bool {
        self.shutdown.as_ref().is_some_and(|shutdown| shutdown.peer_has_left)
    }

    /// Notes that the peer has destroyed its queue pair, which it does only after both sides have sent `CLOSE`.
    pub fn note_peer_has_left(&mut self) {
        self.shutdown.iter_mut().for_each(|shutdown| shutdown.peer_has_left = true);
    }

    /// Whether the queue pair may be destroyed.
    #[inline]
    pub fn is_closed(&self) -> bool {
        let is_over =
            |it: &Shutdown| it.peer_is_closing && (it.peer_has_left || self.out.queue.is_complete(it.request));
        self.is_closing() && self.shutdown.as_ref().is_some_and(is_over)
    }

    /// Applies the next frame, which came with this immediate data, or returns it if it is a message. It stays in the ring
    /// buffer until [`Connection::release_frames`].
    #[inline]
    pub fn take_frame(&mut self, immediate: u32, regions: &Regions, events: &mut Events) -> Result<Option<&[u8]>> {
        if immediate & CREDIT != 0 {
            return self.out.ring.add_credit(immediate & !CREDIT).map(|()| None);
        }
        let (kind, len) = ((immediate >> 16) as u8, immediate as u16 as usize);
        let is_valid = len <= MAX_FRAME && self.state >= State::ReadyToSend;
        ensure!(is_valid, Internal, "{} sent a frame that is too long, or before it was connected", self.peer);
        // The frame shows that the peer is connected, even if its last `Hello` was lost.
        if self.state == State::ReadyToSend {
            self.establish();
        }
        let offset = self.inbound.take(len);
        if matches!(kind, WAKE_UP | CLOSE) {
            if kind == CLOSE {
                self.start_closing();
                self.shutdown.iter_mut().for_each(|shutdown| shutdown.peer_is_closing = true);
                events.served = true;
            }
            return Ok(None);
        }
        let bytes = self.memory.bytes(offset..offset + len);
        let is_message = self.software.apply(kind, bytes, self.peer, regions, events)?;
        Ok(is_message.then_some(bytes))
    }

    #[inline]
    pub fn release_frames(&mut self, nic: &mut Nic) {
        self.inbound.release();
        self.return_credit(nic);
    }

    #[inline]
    fn return_credit(&mut self, nic: &mut Nic) {
        let Outbound { queue, peer_ring, .. } = &mut self.out;
        if self.inbound.owes_credit()
            && queue.add_copy(nic, Opcode::Credit(CREDIT | self.inbound.credit()), &[0], &[], *peer_ring)
        {
            self.inbound.mark_reported();
            nic.counts.credits += 1;
        }
    }

    /// Wakes the peer with a solicited frame behind all that was posted, and returns whether it did.
    ///
    /// If credit is scarce, it posts a plain write as a probe instead. Either request fails if the peer is dead, which is
    /// how an idle connection finds that out. So neither is posted while the previous one is outstanding.
    pub fn wake_peer(&mut self, nic: &mut Nic) -> bool {
        let out = &mut self.out;
        out.queue.post_chain(nic);
        if self.state != State::Established || !out.queue.is_complete(self.last_wake_up) || !out.queue.has_room(nic) {
            return false;
        }
        let is_woken = out.ring.has_spare_credit()
            && out.ring.next_offset(0).is_some_and(|at| out.write_frame(nic, Opcode::WakeUp, WAKE_UP, &[], &[], at));
        if !is_woken {
            out.queue.add_unread(nic, Opcode::Probe, out.peer_ring);
        }
        self.last_wake_up = out.queue.latest();
        out.queue.post_chain(nic);
        is_woken
    }

    /// Ends the connection. It returns the ring buffer, since the engine may still be reading a message in it.
    pub fn close(self, nic: &mut Nic) -> Memory {
        self.out.queue.close(nic);
        if let (Some(stripes), Some(rail)) = (self.stripes, &mut nic.rail) {
            stripes.close(rail);
        }
        self.memory
    }
}

impl Outbound {
    /// Adds the write of a frame to its `offset` in the peer's ring buffer, unless the send queue has no room.
    #[inline(always)]
    fn write_frame(
        &mut self,
        nic: &mut Nic,
        opcode: fn(u32) -> Opcode,
        kind: u8,
        head: &[u8],
        body: &[u8],
        offset: usize,
    ) -> bool {
        let len = head.len() + body.len();
        // An empty frame is written as one byte: after an empty write, Soft-RoCE refuses to repeat a read whose answer
        // was lost.
        let body = if len == 0 { &[0] } else { body };
        let at = RemoteAddress { address: self.peer_ring.address + offset as u64, ..self.peer_ring };
        let is_added = self.queue.add_copy(nic, opcode(u32::from(kind) << 16 | len as u32), head, body, at);
        if is_added {
            self.ring.take(len);
        }
        is_added
    }
}

/// A connection as a pipe of frames.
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
        let offset = out.ring.next_offset(len);
        out.lacks_credit = offset.is_none();
        let is_sent = offset.is_some_and(|offset| out.write_frame(nic, Opcode::Frame, kind, head, body, offset));
        nic.counts.frames += u64::from(is_sent);
        is_sent
    }
}
