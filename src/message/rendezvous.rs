//! Messages that wait for their receive, and then go straight into its buffer.

use super::{
    Envelope,
    matching::completion_key,
    protocol::received,
    queue::{Queue, View},
    wire::{self, Accept, Control, Eager, Offer},
};
use crate::{
    Error, Rank, Result,
    datatype::{Sink, Source},
    engine::{Completion, Need, Notice, Outcome, Port, Request, Stall, Status, Ticket},
    error::error,
    fabric::{Access, Local, Region, Remote},
};
use bytemuck::Zeroable;
use std::{collections::VecDeque, sync::Arc};

/// Up to this many bytes ride in the last message, and need no registration.
const CARRIED: usize = 2048;
/// From this size on, the agent should take over soon from a caller that leaves.
const LONG: usize = 128 * 1024;

/// A send or receive that waits for its peer, which knows it by its number.
struct Numbered<T> {
    number: u64,
    peer: Rank,
    entry: T,
}

impl<T> Numbered<T> {
    const BY_NUMBER: View<Self> = View(0, |this| (this.number, this.peer.0, 0));
    const BY_PEER: View<Self> = View(1, |this| (0, this.peer.0, 0));
}

const BY_COMPLETION: View<Numbered<Offered>> = View(2, |this| completion_key(Arc::as_ptr(&this.entry.completion)));

struct Offered {
    tag: i32,
    data: Source,
    completion: Arc<Completion>,
}

struct Writing {
    ticket: Ticket,
    completion: Arc<Completion>,
    /// The packed copy of a buffer with gaps.
    _staged: Vec<u8>,
}

struct Accepted {
    len: usize,
    buffer: Sink,
    /// Where the data of a buffer with gaps lands first.
    staged: Vec<u8>,
    region: Option<Region>,
    outcome: Outcome,
    completion: Notice,
}

#[derive(Default)]
pub(super) struct Rendezvous {
    /// Numbers are never reused, so that a late withdrawal cannot meet another send.
    last_number: u64,
    offered: Queue<Numbered<Offered>>,
    /// Only peers with a write under way, each in the order of its tickets.
    writing: Vec<(Rank, VecDeque<Writing>)>,
    accepted: Queue<Numbered<Accepted>>,
}

/// Takes the entry that a peer's message names, if it is that peer's and the message `fits` it.
fn claim<T>(queue: &mut Queue<Numbered<T>>, peer: Rank, number: u64, fits: impl Fn(&T) -> bool) -> Result<T> {
    let (is_it, keys) = (|this: &Numbered<T>| (this.number, this.peer) == (number, peer), [(number, peer.0, 0)]);
    let is_sound = queue.find(is_it, &Numbered::BY_NUMBER, keys).is_some_and(|this| fits(&this.entry));
    let found = is_sound.then(|| queue.take(is_it, &Numbered::BY_NUMBER, || keys)).flatten();
    found
        .map(|this| this.entry)
        .ok_or_else(|| error!(Internal, "the message fits no transfer with the number {number}"))
}

impl Rendezvous {
    #[inline(never)]
    pub fn offer(&mut self, port: &mut Port, peer: Rank, envelope: Envelope, data: Source) -> Request {
        self.last_number += 1;
        let mut offer = Offer { send: self.last_number, len: data.len() as u64, data: Default::default() };
        if let Some(room) = offer.data.get_mut(..data.len()) {
            // SAFETY: the send lends its buffer.
            unsafe { data.read(0, room) };
        }
        port.send(peer, &Eager::new(wire::OFFER, envelope), bytemuck::bytes_of(&offer));
        if data.len() >= LONG {
            port.hurry();
        }
        let completion = Completion::new();
        let entry = Offered { tag: envelope.tag, data, completion: completion.clone() };
        self.offered.push_with(|| Numbered { number: offer.send, peer, entry });
        Request::Pending(completion)
    }

    pub fn accept(
        &mut self,
        port: &mut Port,
        peer: Rank,
        envelope: Envelope,
        offer: Offer,
        buffer: Sink,
        completion: Notice,
    ) {
        let mut outcome = received(peer, &envelope, offer.len as usize, buffer.len());
        if let Some(data) = offer.data.get(..offer.len as usize) {
            // SAFETY: the receive lends its buffer, and the status counts only what fits.
            unsafe { buffer.write(0, &data[..outcome.status.bytes]) };
            port.send(peer, &Control::new(wire::TAKEN, offer.send), &[]);
            return completion.finish(port, outcome);
        }
        let (mut len, mut staged, mut region) = (outcome.status.bytes, Vec::new(), None);
        if len > CARRIED {
            let base = buffer.as_contiguous().unwrap_or_else(|| {
                staged = vec![0; len];
                staged.as_mut_ptr()
            });
            // SAFETY: the receive lends its buffer, and the entry keeps `staged`, until the region is gone.
            match unsafe { port.register(base, len, Access::Target, port.is_network(peer)) } {
                Ok(registered) => region = Some(registered),
                Err(error) => (len, outcome.error) = (0, Some(error)),
            }
        }
        self.last_number += 1;
        let remote = region.as_ref().map_or_else(Zeroable::zeroed, |region| region.remote);
        let accept = Accept { receive: self.last_number, len: len as u64, buffer: remote };
        port.send(peer, &Control::new(wire::ACCEPT, offer.send), bytemuck::bytes_of(&accept));
        if len >= LONG {
            port.hurry();
        }
        let entry = Accepted { len, buffer, staged, region, outcome, completion };
        self.accepted.push_with(|| Numbered { number: accept.receive, peer, entry });
    }

