//! The two phases of a collective access: the exchange between ranks and aggregators, and the aggregators' I/O.
//!
//! For each domain in which it has data, a rank sends the aggregator a *request*: the strips of its piece, and the next
//! domain of that aggregator in which it has data. The data follows in a message of its own, in either direction. An
//! aggregator expects a rank's first request for its first domain within that rank's span, even if the piece is empty.
//! So there is no collective call between rounds, and domains without data cost nothing.
//!
//! A rank starts the messages of a round before it completes the round before, whose I/O thus overlaps them. Everybody
//! goes through the rounds in order, and waits only for what others start in the same round, so there is no deadlock.
//! After a failure a rank leaves out the I/O and goes on with the messages, so that nobody waits for it in vain.

#![allow(unsafe_code)]

use std::{cmp::Reverse, collections::BinaryHeap, mem, ops::Range};

use super::{
    access::{Access, Data, Lent},
    cover,
    domains::Domains,
    independent::{Piece, bytes_before},
    storage::Storage,
};
use crate::{
    Error, Result,
    comm::Comm,
    datatype::{Sink, Source, Strip},
    engine::Request,
    error::{ensure, error},
    message,
};

const REQUEST_TAG: i32 = 0;
const DATA_TAG: i32 = 1;
/// In a request, says that no other follows.
const NO_DOMAIN: usize = usize::MAX;
/// An aggregator that holds this many strips serves them before it takes more requests.
const MOST_STRIPS: usize = 1 << 16;

/// The messages of one round, and the memory that they use.
#[derive(Default)]
struct Round {
    /// This rank's requests, while they are sent.
    requests: Vec<Vec<usize>>,
    /// The receives of this rank's own data, whose lengths add up to the length of its read.
    own_receives: Vec<Request>,
    messages: Vec<Request>,
    /// The aggregator's copy of its domain, which starts at `origin`.
    stage: Vec<u8>,
    origin: usize,
    /// What a write puts in `stage`.
    arriving: Vec<Strip>,
}

/// A piece that an aggregator has been asked for.
struct Asked {
    rank: usize,
    strips: Vec<Strip>,
    /// The buffer, if the piece is the aggregator's own.
    data: Option<Lent>,
}

/// One rank's part in a collective access.
pub(super) struct Exchange<'a> {
    comm: &'a Comm,
    storage: &'a Storage,
    domains: &'a Domains,
    is_write: bool,
    /// What this rank sends through aggregators.
    own: Option<&'a Access>,
    /// The domain of this rank's next request to each aggregator.
    to_ask: BinaryHeap<Reverse<usize>>,
    /// The domain of each rank's next request to this aggregator.
    expected: BinaryHeap<Reverse<(usize, usize)>>,
    bytes_read: usize,
    failure: Option<Error>,
}

impl<'a> Exchange<'a> {
    /// `spans` has the offsets of each rank's access. That of a rank which takes no part is `0..0`.
    pub fn new(
        comm: &'a Comm,
        storage: &'a Storage,
        domains: &'a Domains,
        access: &'a Access,
        spans: &[Range<usize>],
    ) -> Self {
        let domains_in = |span: &Range<usize>| span.start / domains.size..span.end.div_ceil(domains.size);
        let own = (!spans[comm.rank()].is_empty()).then_some(access);
        let to_ask = domains_in(&spans[comm.rank()]).take(domains.aggregators.len()).map(Reverse);
        let index = domains.aggregators.iter().position(|&rank| rank == comm.rank());
        let expected = spans.iter().enumerate().filter(|(_, span)| !span.is_empty()).filter_map(|(rank, span)| {
            let within = domains_in(span);
            Some(Reverse((domains.next_like(index?, within.start), rank))).filter(|first| first.0.0 < within.end)
        });
        let (to_ask, expected, is_write) = (to_ask.collect(), expected.collect(), access.data.is_write());
        Self { comm, storage, domains, is_write, own, to_ask, expected, bytes_read: 0, failure: None }
    }

