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

use super::{
    failure::{Attempt, random},
    ibv::Memory,
    nic::Nic,
    opcode::Opcode,
    ring::{self, MAX_FRAME},
    send_queue::{OnCompletion, RemoteAddress, SendQueue},
    transfer::Transfer,
    wire::{Address, Hello, MASK_24, QueuePairInfo},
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
use partita_ibverbs_sys::*;
use std::time::Instant;

/// The kind of a frame that only wakes its receiver.
const WAKE_UP: u8 = software::LAST_KIND + 1;

/// Marks immediate data that returns credit, and belongs to no frame.
const CREDIT: u32 = 1 << 31;

/// The most outstanding reads and atomics on a connection.
const MAX_READS: u32 = 16;

/// A sender that finds the shared receive queue empty tries again after 0.64 ms, without limit.
const RNR_TIMER: u8 = 12;
const RNR_RETRY: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The queue pair is in INIT: the peer's pair is not known yet.
    Init,
    /// The pair is in RTR, and the move to RTS has failed for the moment.
    ReadyToReceive,
    /// The pair is in RTS, but the peer's may not be able to receive yet.
    ReadyToSend,
    Established,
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
    pub info: QueuePairInfo,
    pub requests: Option<Requests>,
    pub is_on_push_list: bool,
    pub is_on_resume_list: bool,
}

impl Connection {
    pub fn new(nic: &mut Nic, peer: Rank) -> Attempt<Self> {
        let size = nic.options.ring_size.0;
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        let memory = nic.queues.domain.allocate(size, access)?;
        let pair = nic.reliable_pair()?;
        let attributes = ibv_qp_attr { qp_access_flags: nic.registry.remote_access, ..nic.binding() };
        pair.modify(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, attributes)?;
        nic.counts.connections += 1;
        let info = QueuePairInfo {
            ring: memory.sge(0..size).addr,
            rkey: memory.mr.rkey,
            ring_size: size as u32,
            qpn: pair.number,
            psn: random()? & MASK_24,
            mtu: nic.choice.mtu,
            reads_in: nic.limits.reads_in.min(MAX_READS),
        };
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
            info,
            requests: None,
            is_on_push_list: false,
            is_on_resume_list: false,
        })
    }

    /// Connects the queue pair to the peer's, unless it is connected. `can_receive` tells the state of the peer's.
    pub fn connect(&mut self, nic: &Nic, address: &Address, theirs: QueuePairInfo, can_receive: bool) -> Attempt<()> {
        let attributes = ibv_qp_attr {
            ah_attr: nic.path(address),
            path_mtu: self.info.mtu.min(theirs.mtu).ilog2() - 7,
            dest_qp_num: theirs.qpn,
            rq_psn: theirs.psn,
            max_dest_rd_atomic: self.info.reads_in as u8,
            min_rnr_timer: RNR_TIMER,
            sq_psn: self.info.psn,
            timeout: nic.options.ack_timeout as u8,
            retry_cnt: nic.options.retries as u8,
            rnr_retry: RNR_RETRY,
            max_rd_atomic: nic.limits.reads_out.min(theirs.reads_in).min(MAX_READS) as u8,
            ..Default::default()
        };
        if self.state == State::Init {
            let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
            let mask = path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
            self.out.queue.pair.modify(IBV_QPS_RTR, mask, attributes)?;
            self.state = State::ReadyToReceive;
        }
        if self.state == State::ReadyToReceive {
            let mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
            self.out.queue.pair.modify(IBV_QPS_RTS, mask, attributes)?;
            self.out.ring = ring::Sender::new(theirs.ring_size as usize);
            self.out.peer_ring = RemoteAddress { address: theirs.ring, rkey: theirs.rkey };
            self.state = State::ReadyToSend;
        }
        if can_receive {
            (self.state, self.requests) = (State::Established, None);
        }
        Ok(())
    }

    /// The flags of a [`Hello`] from this side.
    pub fn hello_flags(&self) -> u64 {
        match self.state {
            State::Init | State::ReadyToReceive => Hello::WANTS_REPLY,
            State::ReadyToSend => Hello::WANTS_REPLY | Hello::CAN_RECEIVE,
            State::Established => Hello::CAN_RECEIVE,
        }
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
        self.transfer.is_some() || self.inbound.owes_credit() || self.awaits_peer()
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
        let queue = &mut self.out.queue;
        if !queue.has_room(nic) {
            return Posted::Retry;
        }
        let mut transfer = Transfer::new(nic, buffer, remote.into(), sequence);
        match transfer.add_requests(nic, queue) {
            true if transfer.is_copied_write() => return Posted::Done,
            true => transfer.finish(queue),
            false if transfer.remaining() == buffer.len() => return Posted::Retry,
            false => self.transfer = Some(transfer),
        }
        Posted::Pending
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
        posted
    }

    /// Holds a NIC atomic back until the peer's CPU has applied the frames before it. The atomic cannot be a frame
    /// itself, because CPU and NIC atomics on one word lose updates.
    #[cold]
    fn await_frames(&mut self, nic: &mut Nic) -> Posted {
        if self.applied_after.is_none() && self.software.flush_unreported(&mut Frames(&mut self.out, nic)) {
            self.applied_after = Some(self.software.asked());
        }
        Posted::Retry
    }

    /// Continues what has waited for room in the send queue or for credit.
    pub fn resume(&mut self, nic: &mut Nic, regions: &Regions, events: &mut Events) -> Result<()> {
        if !self.is_established() {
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
        Ok(())
    }

    /// Applies the next frame, which came with this immediate data, or returns it if it is a message. It stays in the ring
    /// buffer until [`Connection::release_frames`].
    #[inline]
    pub fn take_frame(&mut self, immediate: u32, regions: &Regions, events: &mut Events) -> Result<Option<&[u8]>> {
        if immediate & CREDIT != 0 {
            return self.out.ring.add_credit(immediate & !CREDIT).map(|()| None);
        }
        let (kind, len) = ((immediate >> 16) as u8, immediate as u16 as usize);
        let is_valid = len <= MAX_FRAME && matches!(self.state, State::ReadyToSend | State::Established);
        ensure!(is_valid, Internal, "{} sent a frame that is too long, or before it was connected", self.peer);
        // The frame shows that the peer is connected, even if its last `Hello` was lost.
        (self.state, self.requests) = (State::Established, None);
        let offset = self.inbound.take(len);
        let bytes = self.memory.bytes(offset..offset + len);
        let is_message = kind != WAKE_UP && self.software.apply(kind, bytes, self.peer, regions, events)?;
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
