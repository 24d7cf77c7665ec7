//! The operations to one peer that the provider carries out, and the order between them and frames.
//!
//! A write or a read starts at once, as one or more *pieces*. Pieces are numbered, and retired in that order whatever the
//! order of their completions. Messages and signals stay frames, and so does everything that names memory which the peer
//! could not register.
//!
//! Under [`Order::ByDelivery`], a frame, an atomic or a flush is *held* until the writes before it are retired. Later
//! writes pass it, so a stream of writes and signals does not wait for a round trip at each signal.
//!
//! The provider can overtake a frame, which waits for the peer to poll. So after a frame that changes memory, a flush is
//! sent as a frame too, and a NIC atomic waits for the answer to such a flush.

use super::{
    network::Network,
    outbox::Outbox,
    plan::{Order, Plan},
    registry::Descriptor,
    rma::MAX_FRAME,
    slots::{self, Slot},
    transfer::{Action, Piece},
};
use crate::{
    Rank, Result,
    fabric::{
        Events, Op, Posted, Regions, Remote, RemoteKey,
        lent::{Lent, LentOp},
        software::{Software, Wire},
    },
};
use std::collections::VecDeque;

/// The most pieces to one peer that are not retired.
const MAX_PIECES: usize = 128;

/// The most held operations, and the most bytes in held frames.
const MAX_HELD: usize = 256;
const MAX_HELD_BYTES: usize = 256 << 10;

/// How the provider reaches the local bytes of a write or a read.
enum Source {
    /// Through slots.
    Copied,
    InPlace(Descriptor),
}

/// The part of a write or a read that has not started.
struct Access {
    /// The destination of a read is writable, and the source of a write is not.
    rest: Lent,
    at: Remote,
    source: Source,
    sequence: u64,
}

#[derive(Clone, Copy)]
struct Atomic {
    action: Action,
    at: Remote,
    /// The operand, and the value that a swap expects.
    words: [u64; 2],
    /// Where a fetched value goes, and the sequence number to report then.
    result: Option<(Lent, u64)>,
}

enum Held {
    /// The kind and the length of the frame at the front of `held_bytes`.
    Frame(u8, usize),
    Atomic(Atomic),
    Flush(u64),
}

/// A piece that is not retired, or a flush that waits for those before it.
#[derive(Default)]
struct Started {
    is_in_flight: bool,
    /// The sequence number to report when it is retired.
    reports: Option<u64>,
    /// The address of an atomic's word, and what it does there.
    word: Option<(u64, Action)>,
}

/// The pieces and the held operations. It is a separate type so that [`Software`] can borrow it.
#[derive(Default)]
struct Queue {
    started: VecDeque<Started>,
    /// The number of retired pieces, which is also the number of the first in `started`.
    retired: u64,
    /// The values of `retired` from which all writes so far, and all started atomics, have been retired.
    after_writes: u64,
    after_atomics: u64,
    /// Each with the value of `after_writes` when it was posted.
    held: VecDeque<(u64, Held)>,
    held_bytes: VecDeque<u8>,
}

pub struct NativeOps {
    plan: Plan,
    queue: Queue,
    /// A write or read that the provider had no room for. Nothing else is posted until it has started.
    access: Option<Access>,
    /// The value of `after_writes` when the latest flush was a read.
    flushed: u64,
    /// The peer has applied every frame that changes memory once [`Software::answered`] reaches this number. It is `None`
    /// while no flush follows the latest such frame.
    applied_after: Option<u64>,
}

/// The rest of a peer's state, and the network.
pub struct Path<'a> {
    pub outbox: &'a mut Outbox,
    pub software: &'a mut Software,
    pub network: &'a mut Network,
}

impl NativeOps {
    pub fn new(plan: Plan) -> Self {
        Self { plan, queue: Queue::default(), access: None, flushed: 0, applied_after: Some(0) }
    }

