//! Events: their types, the tools' registrations, and the calls of their callbacks.
//!
//! Callbacks run at the end of a call of the program, on its thread, one at a time and with no lock held. So any level of
//! safety will do, and the least demanding callback of a registration is the one that runs.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::shared::{Answer, Handles, Refusal};
use crate::{
    mpi::prelude::*,
    profile::events::{self, Batch, Event, Kind},
};

/// `MPI_T_CB_REQUIRE_NONE`, and all values of `MPI_T_cb_safety`.
const NO_REQUIREMENT: TCbSafety = 0;
const SAFETY_LEVELS: [TCbSafety; 4] = [NO_REQUIREMENT, 3, 15, 63];

/// The name, the datatype, the offset and the size of each element. A type has the first few.
pub const ELEMENTS: [(&str, Datatype, usize, usize); 3] =
    [("peer", MPI_INT, 0, 4), ("tag", MPI_INT, 4, 4), ("bytes", MPI_COUNT, 8, 8)];

pub struct Type {
    pub name: &'static str,
    pub description: &'static str,
    pub category: &'static str,
    pub elements: usize,
    kind: Kind,
}

pub static TYPES: [Type; events::KINDS] = [
    Type {
        name: "connection_opened",
        description: "This rank uses a peer for the first time. The element is the peer's world rank.",
        category: "job",
        elements: 1,
        kind: Kind::Connection,
    },
    Type {
        name: "peer_lost",
        description: "This rank gives a peer up. The element is the peer's world rank.",
        category: "job",
        elements: 1,
        kind: Kind::PeerLost,
    },
    Type {
        name: "rendezvous_started",
        description: "A send has to wait for its receive. The elements are the peer's world rank, the tag and the bytes.",
        category: "message",
        elements: 3,
        kind: Kind::Rendezvous,
    },
];

#[derive(Default)]
struct Callbacks {
    /// By their levels of safety.
    on_event: BTreeMap<TCbSafety, (Function<TEventCbFunction>, Opaque)>,
    on_dropped: Option<Function<TEventDroppedCbFunction>>,
    on_free: Option<(Function<TEventFreeCbFunction>, TEventRegistration, Opaque)>,
}

/// A delivery holds a reference, so the free callback runs after all others.
pub struct Registration {
    kind: Kind,
    /// Earlier events are not for it.
    since: i64,
    callbacks: Mutex<Callbacks>,
}

static REGISTRATIONS: Mutex<Handles<Arc<Registration>>> = Mutex::new(Handles::new(MPI_T_ERR_INVALID_HANDLE));
/// The event whose callbacks are running.
static INSTANCES: Mutex<Handles<Event>> = Mutex::new(Handles::new(MPI_T_ERR_INVALID_HANDLE));
static IS_DELIVERING: AtomicBool = AtomicBool::new(false);

pub fn register(of: &Type) -> TEventRegistration {
    let registration = Registration { kind: of.kind, since: events::timestamp(), callbacks: Mutex::default() };
    let mut registrations = lock(&REGISTRATIONS);
    events::listen(true);
    registrations.insert(Arc::new(registration))
}

pub fn registration(handle: TEventRegistration) -> Answer<Arc<Registration>> {
    lock(&REGISTRATIONS).get(handle).cloned()
}

pub fn free(handle: TEventRegistration, data: Opaque, function: Option<Function<TEventFreeCbFunction>>) -> Answer {
    deliver();
    let mut registrations = lock(&REGISTRATIONS);
    let registration = registrations.remove(handle)?;
    events::listen(registrations.iter().next().is_some());
    drop(registrations);
    let on_free = function.map(|function| (function, handle, data));
    *lock(&registration.callbacks) = Callbacks { on_free, ..Callbacks::default() };
    Ok(())
}

pub fn free_all() {
    let mut registrations = lock(&REGISTRATIONS);
    events::listen(false);
    registrations.clear();
}

pub fn check_safety(safety: TCbSafety) -> Answer {
    if SAFETY_LEVELS.contains(&safety) { Ok(()) } else { Err(Refusal(MPI_T_ERR_INVALID)) }
}

impl Registration {
    pub fn set_callback(&self, safety: TCbSafety, function: Option<Function<TEventCbFunction>>, data: Opaque) {
        let on_event = &mut lock(&self.callbacks).on_event;
        match function {
            Some(function) => on_event.insert(safety, (function, data)),
            None => on_event.remove(&safety),
        };
    }

    pub fn set_dropped_handler(&self, function: Option<Function<TEventDroppedCbFunction>>) {
        lock(&self.callbacks).on_dropped = function;
    }

    fn callback(&self) -> Option<(Function<TEventCbFunction>, Opaque)> {
        lock(&self.callbacks).on_event.values().next().copied()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let on_free = lock(&self.callbacks).on_free.take();
        if let Some((function, handle, data)) = on_free {
            (function.adapter)(function.code, handle, NO_REQUIREMENT, data);
        }
    }
}

pub fn instance(handle: TEventInstance) -> Answer<Event> {
    lock(&INSTANCES).get(handle).copied()
}

/// The elements of an event at their offsets, and how many they are.
pub fn contents(event: &Event) -> (Vec<u8>, usize) {
    let all = [&event.peer.0.to_ne_bytes()[..], &event.tag.to_ne_bytes(), &event.bytes.to_ne_bytes()].concat();
    let count = TYPES.iter().find(|it| it.kind == event.kind).map_or(1, |it| it.elements);
    let (_, _, offset, size) = ELEMENTS[count - 1];
    (all[..offset + size].into(), count)
}

/// Runs the callbacks of the events that have happened, unless callbacks are running already.
#[inline]
pub fn deliver() {
    // The swap pairs with the store in `deliver_all`, so that one thread's callbacks follow another's.
    if events::any() && !IS_DELIVERING.swap(true, Ordering::Acquire) {
        deliver_all();
    }
}

#[cold]
fn deliver_all() {
    struct Turn;
    impl Drop for Turn {
        fn drop(&mut self) {
            lock(&INSTANCES).clear();
            IS_DELIVERING.store(false, Ordering::Release);
        }
    }
    let (_turn, Batch { events, dropped }) = (Turn, events::take());
    let registrations: Vec<_> = lock(&REGISTRATIONS).iter().map(|(handle, it)| (handle, it.clone())).collect();
    for event in events {
        let instance = lock(&INSTANCES).insert(event);
        for (handle, registration) in registrations.iter().filter(|(_, it)| it.kind == event.kind) {
            if let Some((function, data)) = registration.callback().filter(|_| registration.since <= event.time) {
                (function.adapter)(function.code, instance, *handle, NO_REQUIREMENT, data);
            }
        }
        lock(&INSTANCES).clear();
    }
    for (handle, registration) in &registrations {
        let (count, on_dropped) = (dropped[registration.kind as usize], lock(&registration.callbacks).on_dropped);
        if let (1.., Some(function)) = (count, on_dropped) {
            let data = registration.callback().map_or(MPI_BOTTOM, |(_, data)| data);
            (function.adapter)(function.code, count, *handle, 0, NO_REQUIREMENT, data);
        }
    }
}
