//! Events, from where they happen to where a tool may hear of them.
//!
//! They happen under the engine's lock, often on the progress thread, where no code of the program may run. So they wait
//! in a bounded queue.

use super::{
    record::lock,
    switch::{self, Use},
};
use crate::Rank;
use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// More events than this between two calls are only counted.
const CAPACITY: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Connection,
    PeerLost,
    Rendezvous,
}

pub const KINDS: usize = Kind::Rendezvous as usize + 1;

#[derive(Clone, Copy)]
pub struct Event {
    pub kind: Kind,
    /// See [`timestamp`].
    pub time: i64,
    pub peer: Rank,
    /// These two are 0 unless the event is about a message.
    pub tag: i32,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Batch {
    /// In the order of their times.
    pub events: Vec<Event>,
    /// How many later ones of each kind were dropped.
    pub dropped: [i64; KINDS],
}

static QUEUE: Mutex<Batch> = Mutex::new(Batch { events: Vec::new(), dropped: [0; KINDS] });
/// A hint that saves taking the queue's lock. It changes only under that lock.
static HAS_EVENTS: AtomicBool = AtomicBool::new(false);

/// The nanoseconds of the system's monotonic clock.
pub fn timestamp() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// Says whether anybody listens.
pub fn listen(is_listening: bool) {
    switch::set(Use::Events, is_listening);
}

#[inline]
pub fn raise(kind: Kind, peer: Rank, tag: i32, bytes: usize) {
    if switch::has(Use::Events) {
        keep(kind, peer, tag, bytes);
    }
}

#[cold]
fn keep(kind: Kind, peer: Rank, tag: i32, bytes: usize) {
    let mut queue = lock(&QUEUE);
    if queue.events.len() < CAPACITY {
        queue.events.push(Event { kind, time: timestamp(), peer, tag, bytes });
    } else {
        queue.dropped[kind as usize] += 1;
    }
    HAS_EVENTS.store(true, Relaxed);
}

#[inline]
pub fn any() -> bool {
    HAS_EVENTS.load(Relaxed)
}

pub fn take() -> Batch {
    let mut queue = lock(&QUEUE);
    HAS_EVENTS.store(false, Relaxed);
    std::mem::take(&mut queue)
}