    /// Whether [`NativeOps::resume`] has something to do, now or later.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.access.is_some() || !self.queue.held.is_empty()
    }

    /// Whether something here needs the peer to poll. Even a NIC's first operation does, for a connection or a handshake.
    pub fn awaits_peer(&self) -> bool {
        (self.has_output() || !self.queue.started.is_empty()) && (!self.plan.offload || self.queue.retired == 0)
    }

    pub fn post(&mut self, mut path: Path<'_>, lent: LentOp<'_>, sequence: u64) -> Result<Posted> {
        if self.access.is_some() || path.software.is_streaming() || self.queue.held.len() >= MAX_HELD {
            return Ok(Posted::Retry);
        }
        // A rank goes through the provider to reach itself only where the NIC's atomics own some of its words.
        let is_usable = self.plan.nic_atomics || path.outbox.rank != path.network.identity.rank;
        let is_registered = |remote: Remote| is_usable && remote.network != RemoteKey::NONE;
        let is_nic_word = |remote: Remote| self.plan.nic_atomics && is_registered(remote);
        let is_applied = self.applied_after.is_some_and(|answers| path.software.answered() >= answers);
        let result = Some((lent.buffer(), sequence));
        let atomic = match *lent.op() {
            Op::Write { to: at, .. } | Op::Read { from: at, .. } if is_registered(at) => {
                return self.begin(&mut path, lent.buffer(), at, sequence);
            }
            Op::Flush if is_applied => return self.flush(&mut path, sequence),
            Op::Add { at, value } if is_nic_word(at) => {
                Atomic { action: Action::Add, at, words: [value, 0], result: None }
            }
            Op::FetchAdd { at, value, .. } if is_nic_word(at) => {
                Atomic { action: Action::FetchAdd, at, words: [value, 0], result }
            }
            Op::CompareSwap { at, expected, value, .. } if is_nic_word(at) => {
                Atomic { action: Action::CompareSwap, at, words: [value, expected], result }
            }
            _ => return Ok(self.post_as_frames(path, lent, sequence)),
        };
        if !is_applied {
            // The atomic cannot be a frame itself, because CPU and NIC atomics on one word lose updates.
            let Path { outbox, software, network } = path;
            if self.applied_after.is_none() && software.flush_unreported(&mut self.frames(outbox, network)) {
                self.applied_after = Some(software.asked());
            }
            return Ok(Posted::Retry);
        }
        self.queue.hold(Held::Atomic(atomic));
        self.queue.release(&mut path)?;
        Ok(if atomic.result.is_some() { Posted::Pending } else { Posted::Done })
    }

    fn frames<'a>(&'a mut self, outbox: &'a mut Outbox, network: &'a mut Network) -> Frames<'a> {
        Frames { order: self.plan.order, queue: &mut self.queue, outbox, network }
    }

    /// Leaves an operation to the peer's CPU.
    fn post_as_frames(
        &mut self,
        Path { outbox, software, network }: Path<'_>,
        lent: LentOp<'_>,
        sequence: u64,
    ) -> Posted {
        let posted = lent.post_as_frames(software, &mut self.frames(outbox, network), sequence);
        match (posted, lent.op()) {
            (Posted::Retry, _) | (_, Op::Send { .. } | Op::Read { .. }) => {}
            (_, Op::Flush) => self.applied_after = Some(software.asked()),
            _ => self.applied_after = None,
        }
        posted
    }

    /// Takes a write or a read, even if the provider refuses it now, so that the peer is woken for its connection.
    fn begin(&mut self, path: &mut Path<'_>, buffer: Lent, at: Remote, sequence: u64) -> Result<Posted> {
        if self.queue.started.len() >= MAX_PIECES {
            return Ok(Posted::Retry);
        }
        let (registry, is_write) = (&path.network.rma().registry, !buffer.is_writable());
        let source = match (buffer.len() > slots::SMALL, registry.registers_local) {
            (false, _) => Source::Copied,
            (true, false) => Source::InPlace(Descriptor::NONE),
            (true, true) => registry.descriptor(buffer.local().key).map_or(Source::Copied, Source::InPlace),
        };
        let is_copied_write = is_write && matches!(source, Source::Copied);
        let mut access = Access { rest: buffer, at, source, sequence };
        match self.queue.start_pieces(path, &mut access)? {
            true if is_copied_write => return Ok(Posted::Done),
            true => self.queue.report_with_last(sequence),
            false => self.access = Some(access),
        }
        Ok(Posted::Pending)
    }

    /// Flushes when no frame needs it.
    fn flush(&mut self, path: &mut Path<'_>, sequence: u64) -> Result<Posted> {
        let queue = &mut self.queue;
        if self.plan.order == Order::Granted && self.flushed != queue.after_writes {
            let word = path.outbox.route(path.network)?.flush_word;
            let Some(slot) = path.network.rma().slot(8) else { return Ok(Posted::Retry) };
            let piece = Piece::through(slot, path.outbox.rank, queue.next(), None);
            if !path.outbox.post_piece(path.network, Action::Read, word, 8, piece)? {
                return Ok(Posted::Retry);
            }
            queue.started.push_back(Started { is_in_flight: true, reports: Some(sequence), word: None });
            self.flushed = queue.after_writes;
        } else if !queue.held.is_empty() {
            queue.hold(Held::Flush(sequence));
        } else if queue.started.is_empty() {
            return Ok(Posted::Done);
        } else {
            queue.started.push_back(Started { reports: Some(sequence), ..Started::default() });
        }
        Ok(Posted::Pending)
    }

    /// Handles the completion of the piece with this number.
    pub fn complete(&mut self, peer: Rank, number: u64, completed: &mut Vec<(Rank, u64)>) {
        let queue = &mut self.queue;
        queue.started[(number - queue.retired) as usize].is_in_flight = false;
        queue.retire(peer, completed);
    }

    /// Continues what has waited for room, for credit or for writes to be delivered.
    pub fn resume(&mut self, mut path: Path<'_>, regions: &Regions, events: &mut Events) -> Result<()> {
        let peer = path.outbox.rank;
        self.queue.release(&mut path)?;
        self.queue.retire(peer, &mut events.completed);
        if let Some(mut access) = self.access.take() {
            match self.queue.start_pieces(&mut path, &mut access)? {
                true => self.queue.report_with_last(access.sequence),
                false => self.access = Some(access),
            }
        }
        let Path { outbox, software, network } = path;
        software.pump(&mut self.frames(outbox, network), peer, regions, events)
    }
}

