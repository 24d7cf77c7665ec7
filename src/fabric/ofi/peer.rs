//! The operations between this rank and one peer: how they become frames and payloads, and how frames are applied.

use super::{
    inbox::Inbox,
    native::{NativeOps, Path},
    network::Network,
    outbox::{Frames, Outbox},
    packet::Packet,
    transfer::{Payload, Piece, Purpose},
    wire::{Announcement, LONG_READ, LONG_WRITE},
};
use crate::{
    Rank, Result,
    error::ensure,
    fabric::{
        Events, Op, Posted, Regions, Remote, RemoteKey,
        lent::{Lent, LentOp, LentRegions},
        software::Software,
        split,
    },
};

/// The longest payload. It bounds what a provider registers for one transfer.
const MAX_PAYLOAD: usize = 64 << 20;

/// This many bytes of a long write travel in its announcement. TCP moves a little under 64 KiB at a time, so a length that
/// is a power of two would otherwise end in a nearly empty segment, which costs as much as the announcement.
const INLINE_BYTES: usize = 4096;

/// The most written payloads that one packet announces.
const MAX_ANNOUNCED: usize = 16;

/// The most outstanding long reads from one peer.
const MAX_READS: u32 = 16;

/// The part of a long write or read that has not been announced.
#[derive(Clone, Copy)]
struct LongOp {
    /// The destination of a read is writable, and the source of a write is not.
    local: Lent,
    remote: Remote,
    sequence: u64,
    /// The operation's previous payload is still in flight.
    is_waiting: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// The payload of a peer's write is arriving, and the frames behind its announcement wait.
    ReceivingPayload,
    Lost,
}

/// Why applying a packet's frames stopped.
pub enum Stop {
    /// At a message for the engine.
    Message(*const [u8]),
    /// At the packet's end.
    End,
    /// A payload has to arrive first.
    Payload,
    /// The provider has no room for a payload's receive, so the frame must be applied again.
    Full,
}

#[derive(Default)]
pub struct Peer {
    state: State,
    pub outbox: Outbox,
    pub inbox: Inbox,
    software: Software,
    /// It is there from the first post on, if the backend has a plan.
    native: Option<Box<NativeOps>>,
    /// A long operation that takes several payloads. Nothing else is posted until all have been announced.
    long_op: Option<LongOp>,
    /// Counts the payloads that this rank has announced, wrapping.
    payloads: u32,
    /// The outstanding long reads.
    reads: u32,
    /// The region that the peer's payloads for [`Remote::PLACED`] reach.
    placed: Option<RemoteKey>,
    pub is_on_push_list: bool,
}

impl Peer {
    pub fn new(rank: Rank) -> Self {
        Self { outbox: Outbox::new(rank), ..Self::default() }
    }

    #[inline(always)]
    pub fn is_lost(&self) -> bool {
        self.state == State::Lost
    }

    /// Drops all that is held for the peer.
    pub fn lose(&mut self) {
        let (outbox, is_on_push_list) = (self.outbox.emptied(), self.is_on_push_list);
        *self = Self { state: State::Lost, outbox, is_on_push_list, ..Self::default() };
    }

    pub fn place(&mut self, region: &Remote) {
        self.placed = Some(region.network);
        self.software.place(region.software);
    }

