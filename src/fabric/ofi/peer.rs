//! The operations between this rank and one peer, in both directions.

use super::{
    format::{LONG_READ, LONG_WRITE, Long},
    link::{Link, Payload, Purpose},
    outbox::{MAX_ANNOUNCED, Outbox, Pipe, WINDOW},
    packet::Packet,
};
use crate::{
    Rank, Result,
    error::ensure,
    fabric::{Events, Local, Op, Posted, Regions, Remote, RemoteKey, software::Software, split},
};
use std::collections::VecDeque;

/// The longest payload. It bounds what a provider registers for one transfer.
const MAX_PAYLOAD: usize = 64 << 20;

/// The first bytes of a long write ride in its announcement. TCP moves a little under 64 KiB at a time, so a length that is
/// a power of two would otherwise end in a nearly empty segment, which costs as much as the announcement.
const RIDING: usize = 4096;

/// The long reads from one peer that may be under way.
const MAX_READS: u32 = 16;

/// What is left to announce of a long write or read.
#[derive(Clone, Copy)]
struct Rest {
    local: Local,
    remote: Remote,
    is_read: bool,
    serial: u64,
    /// The piece before is still under way.
    waits: bool,
}

// SAFETY: the bytes are lent by the poster until completion, whichever thread drives it.
unsafe impl Send for Rest {}

/// Why applying a packet's frames stopped.
pub enum Stop {
    /// At a message for the engine.
    Message(*const [u8]),
    /// At the packet's end.
    End,
    /// A payload has to land first.
    Landing,
    /// The provider has no room for a receive; try again.
    Full,
}

#[derive(Default)]
pub struct Peer {
    pub outbox: Outbox,
    software: Software,
    /// A long operation that takes several pieces. Nothing is posted around it.
    rest: Option<Rest>,
    /// Counts the payloads that we have announced, wrapping.
    payloads: u32,
    reads: u32,
    /// The sequence number of the packet that is applied now or next.
    expected: u32,
    /// Packets from `expected` on that have to wait. A gap is one that has been overtaken, or is being applied.
    backlog: VecDeque<Option<Packet>>,
    /// A payload of the peer's is on its way, and the frames behind it wait.
    landing: bool,
    /// The region that its payloads for [`Remote::PLACED`] reach.
    aim: Option<RemoteKey>,
    /// It is in the backend's list of peers with output.
    pub listed: bool,
    pub lost: bool,
}

impl Peer {
    pub fn new(rank: Rank) -> Self {
        Self { outbox: Outbox::new(rank), ..Self::default() }
    }

    pub fn place(&mut self, region: &Remote) {
        (self.aim, self.software.aim) = (Some(region.network), Some(region.software));
    }

