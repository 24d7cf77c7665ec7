//! What sends and receives have in common: the life of a request, and the table of all requests of one side.

use super::{active::Active, wire::Header};
use crate::{
    Error, Rank, Result,
    engine::{Need, SequenceNumber, Stall, Worker},
    error::{ensure, error},
};
use slab::Slab;
use std::fmt;

/// The most partitions of one request.
pub const MAX_PARTITIONS: usize = 1 << 26;

pub fn check_shape(partitions: usize, bytes: usize) -> Result<()> {
    ensure!(partitions <= MAX_PARTITIONS, Count, "{partitions} partitions are more than the limit of {MAX_PARTITIONS}");
    ensure!(bytes.is_multiple_of(partitions), Count, "{bytes} bytes do not divide into {partitions} partitions");
    Ok(())
}

#[cold]
pub fn out_of_range(partition: usize, partitions: usize) -> Error {
    error!(Argument, "there is no partition {} in a request of {partitions}", partition as isize)
}

/// What the program has done with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Inactive,
    Active,
    /// It was freed during a round, which runs to its end.
    Finishing,
    Freed,
}

/// Which sides of a pair of requests may still write to the other's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    Unmatched,
    Open,
    /// This side has sent its last packet.
    ClosedHere,
    /// The peer has sent its last packet.
    ClosedThere,
    Closed,
    /// The peer was given up for lost. It may be alive and still write, so the memory that it knows is leaked.
    Lost,
}

/// The life of a send or a receive. It displays as the request's name in messages.
pub struct Lifecycle {
    /// "send to" or "receive from".
    direction: &'static str,
    pub peer: Rank,
    tag: i32,
    /// The peer's number for its request, once that is known.
    pub peer_number: u32,
    /// The round last started, from 1.
    pub round: u64,
    state: State,
    pub connection: Connection,
    /// Why no further round can finish.
    pub failure: Option<Error>,
}

impl Lifecycle {
    pub fn new(direction: &'static str, peer: Rank, tag: i32) -> Self {
        let (state, connection) = (State::Inactive, Connection::Unmatched);
        Self { direction, peer, tag, peer_number: 0, round: 0, state, connection, failure: None }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Active | State::Finishing)
    }

    /// Whether it has no round under way, and will never start another.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.state == State::Freed || self.state == State::Inactive && self.failure.is_some()
    }

    #[inline]
    pub fn start_round(&mut self) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        ensure!(!self.is_active(), Request, "{self}: it is started, and its round has not ended");
        (self.round, self.state) = (self.round + 1, State::Active);
        Ok(())
    }

    #[inline]
    pub fn end_round(&mut self) {
        self.state = if self.state == State::Finishing { State::Freed } else { State::Inactive };
    }

    /// Records a failure under the request's name, unless it has failed before.
    #[cold]
    pub fn fail(&mut self, cause: &Error) {
        let error = Error::new(cause.kind(), format_args!("{self}: {cause}"));
        self.failure.get_or_insert(error);
    }

    /// Sends a packet to the matching request.
    pub fn send(&self, worker: &mut Worker, kind: u8, body: &[u8]) -> SequenceNumber {
        worker.send(self.peer, &Header::new(kind, self.peer_number), body)
    }

    /// Takes note of the peer's last packet.
    pub fn peer_closed(&mut self) {
        let is_last = self.connection == Connection::ClosedHere;
        self.connection = if is_last { Connection::Closed } else { Connection::ClosedThere };
    }

    /// Sends this side's last packet, if that is due.
    fn close(&mut self, worker: &mut Worker, kind: u8) {
        self.connection = match self.connection {
            Connection::Open => Connection::ClosedHere,
            Connection::ClosedThere => Connection::Closed,
            _ => return,
        };
        self.send(worker, kind, self.failure.as_ref().map(Error::to_string).unwrap_or_default().as_bytes());
    }
}

impl fmt::Display for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partitioned {} {}, tag {}", self.direction, self.peer, self.tag)
    }
}

/// The engine's part of a send or of a receive.
pub trait Side {
    /// The kind of its last packet.
    const CLOSED: u8;

    fn life(&self) -> &Lifecycle;

    fn life_mut(&mut self) -> &mut Lifecycle;

    /// Moves the round under way on, and ends it when it has finished or failed. True if anything moved.
    fn advance(&mut self, worker: &mut Worker) -> bool;

    /// Ends the registration of the program's buffer, if that is still to do.
    fn release_buffer(&mut self, worker: &mut Worker);