    /// Whether something here waits to be handed to the provider.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.has_frames() || self.native.as_ref().is_some_and(|native| native.has_output())
    }

    #[inline]
    fn has_frames(&self) -> bool {
        self.outbox.has_output() || self.software.has_output() || self.long_op.is_some()
    }

    /// Whether something here needs the peer to poll.
    pub fn is_awaited(&self) -> bool {
        let is_in_flight = self.outbox.sending + self.reads > 0 || self.state == State::ReceivingPayload;
        let is_native = self.native.as_ref().is_some_and(|native| native.awaits_peer());
        is_in_flight || is_native || self.has_frames() || self.software.awaits_peer()
    }

    /// Posts an operation. Writes and reads of at least `zero_copy_from` bytes become payloads.
    #[inline]
    pub fn post(
        &mut self,
        network: &mut Network,
        op: LentOp<'_>,
        sequence: u64,
        zero_copy_from: usize,
    ) -> Result<Posted> {
        if self.long_op.is_some() {
            return Ok(Posted::Retry);
        }
        if let Op::Write { from: local, to: remote } | Op::Read { into: local, from: remote } = *op.op()
            && local.len >= zero_copy_from
            && remote.network != RemoteKey::NONE
            && self.outbox.rank != network.identity.rank
        {
            let op = LongOp { local: op.buffer(), remote, sequence, is_waiting: false };
            let is_taken = !self.software.is_streaming() && self.announce(network, op)?;
            return Ok(if is_taken { Posted::Pending } else { Posted::Retry });
        }
        Ok(op.post_as_frames(&mut self.software, &mut Frames(&mut self.outbox, network), sequence))
    }

    /// The native operations of a backend with a plan, and what they use.
    fn native<'a>(&'a mut self, network: &'a mut Network) -> (&'a mut NativeOps, Path<'a>) {
        let native = self.native.get_or_insert_with(|| Box::new(NativeOps::new(network.rma().plan)));
        (native, Path { outbox: &mut self.outbox, software: &mut self.software, network })
    }

    /// Posts an operation of a backend with a plan.
    #[inline(never)]
    pub fn post_native(&mut self, network: &mut Network, op: LentOp<'_>, sequence: u64) -> Result<Posted> {
        let (native, path) = self.native(network);
        native.post(path, op, sequence)
    }

    #[inline(never)]
    fn resume_native(&mut self, network: &mut Network, regions: &Regions, events: &mut Events) -> Result<()> {
        if self.is_lost() {
            return Ok(());
        }
        let (native, path) = self.native(network);
        native.resume(path, regions, events)
    }

    /// Handles the completion of a piece.
    pub fn complete_piece(&mut self, piece: &mut Piece, completed: &mut Vec<(Rank, u64)>) {
        // A lost peer has no native operations, and its destinations are no longer lent.
        let Some(native) = &mut self.native else { return };
        if let (Some(slot), Some(destination)) = (&mut piece.slot, piece.bytes) {
            destination.fill(&slot.bytes()[..destination.len()]);
        }
        native.complete(piece.peer, piece.number, completed);
    }

    /// Announces the next payload of a long operation and keeps the rest. Returns false if there is no room.
    #[inline(never)]
    fn announce(&mut self, network: &mut Network, op: LongOp) -> Result<bool> {
        let (outbox, is_read) = (&mut self.outbox, op.local.is_writable());
        if outbox.announced.len() == MAX_ANNOUNCED {
            outbox.flush(network)?;
        }
        let is_full = if is_read { self.reads == MAX_READS } else { outbox.announced.len() == MAX_ANNOUNCED };
        let (inline, rest) = op.local.split(if is_read || op.local.len() <= INLINE_BYTES { 0 } else { INLINE_BYTES });
        if is_full || !outbox.make_room(network, size_of::<Announcement>() + inline.len())? {
            return Ok(false);
        }
        let (bytes, rest) = rest.split(MAX_PAYLOAD.min(network.endpoint.max_transfer));
        let (peer, at, sequence) = (outbox.rank, op.remote.at(inline.len()), (rest.len() == 0).then_some(op.sequence));
        let tag = network.tags.payload(if is_read { peer } else { network.identity.rank }, is_read, self.payloads);
        if is_read {
            if !network.post_payload(None, Payload { peer, bytes, tag, purpose: Purpose::Read(sequence) })? {
                return Ok(false);
            }
            self.reads += 1;
        } else {
            outbox.announced.push(Payload { peer, bytes, tag, purpose: Purpose::Write(sequence) });
        }
        let frame = Announcement { key: at.network, offset: at.offset, len: bytes.len() as u64, tag };
        outbox.append(
            network,
            if is_read { LONG_READ } else { LONG_WRITE },
            bytemuck::bytes_of(&frame),
            inline.bytes(),
        );
        self.payloads = self.payloads.wrapping_add(1);
        self.long_op =
            (rest.len() > 0).then(|| LongOp { local: rest, remote: at.at(bytes.len()), is_waiting: true, ..op });
        Ok(true)
    }

    /// Handles the completion of a packet's send.
    #[inline(always)]
    pub fn complete_send(&mut self) {
        self.outbox.sending -= u32::from(!self.is_lost());
    }

    /// Handles the completion of a payload's send or receive.
    #[inline(never)]
    pub fn complete_payload(&mut self, payload: &Payload, completed: &mut Vec<(Rank, u64)>) {
        if self.is_lost() {
            return;
        }
        match payload.purpose {
            Purpose::Write(_) | Purpose::PeerRead(_) => self.outbox.sending -= 1,
            Purpose::Read(_) => self.reads -= 1,
            Purpose::PeerWrite(_) => {
                self.state = State::Open;
                self.outbox.consumed = self.outbox.consumed.wrapping_add(1);
            }
        }
        match (payload.purpose, &mut self.long_op) {
            (Purpose::Write(Some(sequence)) | Purpose::Read(Some(sequence)), _) => {
                completed.push((payload.peer, sequence))
            }
            (Purpose::Write(None) | Purpose::Read(None), Some(op)) => op.is_waiting = false,
            _ => {}
        }
    }

    /// Moves replies and the rest of unfinished operations into the outbox.
    #[inline(always)]
    pub fn resume(&mut self, network: &mut Network, regions: &Regions, events: &mut Events) -> Result<()> {
        if network.rma.is_some() {
            return self.resume_native(network, regions, events);
        }
        if let Some(op @ LongOp { is_waiting: false, .. }) = self.long_op {
            self.announce(network, op)?;
        }
        if self.software.has_output() {
            let rank = self.outbox.rank;
            self.software.pump(&mut Frames(&mut self.outbox, network), rank, regions, events)?;
        }
        Ok(())
    }

    /// The next packet in the inbox, if it has arrived and need not wait for a payload.
    #[inline]
    pub fn next_packet(&mut self) -> Option<Packet> {
        if self.state == State::Open { self.inbox.take() } else { None }
    }

    /// Applies the frames of the next packet. `targets` holds the regions that payloads may reach.
    #[inline(always)]
    pub fn apply(
        &mut self,
        network: &mut Network,
        packet: &mut Packet,
        regions: &Regions,
        targets: &LentRegions,
        events: &mut Events,
    ) -> Result<Stop> {
        while packet.has_frames() {
            let (kind, frame) = packet.frame()?;
            let stop = if matches!(kind, LONG_WRITE | LONG_READ) {
                events.served = true;
                self.apply_announcement(network, kind, frame, targets)?
            } else {
                self.software.apply(kind, frame, self.outbox.rank, regions, events)?.then_some(Stop::Message(frame))
            };
            if !matches!(stop, Some(Stop::Full)) {
                packet.skip(frame.len());
            }
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
        self.inbox.advance();
        self.outbox.consumed = self.outbox.consumed.wrapping_add(1);
        Ok(Stop::End)
    }

    #[inline(never)]
    fn apply_announcement(
        &mut self,
        network: &mut Network,
        kind: u8,
        frame: &[u8],
        targets: &LentRegions,
    ) -> Result<Option<Stop>> {
        let (Announcement { key, offset, len, tag }, inline) = split(frame)?;
        let (peer, key) = (self.outbox.rank, key.or_placed(self.placed));
        let bytes = targets.resolve(key, offset, len)?;
        let is_valid =
            tag != network.tags.packet() && tag & !network.endpoint.tag_mask == 0 && bytes.len() <= MAX_PAYLOAD;
        ensure!(is_valid, Internal, "a payload has an impossible tag or length");
        if kind == LONG_READ {
            self.outbox.ready.push_back(Payload { peer, bytes, tag, purpose: Purpose::PeerRead(key) });
            return Ok(None);
        }
        targets.resolve(key, offset.wrapping_sub(inline.len() as u64), inline.len() as u64)?.fill(inline);
        if !network.post_payload(None, Payload { peer, bytes, tag, purpose: Purpose::PeerWrite(key) })? {
            return Ok(Some(Stop::Full));
        }
        self.state = State::ReceivingPayload;
        Ok(Some(Stop::Payload))
    }
}