    /// Whether something here waits to be handed to the provider.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.outbox.has_output() || self.software.has_output() || self.rest.is_some()
    }

    pub fn is_awaited(&self) -> bool {
        self.has_output() || self.software.awaits_peer() || self.outbox.sending + self.reads > 0 || self.landing
    }

    /// Posts an operation. Writes and reads of at least `long` bytes become payloads.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline]
    pub unsafe fn post(&mut self, link: &mut Link, op: &Op<'_>, serial: u64, long: usize) -> Result<Posted> {
        if self.rest.is_some() {
            return Ok(Posted::Retry);
        }
        if let Op::Write { from: local, to: remote } | Op::Read { into: local, from: remote } = *op
            && local.len >= long
            && remote.network != RemoteKey::NONE
            && self.outbox.rank != link.identity.rank
        {
            let rest = Rest { local, remote, is_read: matches!(op, Op::Read { .. }), serial, waits: false };
            let taken = !self.software.is_streaming() && self.announce(link, rest)?;
            return Ok(if taken { Posted::Pending } else { Posted::Retry });
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.software.post(&mut Pipe { link, outbox: &mut self.outbox }, op, serial) })
    }

    /// Announces the first piece of `rest` and keeps the others, or answers false.
    #[inline(never)]
    fn announce(&mut self, link: &mut Link, rest: Rest) -> Result<bool> {
        let outbox = &mut self.outbox;
        if outbox.announced.len() == MAX_ANNOUNCED {
            outbox.flush(link)?;
        }
        let full = if rest.is_read { self.reads == MAX_READS } else { outbox.announced.len() == MAX_ANNOUNCED };
        let riding = if rest.is_read || rest.local.len <= RIDING { 0 } else { RIDING };
        if full || !outbox.make_room(link, size_of::<Long>() + riding)? {
            return Ok(false);
        }
        // SAFETY: the poster lends the bytes until the write completes.
        let first = unsafe { std::slice::from_raw_parts(rest.local.ptr, riding) };
        let (local, remote) = (rest.local.part(riding, rest.local.len - riding), rest.remote.at(riding));
        let rest = Rest { local, remote, ..rest };
        let len = rest.local.len.min(MAX_PAYLOAD).min(link.endpoint.max_transfer);
        let left = rest.local.len - len;
        let sender = if rest.is_read { outbox.rank } else { link.identity.rank };
        let tag = link.tags.payload(sender, rest.is_read, self.payloads);
        let purpose = Purpose::Own((left == 0).then_some(rest.serial));
        let payload = Payload { bytes: rest.local.part(0, len), tag, purpose };
        if rest.is_read {
            // SAFETY: the poster lends the bytes until the read completes.
            if !unsafe { link.expect(outbox.rank, payload) }? {
                return Ok(false);
            }
            self.reads += 1;
        } else {
            outbox.announced.push(payload);
        }
        let frame = Long { key: rest.remote.network, offset: rest.remote.offset, len: len as u64, tag };
        outbox.append(link, if rest.is_read { LONG_READ } else { LONG_WRITE }, bytemuck::bytes_of(&frame), first);
        self.payloads = self.payloads.wrapping_add(1);
        self.rest = (left > 0).then(|| Rest {
            local: rest.local.part(len, left),
            remote: rest.remote.at(len),
            waits: true,
            ..rest
        });
        Ok(true)
    }

    /// Notes that a packet has left.
    #[inline(always)]
    pub fn note_sent(&mut self) {
        self.outbox.sending -= u32::from(!self.lost);
    }

    /// Notes that a payload has left or landed whole.
    #[inline(never)]
    pub fn finish(&mut self, purpose: Purpose, was_received: bool, completed: &mut Vec<(Rank, u64)>) {
        if self.lost {
            return;
        }
        self.outbox.sending -= u32::from(!was_received);
        match purpose {
            Purpose::Own(serial) => {
                self.reads -= u32::from(was_received);
                match (serial, &mut self.rest) {
                    (Some(serial), _) => completed.push((self.outbox.rank, serial)),
                    (None, Some(rest)) => rest.waits = false,
                    (None, None) => {}
                }
            }
            Purpose::Landing(_) => {
                self.landing = false;
                self.outbox.consumed = self.outbox.consumed.wrapping_add(1);
            }
            Purpose::Reply(_) => {}
        }
    }

    /// Moves replies and the rest of unfinished operations into the outbox.
    #[inline(always)]
    pub fn pump(&mut self, link: &mut Link, regions: &Regions, events: &mut Events) -> Result<()> {
        if let Some(rest @ Rest { waits: false, .. }) = self.rest {
            self.announce(link, rest)?;
        }
        if self.software.has_output() {
            let rank = self.outbox.rank;
            self.software.pump(&mut Pipe { link, outbox: &mut self.outbox }, rank, regions, events)?;
        }
        Ok(())
    }

    /// Takes a packet that has come, and gives it back if its turn is now.
    #[inline(always)]
    pub fn admit(&mut self, sequence: u32, packet: Packet) -> Result<Option<Packet>> {
        if sequence == self.expected && self.backlog.is_empty() {
            Ok(Some(packet))
        } else {
            self.queue(sequence, packet)
        }
    }

    #[inline(never)]
    fn queue(&mut self, sequence: u32, packet: Packet) -> Result<Option<Packet>> {
        let place = sequence.wrapping_sub(self.expected) as usize;
        let is_new = self.backlog.get(place).is_none_or(Option::is_none);
        ensure!(place <= WINDOW as usize && is_new, Internal, "packet {sequence} is out of sequence");
        self.put(place, packet);
        Ok(self.resume())
    }

    /// Keeps the packet that is being applied until [`Peer::resume`].
    pub fn suspend(&mut self, packet: Packet) {
        self.put(0, packet);
    }

    fn put(&mut self, place: usize, packet: Packet) {
        self.backlog.resize_with(self.backlog.len().max(place + 1), || None);
        self.backlog[place] = Some(packet);
    }

    /// The packet whose turn it is, if it is here and need not wait.
    #[inline]
    pub fn resume(&mut self) -> Option<Packet> {
        self.backlog.front_mut().filter(|_| !self.landing)?.take()
    }

    /// Applies the frames of the packet whose turn it is. `targets` holds the regions that payloads may reach.
    #[inline(always)]
    pub fn apply(
        &mut self,
        link: &mut Link,
        packet: &mut Packet,
        [regions, targets]: [&Regions; 2],
        events: &mut Events,
    ) -> Result<Stop> {
        while packet.has_frames() {
            let (kind, frame) = packet.frame()?;
            let stop = match kind {
                LONG_WRITE | LONG_READ => {
                    events.served = true;
                    self.serve_long(link, kind, frame, targets)?
                }
                _ => {
                    self.software.apply(kind, frame, self.outbox.rank, regions, events)?.then_some(Stop::Message(frame))
                }
            };
            if !matches!(stop, Some(Stop::Full)) {
                packet.skip(frame.len());
            }
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
        self.backlog.pop_front();
        self.expected = self.expected.wrapping_add(1);
        self.outbox.consumed = self.outbox.consumed.wrapping_add(1);
        Ok(Stop::End)
    }

    #[inline(never)]
    fn serve_long(&mut self, link: &mut Link, kind: u8, frame: &[u8], targets: &Regions) -> Result<Option<Stop>> {
        let (Long { key, offset, len, tag }, first) = split(frame)?;
        let key = key.or_placed(self.aim);
        let bytes = Local::new(targets.resolve(key, offset, len)?, len as usize);
        let is_sound = tag != link.tags.packet() && tag & !link.endpoint.tag_mask == 0 && bytes.len <= MAX_PAYLOAD;
        ensure!(is_sound, Internal, "a payload has an impossible tag or length");
        if kind == LONG_READ {
            self.outbox.ready.push_back(Payload { bytes, tag, purpose: Purpose::Reply(key) });
            return Ok(None);
        }
        let before = targets.resolve(key, offset.wrapping_sub(first.len() as u64), first.len() as u64)?;
        // SAFETY: `resolve` checked the range against live registered memory, and no packet lies there.
        unsafe { before.copy_from_nonoverlapping(first.as_ptr(), first.len()) };
        // SAFETY: the bytes lie in a region, and its end stops the transfer.
        self.landing =
            unsafe { link.expect(self.outbox.rank, Payload { bytes, tag, purpose: Purpose::Landing(key) }) }?;
        Ok(Some(if self.landing { Stop::Landing } else { Stop::Full }))
    }
}