    /// Frees the library memory that the peer has written to.
    fn free_memory(self, worker: &mut Worker);

    fn need(&self) -> Need;

    fn describe(&mut self, stall: &mut Stall);
}

/// All sends, or all receives, by their numbers.
pub struct Requests<T> {
    pub all: Slab<T>,
    active: Active,
}

impl<T: Side> Requests<T> {
    pub fn new() -> Self {
        Self { all: Slab::new(), active: Active::new() }
    }

    /// The request that a packet of `peer` names.
    pub fn named_by(&mut self, peer: Rank, number: usize) -> Result<&mut T> {
        let found = self.all.get_mut(number).filter(|request| request.life().peer == peer);
        found.ok_or_else(|| error!(Internal, "no partitioned request has the number {number}"))
    }

    /// Counts a new round of a request, and gives the request.
    #[inline]
    pub fn start(&mut self, number: usize) -> Result<&mut T> {
        let request = &mut self.all[number];
        request.life_mut().start_round()?;
        self.active.push(number);
        Ok(request)
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.active.is_empty()
    }

    /// Whether no freed request is still in its round.
    pub fn is_settled(&self) -> bool {
        self.active.iter().all(|number| self.all[number].life().state != State::Finishing)
    }

    /// Advances one request, if it is active.
    #[inline]
    pub fn advance_one(&mut self, worker: &mut Worker, number: usize) {
        let request = &mut self.all[number];
        if request.life().is_active() && request.advance(worker) && !request.life().is_active() {
            self.active.remove(number);
            clean_up(&mut self.all, worker, number);
        }
    }

    /// Makes one pass over the active requests. True if anything moved.
    #[inline]
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        self.active.pass(|number| {
            let request = &mut self.all[number];
            moved |= request.advance(worker);
            if request.life().is_active() {
                return Some((request.life().peer, request.need()));
            }
            clean_up(&mut self.all, worker, number);
            None
        });
        moved
    }

    /// Gives up the program's hold on a request.
    pub fn free(&mut self, worker: &mut Worker, number: usize) {
        let life = self.all[number].life_mut();
        if life.is_active() {
            life.state = State::Finishing;
            self.advance_one(worker, number);
        } else {
            life.state = State::Freed;
            self.clean_up(worker, number);
        }
    }

    /// Closes a request that is over, and removes it once it is freed and both sides have closed.
    pub fn clean_up(&mut self, worker: &mut Worker, number: usize) {
        clean_up(&mut self.all, worker, number);
    }

    pub fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.active.awaited(|number| (self.all[number].life().peer, self.all[number].need()), visit);
    }

    pub fn describe(&mut self, stall: &mut Stall) {
        self.active.iter().for_each(|number| self.all[number].describe(stall));
    }

    /// Fails the requests of a lost peer. A round still succeeds if all of its data had left or arrived.
    pub fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        let numbers = self.all.iter().filter(|(_, request)| request.life().peer == peer).map(|(number, _)| number);
        for number in numbers.collect::<Vec<_>>() {
            self.advance_one(worker, number);
            let Some(life) = self.all.get_mut(number).map(T::life_mut) else { continue };
            life.connection = Connection::Lost;
            life.failure.get_or_insert_with(|| error.clone());
            if life.is_active() { self.advance_one(worker, number) } else { self.clean_up(worker, number) }
        }
    }
}

#[inline]
fn clean_up<T: Side>(all: &mut Slab<T>, worker: &mut Worker, number: usize) {
    if all[number].life().is_over() {
        close(all, worker, number);
    }
}

#[cold]
fn close<T: Side>(all: &mut Slab<T>, worker: &mut Worker, number: usize) {
    all[number].release_buffer(worker);
    let life = all[number].life_mut();
    life.close(worker, T::CLOSED);
    match (life.state, life.connection) {
        (State::Freed, Connection::Closed) => all.remove(number).free_memory(worker),
        (State::Freed, Connection::Lost) => drop(all.remove(number)),
        _ => {}
    }
}

/// The error of a round whose other side has gone. Ranks give up their requests when a peer is lost, so after a loss it
/// names that as the cause.
#[cold]
pub fn closed_by_peer(worker: &Worker, what: &str) -> Error {
    match worker.health().first_loss() {
        Some(loss) => error!(PeerLost, "{what}, after a loss: {loss}"),
        None => error!(Request, "{what}"),
    }
}