    /// Returns the bytes of this rank's access that went through aggregators.
    pub fn run(mut self) -> Result<usize> {
        let mut earlier = Round::default();
        loop {
            let next = [self.to_ask.peek().map(|next| next.0), self.expected.peek().map(|next| next.0.0)];
            let Some(number) = next.into_iter().flatten().map(|domain| self.domains.round_of(domain)).min() else {
                break;
            };
            let mut round = Round::default();
            let own_piece = self.ask(number, &mut round);
            self.aggregate(number, own_piece, &mut round);
            self.complete(mem::replace(&mut earlier, round));
        }
        self.complete(earlier);
        let bytes = if self.is_write { self.own.map_or(0, |access| access.range.len()) } else { self.bytes_read };
        self.failure.map_or(Ok(bytes), Err)
    }

    /// Keeps the first failure.
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }

    /// The next domain after `domain` that has the same aggregator and some of the positions `rest`.
    fn next_domain(&self, access: &Access, domain: usize, mut rest: Range<usize>) -> usize {
        while !rest.is_empty() {
            let found = access.view.offset_of(rest.start) / self.domains.size;
            let candidate = self.domains.next_like(domain, found);
            if candidate == found {
                return found;
            }
            rest.start = access.view.first_at(candidate * self.domains.size, rest.clone());
        }
        NO_DOMAIN
    }

    /// Starts this rank's requests of a round, and their data. Returns the piece for itself, and the domain after that.
    fn ask(&mut self, number: usize, round: &mut Round) -> Option<(Asked, usize)> {
        let (access, mut own_piece) = (self.own?, None);
        while let Some(&Reverse(domain)) = self.to_ask.peek()
            && self.domains.round_of(domain) == number
        {
            self.to_ask.pop();
            let (origin, rank) = (domain * self.domains.size, self.domains.aggregator_of(domain));
            let start = access.view.first_at(origin, access.range.clone());
            let part = start..access.view.first_at(origin + self.domains.size, start..access.range.end);
            let next = self.next_domain(access, domain, part.end..access.range.end);
            self.to_ask.extend((next != NO_DOMAIN).then_some(Reverse(next)));
            let (strips, data) = (access.view.strips(&part, origin), access.data_at(&part));
            if rank == self.comm.rank() {
                own_piece = Some((Asked { rank, strips, data: Some(data) }, next));
                continue;
            }
            if !part.is_empty() && !self.is_write {
                round.own_receives.extend(self.note(self.receive(rank, &data)));
            }
            let request = [&[next], bytemuck::cast_slice(&strips)].concat();
            // SAFETY: the round keeps the request until its messages have ended.
            let lent =
                unsafe { Lent::new(Data::Write(Source::bytes(request.as_ptr().cast(), size_of_val(&*request)))) };
            round.requests.push(request);
            round.messages.extend(self.note(self.send(rank, REQUEST_TAG, &lent)));
            if !part.is_empty() && self.is_write {
                round.messages.extend(self.note(self.send(rank, DATA_TAG, &data)));
            }
        }
        own_piece
    }

    fn send(&self, rank: usize, tag: i32, data: &Lent) -> Result<Request> {
        data.send(self.comm.engine(), self.comm.peer(rank)?, self.comm.envelope(tag)?)
    }

    fn receive(&self, rank: usize, data: &Lent) -> Result<Request> {
        data.receive(self.comm.engine(), self.comm.pattern(Some(rank), Some(DATA_TAG))?)
    }

    /// Waits for a rank's request about `domain`. Returns its piece, and the domain of its next request.
    fn take_request(&self, rank: usize, domain: usize) -> Result<(Asked, usize)> {
        let pattern = self.comm.pattern(Some(rank), Some(REQUEST_TAG))?;
        let (words, _) = message::receive_vec::<usize>(self.comm.engine(), &pattern)?;
        let nonsense = || error!(Internal, "the request of rank {rank} for a part of a file makes no sense");
        let (&next, strips) = words.split_first().ok_or_else(nonsense)?;
        let strips: &[Strip] = bytemuck::try_cast_slice(strips).map_err(|_| nonsense())?;
        let fits = next > domain && strips.iter().all(|strip| strip.lies_within(self.domains.size));
        ensure!(fits, Internal, "{}", nonsense());
        Ok((Asked { rank, strips: strips.to_vec(), data: None }, next))
    }

    /// Takes the requests for this rank's domain of a round, and starts to serve them.
    fn aggregate(&mut self, number: usize, mut own_piece: Option<(Asked, usize)>, round: &mut Round) {
        let (mut batch, mut strips) = (Vec::new(), 0);
        while let Some(&Reverse((domain, rank))) = self.expected.peek()
            && self.domains.round_of(domain) == number
        {
            self.expected.pop();
            if strips >= MOST_STRIPS {
                let mut extra = Round { origin: round.origin, ..Round::default() };
                self.serve(mem::take(&mut batch), &mut extra);
                self.complete(extra);
                strips = 0;
            }
            round.origin = domain * self.domains.size;
            let request =
                own_piece.take_if(|_| rank == self.comm.rank()).map_or_else(|| self.take_request(rank, domain), Ok);
            let Some((asked, next)) = self.note(request) else { continue };
            self.expected.extend((next != NO_DOMAIN).then_some(Reverse((next, rank))));
            strips += asked.strips.len();
            batch.extend(Some(asked).filter(|asked| !asked.strips.is_empty()));
        }
        self.serve(batch, round);
    }

    /// Starts the receives of a write, or reads the pieces and starts to send them.
    fn serve(&mut self, mut batch: Vec<Asked>, round: &mut Round) {
        if batch.is_empty() {
            return;
        }
        // The messages start first, so that they move during the aggregator's own copy.
        batch.sort_by_key(|asked| asked.data.is_some());
        let covered = cover::union(batch.iter().flat_map(|asked| asked.strips.iter().copied()));
        round.stage = self.note(self.storage.stages.take(self.domains.size)).unwrap_or_default();
        let mut end = if round.stage.is_empty() { 0 } else { self.domains.size };
        if self.is_write {
            round.arriving = covered;
        } else {
            let (piece, storage) = (Piece { origin: round.origin, strips: &covered, is_sorted: true }, self.storage);
            end = self.do_io(&piece, || piece.read_in_place(storage, &mut round.stage));
        }
        for Asked { rank, strips, data } in batch {
            let len = bytes_before(&strips, end);
            // Without a buffer the message is still taken or sent, but has no bytes.
            let strips = if len == 0 { &[] } else { &strips[..] };
            match (data, self.is_write) {
                (Some(data), true) => data.copy_to(&mut round.stage, strips),
                (Some(data), false) => {
                    data.slice(0..len).copy_from(&round.stage, strips);
                    self.bytes_read += len;
                }
                // SAFETY: the round keeps the stage until its messages have ended. Pieces overlap only where the program
                // lets two ranks write the same bytes, whose value is then open.
                (None, true) => unsafe {
                    let place = Lent::new(Data::Read(Sink::of_strips(round.stage.as_mut_slice(), strips)));
                    round.messages.extend(self.note(self.receive(rank, &place)));
                },
                // SAFETY: the round keeps the stage, unchanged, until its messages have ended.
                (None, false) => unsafe {
                    let place = Lent::new(Data::Write(Source::of_strips(round.stage.as_slice(), strips).slice(0..len)));
                    round.messages.extend(self.note(self.send(rank, DATA_TAG, &place)));
                },
            }
        }
    }

    /// Runs the I/O for a piece, unless something has failed.
    fn do_io<R: Default>(&mut self, piece: &Piece, io: impl FnOnce() -> Result<R>) -> R {
        if self.failure.is_some() {
            return R::default();
        }
        // What has been started leaves now, and not after the I/O.
        self.comm.engine().catch_up();
        let span = piece.origin + piece.span().start..piece.origin + piece.span().end;
        self.note(self.storage.with_span(span, self.is_write, false, io)).unwrap_or_default()
    }

    /// Waits for the messages of a round, and writes what has arrived.
    fn complete(&mut self, round: Round) {
        let (engine, storage) = (self.comm.engine(), self.storage);
        for receive in &round.own_receives {
            self.bytes_read += self.note(receive.wait(engine).into_result()).map_or(0, |status| status.bytes);
        }
        let ended = round.messages.iter().map(|message| message.wait(engine).into_result().map(drop));
        if self.note(ended.fold(Ok(()), Result::and)).is_none() {
            // A peer that was given up for lost may still reach the memory.
            return mem::forget((round.stage, round.requests));
        }
        if !round.arriving.is_empty() {
            let piece = Piece { origin: round.origin, strips: &round.arriving, is_sorted: true };
            self.do_io(&piece, || piece.write_in_place(storage, &round.stage));
        }
        storage.stages.put_back(round.stage);
    }
}
