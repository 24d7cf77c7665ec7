//! Every operation, carried out by the target's CPU over an ordered pipe of frames.
//!
//! A frame is a kind byte, up to four words, and a payload. Long writes and replies are cut into several frames.
//! Replies come back in the order of the requests, so they need no identifier. Each frame is checked against the target's
//! [`Regions`] before it touches memory.

#![allow(unsafe_code)]

use super::{Events, Local, Op, Posted, Regions, Remote, RemoteKey};
use crate::{
    Rank, Result,
    datatype::copy_bytes,
    error::{ensure, error},
};
use std::{
    collections::VecDeque,
    slice,
    sync::atomic::{AtomicU64, Ordering},
};

pub(super) const MESSAGE: u8 = 1;
pub(super) const WRITE: u8 = 2;
const SIGNAL: u8 = 3;
const ADD: u8 = 4;
const FETCH_ADD: u8 = 5;
const COMPARE_SWAP: u8 = 6;
const READ: u8 = 7;
const FLUSH: u8 = 8;
const REPLY: u8 = 9;

/// The bytes of a write frame before its payload.
const WRITE_HEAD: usize = 16;

/// A pipe to one peer that keeps frames whole and in order.
pub trait Wire {
    /// The most bytes of `head` and `body` in one frame.
    fn max_frame(&self) -> usize;

    /// The bytes that each frame of a write of `len` bytes should carry, if it has the room.
    fn step(&self, len: usize) -> usize {
        len
    }

    /// Whether a long write should leave its further frames to a later call, although there may be room for them.
    fn should_pause(&self) -> bool {
        false
    }

    /// Copies the frame of `kind`, `head` and `body` into the pipe, or returns false if there is no room now.
    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool;
}

/// Whether a frame of this kind changes the target's registered memory.
pub fn changes_memory(kind: u8) -> bool {
    (WRITE..=COMPARE_SWAP).contains(&kind)
}

/// The highest kind byte in use; a backend may give the others its own meaning.
pub const LAST_KIND: u8 = REPLY;

/// A write that has yet to enter the pipe whole.
struct Stream {
    rest: Local,
    to: Remote,
    step: usize,
    sequence: u64,
}

/// A request that this rank has sent, and where the rest of its reply goes.
struct Request {
    rest: Local,
    /// `None` for a request of the backend's own.
    sequence: Option<u64>,
}

/// A reply that this rank owes.
enum Reply {
    Nothing,
    Word(u64),
    Bytes { key: RemoteKey, offset: u64, len: u64 },
}

/// The software operations between this rank and one peer, in both directions.
#[derive(Default)]
pub struct Software {
    stream: Option<Stream>,
    requests: VecDeque<Request>,
    /// The requests whose replies have come.
    answered: u64,
    replies: VecDeque<Reply>,
    /// The region that the peer's writes to [`Remote::PLACED`] reach.
    pub placement: Option<RemoteKey>,
}

// SAFETY: the pointers are lent by the poster until completion, whichever thread drives it.
unsafe impl Send for Software {}

impl Software {
    /// Chooses the region that the peer's next writes to [`Remote::PLACED`] reach.
    pub fn place(&mut self, region: RemoteKey) {
        self.placement = Some(region);
    }