    pub fn write(&mut self, port: &mut Port, peer: Rank, send: u64, accept: Accept) -> Result<()> {
        let fits = |offered: &Offered| accept.len <= offered.data.len() as u64;
        let Offered { data, completion, .. } = claim(&mut self.offered, peer, send, fits)?;
        let (len, written) = (accept.len as usize, Control::new(wire::WRITTEN, accept.receive));
        if len > CARRIED {
            self.write_then(port, peer, (&data, len), accept.buffer, written, completion);
            return Ok(());
        }
        let mut carried = vec![0; len];
        // SAFETY: the send lends its buffer until it is finished.
        unsafe { data.read(0, &mut carried) };
        port.send(peer, &written, &carried);
        completion.finish(port, Status::default());
        Ok(())
    }

    /// Writes the first `len` bytes of a send where its receiver has room for them, and sends `last` behind them.
    pub fn write_then(
        &mut self,
        port: &mut Port,
        peer: Rank,
        (data, len): (&Source, usize),
        to: Remote,
        last: Control,
        completion: Arc<Completion>,
    ) {
        let mut staged = Vec::new();
        let base = data.as_contiguous().unwrap_or_else(|| {
            staged = vec![0; len];
            // SAFETY: the send lends its buffer until it is finished.
            unsafe { data.read(0, &mut staged) };
            staged.as_ptr()
        });
        // SAFETY: the entry below keeps the source until the ticket is complete, and the receiver takes `len` bytes.
        unsafe { port.write(peer, Local::new(base, len), to) };
        let ticket = port.send(peer, &last, &[]);
        if port.is_complete(ticket) {
            return completion.finish(port, Status::default());
        }
        let writing = Writing { ticket, completion, _staged: staged };
        match self.writing.iter_mut().find(|(rank, _)| *rank == peer) {
            Some((_, queue)) => queue.push_back(writing),
            None => self.writing.push((peer, VecDeque::from([writing]))),
        }
    }

    pub fn written(&mut self, port: &mut Port, peer: Rank, receive: u64, carried: &[u8]) -> Result<()> {
        let fits = |entry: &Accepted| carried.len() == if entry.region.is_none() { entry.len } else { 0 };
        let entry = claim(&mut self.accepted, peer, receive, fits)?;
        let data = match entry.region {
            Some(region) => {
                port.deregister(region);
                &entry.staged
            }
            None => carried,
        };
        // SAFETY: the receive lends its buffer until it is finished, and the data is no longer than it.
        unsafe { entry.buffer.write(0, data) };
        entry.completion.finish(port, entry.outcome);
        Ok(())
    }

    pub fn withdraw(&mut self, port: &mut Port, completion: *const Completion) {
        let key = completion_key(completion);
        if let Some(offered) = self.offered.find(|this| BY_COMPLETION.1(this) == key, &BY_COMPLETION, [key]) {
            port.send(offered.peer, &Control::new(wire::WITHDRAW, offered.number), &[]);
        }
    }

    /// Ends a send that has nothing to write.
    pub fn end_offer(&mut self, port: &mut Port, peer: Rank, send: u64, cancelled: bool) -> Result<()> {
        let offered = claim(&mut self.offered, peer, send, |_| true)?;
        offered.completion.finish(port, Status { cancelled, ..Status::default() });
        Ok(())
    }

    #[inline]
    pub fn advance(&mut self, port: &mut Port) -> bool {
        !self.writing.is_empty() && self.finish_writes(port)
    }

    fn finish_writes(&mut self, port: &mut Port) -> bool {
        let mut moved = false;
        self.writing.retain_mut(|(_, queue)| {
            while let Some(done) = queue.pop_front_if(|writing| port.is_complete(writing.ticket)) {
                done.completion.finish(port, Status::default());
                moved = true;
            }
            !queue.is_empty()
        });
        moved
    }

    /// Whether a send waits for a receive to match it.
    #[inline]
    pub fn has_offers(&self) -> bool {
        !self.offered.is_empty()
    }

    /// Whether a matched message is on its way.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.writing.is_empty() || !self.accepted.is_empty()
    }

    /// A peer that `is_expected` to send will answer an offer on that visit, and a ring would only delay it.
    pub fn awaited(&self, is_expected: impl Fn(Rank) -> bool, visit: &mut dyn FnMut(Rank, Need)) {
        self.offered.sample(&Numbered::BY_PEER, |&Numbered { peer, .. }| {
            visit(peer, if is_expected(peer) { Need::Arrival } else { Need::Service });
        });
        self.accepted.sample(&Numbered::BY_PEER, |accepted| visit(accepted.peer, Need::Service));
        self.writing.iter().for_each(|(peer, _)| visit(*peer, Need::Arrival));
    }

    pub fn describe(&self, stall: &mut Stall) {
        for Numbered { peer, entry: Offered { tag, data, .. }, .. } in self.offered.iter() {
            stall.waits(format!("send of {} bytes to {peer}, tag {tag}: no receive matches it there", data.len()));
        }
        for Numbered { peer, entry: Accepted { len, outcome, .. }, .. } in self.accepted.iter() {
            stall.waits(format!("receive from {peer}, tag {}: its {len} bytes have not come", outcome.status.tag));
        }
    }

    pub fn peer_lost(&mut self, port: &mut Port, peer: Rank, error: &Error) {
        for Numbered { entry, .. } in self.offered.extract(|offered| offered.peer == peer) {
            entry.completion.finish(port, error.clone());
        }
        for entry in self.writing.extract_if(.., |(rank, _)| *rank == peer).flat_map(|(_, queue)| queue) {
            entry.completion.finish(port, error.clone());
        }
        for Numbered { entry, .. } in self.accepted.extract(|accepted| accepted.peer == peer) {
            entry.region.into_iter().for_each(|region| port.deregister(region));
            entry.completion.finish(port, error.clone());
        }
    }
}