impl Queue {
    /// The number of the next piece.
    fn next(&self) -> u64 {
        self.retired + self.started.len() as u64
    }

    fn report_with_last(&mut self, sequence: u64) {
        self.started.back_mut().expect("a piece has just started").reports = Some(sequence);
    }

    fn retire(&mut self, peer: Rank, completed: &mut Vec<(Rank, u64)>) {
        while let Some(piece) = self.started.pop_front_if(|piece| !piece.is_in_flight) {
            self.retired += 1;
            completed.extend(piece.reports.map(|sequence| (peer, sequence)));
        }
    }

    /// Starts the pieces that there is room for, and returns whether that was all of them.
    fn start_pieces(&mut self, Path { outbox, network, .. }: &mut Path<'_>, access: &mut Access) -> Result<bool> {
        let action = if access.rest.is_writable() { Action::Read } else { Action::Write };
        while access.rest.len() > 0 && self.started.len() < MAX_PIECES {
            let (rma, peer, number) = (network.rma(), outbox.rank, self.next());
            let (bytes, rest) = match access.source {
                Source::Copied => access.rest.split(slots::LARGE),
                Source::InPlace(..) => access.rest.split(rma.max_piece),
            };
            let piece = match &access.source {
                Source::InPlace(descriptor) => Piece::in_place(bytes, *descriptor, peer, number),
                Source::Copied => match (rma.slot(bytes.len()), action) {
                    (None, _) => break,
                    (Some(slot), Action::Read) => Piece::through(slot, peer, number, Some(bytes)),
                    (Some(slot), _) => Piece::through(filled(slot, bytes.bytes()), peer, number, None),
                },
            };
            let place = rma.place(access.at);
            if !outbox.post_piece(network, action, place, bytes.len(), piece)? {
                break;
            }
            self.started.push_back(Started { is_in_flight: true, ..Started::default() });
            if action == Action::Write {
                self.after_writes = self.next();
            }
            (access.rest, access.at) = (rest, access.at.at(bytes.len()));
        }
        Ok(access.rest.len() == 0)
    }