    /// Whether [`Software::pump`] has frames to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.stream.is_some() || !self.replies.is_empty()
    }

    /// Whether a write is part-way into the pipe. Nothing may be posted around it.
    #[inline]
    pub fn is_streaming(&self) -> bool {
        self.stream.is_some()
    }

    /// Whether something here needs the peer to poll.
    pub fn awaits_peer(&self) -> bool {
        self.has_output() || !self.requests.is_empty()
    }

    /// The number of requests sent so far that expect a reply: reads, flushes and atomics that fetch.
    pub fn asked(&self) -> u64 {
        self.answered + self.requests.len() as u64
    }

    /// The number of requests whose reply has come. Replies come in order.
    #[inline]
    pub fn answered(&self) -> u64 {
        self.answered
    }

    /// Posts a flush that shows only in [`Software::answered`], while no write is streaming. False if there is no room.
    pub fn flush_unreported(&mut self, wire: &mut impl Wire) -> bool {
        let is_sent = wire.send(FLUSH, &[], &[]);
        if is_sent {
            self.requests.push_back(Request { rest: Local::new(std::ptr::dangling(), 0), sequence: None });
        }
        is_sent
    }

    /// Posts a message, while no write is streaming.
    #[inline(always)]
    pub fn send(wire: &mut impl Wire, head: &[u8], body: &[u8]) -> Posted {
        if wire.send(MESSAGE, head, body) { Posted::Done } else { Posted::Retry }
    }

    /// Turns an operation into frames.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline]
    pub unsafe fn post(&mut self, wire: &mut impl Wire, op: &Op<'_>, sequence: u64) -> Posted {
        if self.stream.is_some() {
            return Posted::Retry;
        }
        let word = |result: *mut u64| Some(Local::new(result.cast(), 8));
        let mut ask = |kind, words: &[u64]| wire.send(kind, bytemuck::cast_slice(words), &[]);
        let (sent, reply) = match *op {
            Op::Send { head, body } => return Self::send(wire, head, body),
            Op::Write { from, to } => {
                let mut stream =
                    Stream { rest: from, to, step: wire.step(from.len).min(wire.max_frame() - WRITE_HEAD), sequence };
                if stream.feed(wire) {
                    return Posted::Done;
                }
                self.stream = Some(stream);
                return Posted::Pending;
            }
            Op::Signal { at, value } => (ask(SIGNAL, &[at.software.0, at.offset, value]), None),
            Op::Add { at, value } => (ask(ADD, &[at.software.0, at.offset, value]), None),
            Op::FetchAdd { at, value, result } => (ask(FETCH_ADD, &[at.software.0, at.offset, value]), word(result)),
            Op::CompareSwap { at, expected, value, result } => {
                (ask(COMPARE_SWAP, &[at.software.0, at.offset, expected, value]), word(result))
            }
            Op::Read { into, from } => (ask(READ, &[from.software.0, from.offset, into.len as u64]), Some(into)),
            Op::Flush => (ask(FLUSH, &[]), Some(Local::new(std::ptr::dangling(), 0))),
        };
        match (sent, reply) {
            (false, _) => Posted::Retry,
            (true, None) => Posted::Done,
            (true, Some(rest)) => {
                self.requests.push_back(Request { rest, sequence: Some(sequence) });
                Posted::Pending
            }
        }
    }

    /// Sends as much as fits of the replies owed and of an unfinished write.
    pub fn pump(&mut self, wire: &mut impl Wire, peer: Rank, regions: &Regions, events: &mut Events) -> Result<()> {
        while let Some(reply) = self.replies.front_mut() {
            let (sent, finished) = match reply {
                Reply::Nothing => (wire.send(REPLY, &[], &[]), true),
                Reply::Word(word) => (wire.send(REPLY, &word.to_ne_bytes(), &[]), true),
                Reply::Bytes { key, offset, len } => {
                    let step = (*len).min(wire.max_frame() as u64);
                    let from = regions.resolve(*key, *offset, step)?;
                    // SAFETY: `resolve` checked the range against live registered memory.
                    let sent = wire.send(REPLY, &[], unsafe { slice::from_raw_parts(from, step as usize) });
                    if sent {
                        (*offset, *len) = (*offset + step, *len - step);
                    }
                    (sent, *len == 0)
                }
            };
            if !sent {
                return Ok(());
            }
            events.served = true;
            if finished {
                self.replies.pop_front();
            }
        }
        if let Some(stream) = &mut self.stream {
            let before = stream.rest.len;
            let finished = stream.feed(wire);
            events.served |= stream.rest.len < before;
            if finished {
                events.completed.push((peer, stream.sequence));
                self.stream = None;
            }
        }
        Ok(())
    }

    /// Carries out one frame from `peer`. True means that the frame's bytes are a message for the engine.
    #[inline]
    pub fn apply(
        &mut self,
        kind: u8,
        frame: &[u8],
        peer: Rank,
        regions: &Regions,
        events: &mut Events,
    ) -> Result<bool> {
        if kind == MESSAGE {
            return Ok(true);
        }
        events.served = true;
        self.serve(kind, frame, peer, regions, events).map(|()| false)
    }

    fn serve(&mut self, kind: u8, frame: &[u8], peer: Rank, regions: &Regions, events: &mut Events) -> Result<()> {
        // The orderings are at least release, and pair with the acquire load of whoever watches the word.
        match kind {
            WRITE => {
                let ([key, offset], data) = words(frame)?;
                let to = regions.resolve(RemoteKey(key).or_placed(self.placement), offset, data.len() as u64)?;
                // SAFETY: `resolve` checked the range against live registered memory, and no frame lies there.
                unsafe { copy_bytes(data.as_ptr(), to, data.len()) };
            }
            SIGNAL => {
                let ([key, offset, value], _) = words(frame)?;
                word_at(regions, key, offset)?.store(value, Ordering::Release);
            }
            ADD | FETCH_ADD => {
                let ([key, offset, value], _) = words(frame)?;
                let before = word_at(regions, key, offset)?.fetch_add(value, Ordering::SeqCst);
                if kind == FETCH_ADD {
                    self.replies.push_back(Reply::Word(before));
                }
            }
            COMPARE_SWAP => {
                let ([key, offset, expected, value], _) = words(frame)?;
                let word = word_at(regions, key, offset)?;
                let (Ok(before) | Err(before)) =
                    word.compare_exchange(expected, value, Ordering::SeqCst, Ordering::SeqCst);
                self.replies.push_back(Reply::Word(before));
            }
            READ => {
                let ([key, offset, len], _) = words(frame)?;
                regions.resolve(RemoteKey(key), offset, len)?;
                self.replies.push_back(Reply::Bytes { key: RemoteKey(key), offset, len });
            }
            FLUSH => self.replies.push_back(Reply::Nothing),
            REPLY => {
                let request = self.requests.front_mut().ok_or_else(|| error!(Internal, "a reply to no request"))?;
                let rest = request.rest;
                ensure!(frame.len() <= rest.len, Internal, "a reply is longer than its request");
                // SAFETY: the poster lends `rest` until the operation completes, and the frame fits.
                unsafe { copy_bytes(frame.as_ptr(), rest.ptr, frame.len()) };
                request.rest = rest.part(frame.len(), rest.len - frame.len());
                if request.rest.len == 0 {
                    events.completed.extend(request.sequence.map(|sequence| (peer, sequence)));
                    self.answered += 1;
                    self.requests.pop_front();
                }
            }
            _ => return Err(error!(Internal, "a frame of unknown kind {kind}")),
        }
        Ok(())
    }
}

impl Stream {
    /// Sends what fits, and says whether that was all.
    #[inline]
    fn feed(&mut self, wire: &mut impl Wire) -> bool {
        while self.rest.len > 0 {
            let step = self.rest.len.min(self.step);
            // SAFETY: the poster lends `rest` until the write completes.
            let data = unsafe { slice::from_raw_parts(self.rest.ptr, step) };
            if !wire.send(WRITE, bytemuck::cast_slice(&[self.to.software.0, self.to.offset]), data) {
                return false;
            }
            (self.rest, self.to) = (self.rest.part(step, self.rest.len - step), self.to.at(step));
            if self.rest.len > self.step && wire.should_pause() {
                return false;
            }
        }
        true
    }
}

#[inline]
fn words<const N: usize>(frame: &[u8]) -> Result<([u64; N], &[u8])> {
    super::split(frame)
}

fn word_at(regions: &Regions, key: u64, offset: u64) -> Result<&AtomicU64> {
    let word = regions.resolve(RemoteKey(key), offset, 8)?.cast::<u64>();
    ensure!(word.is_aligned(), Internal, "an atomic word at offset {offset} is not aligned");
    // SAFETY: the word is aligned and stays registered while `regions` is borrowed.
    Ok(unsafe { AtomicU64::from_ptr(word) })
}