    fn hold(&mut self, held: Held) {
        self.held.push_back((self.after_writes, held));
    }

    /// Passes on the held operations whose turn has come.
    fn release(&mut self, Path { outbox, network, .. }: &mut Path<'_>) -> Result<()> {
        while let Some((after_writes, held)) = self.held.front() {
            match *held {
                Held::Flush(sequence) => {
                    self.started.push_back(Started { reports: Some(sequence), ..Started::default() })
                }
                _ if self.retired < *after_writes => break,
                Held::Frame(kind, len) => {
                    let (first, second) = self.held_bytes.as_slices();
                    let head = &first[..len.min(first.len())];
                    let body = &second[..len - head.len()];
                    if self.retired < self.after_atomics || !append(outbox, network, kind, head, body)? {
                        break;
                    }
                    self.held_bytes.drain(..len);
                }
                Held::Atomic(atomic) => {
                    if !self.start_atomic(outbox, network, atomic)? {
                        break;
                    }
                }
            }
            self.held.pop_front();
        }
        Ok(())
    }

    /// Returns false if there is no room, or an earlier atomic on the word must be delivered first. Two adds may swap.
    fn start_atomic(&mut self, outbox: &mut Outbox, network: &mut Network, atomic: Atomic) -> Result<bool> {
        let Atomic { action, at, words, result } = atomic;
        let precedes = |(address, other)| address == at.address() && (other, action) != (Action::Add, Action::Add);
        if self.started.len() >= MAX_PIECES || self.started.iter().filter_map(|piece| piece.word).any(precedes) {
            return Ok(false);
        }
        let rma = network.rma();
        let (place, Some(slot)) = (rma.place(at), rma.slot(slots::SMALL)) else { return Ok(false) };
        // The fetched value comes first in the slot, like the bytes of a read.
        let slot = filled(slot, bytemuck::cast_slice(&[0, words[0], words[1]]));
        let piece = Piece::through(slot, outbox.rank, self.next(), result.map(|(word, _)| word));
        if !outbox.post_piece(network, action, place, 8, piece)? {
            return Ok(false);
        }
        let reports = result.map(|(_, sequence)| sequence);
        self.started.push_back(Started { is_in_flight: true, reports, word: Some((at.address(), action)) });
        self.after_atomics = self.next();
        Ok(true)
    }
}

fn filled(mut slot: Slot, bytes: &[u8]) -> Slot {
    slot.bytes()[..bytes.len()].copy_from_slice(bytes);
    slot
}

/// Adds a frame to the open packet, if there is room.
fn append(outbox: &mut Outbox, network: &mut Network, kind: u8, head: &[u8], body: &[u8]) -> Result<bool> {
    Ok(outbox.make_room(network, head.len() + body.len())?.then(|| outbox.append(network, kind, head, body)).is_some())
}

/// An outbox as a pipe of frames that take effect after the provider's earlier writes and atomics.
struct Frames<'a> {
    order: Order,
    queue: &'a mut Queue,
    outbox: &'a mut Outbox,
    network: &'a mut Network,
}

impl Wire for Frames<'_> {
    fn max_frame(&self) -> usize {
        MAX_FRAME
    }

    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        let Self { order, queue, outbox, network } = self;
        let is_delivered = queue.held.is_empty() && queue.retired >= queue.after_writes.max(queue.after_atomics);
        if *order == Order::Granted || is_delivered {
            let appended = append(outbox, network, kind, head, body);
            return appended.map_err(|error| network.failed.push((outbox.rank, error))) == Ok(true);
        }
        let has_room = queue.held_bytes.len() < MAX_HELD_BYTES;
        if has_room {
            queue.held_bytes.extend(head);
            queue.held_bytes.extend(body);
            queue.hold(Held::Frame(kind, head.len() + body.len()));
        }
        has_room
    }
}
