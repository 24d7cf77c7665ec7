//! Performance variables. Each is one `unsigned long long` for the whole process, and is 0 before it has joined its job.
//!
//! The library's counts only rise. A handle keeps its own value from their differences, so sessions do not affect each other.

use std::sync::Mutex;

use super::shared::{Answer, Handles, Refusal};
use crate::{
    engine::Engine,
    message::{self, statistics},
    mpi::prelude::*,
    runtime::Runtime,
};

pub struct Variable {
    pub name: &'static str,
    pub description: &'static str,
    pub class: i32,
    pub category: &'static str,
    read: fn(&Engine) -> u64,
}

const LEVEL: i32 = MPI_T_PVAR_CLASS_LEVEL;
const COUNTER: i32 = MPI_T_PVAR_CLASS_COUNTER;
const AGGREGATE: i32 = MPI_T_PVAR_CLASS_AGGREGATE;

macro_rules! variables {
    ($($category:literal $class:ident $name:literal $description:literal $read:expr;)*) => {
        &[$(Variable { name: $name, description: $description, class: $class, category: $category, read: $read }),*]
    };
}

pub static VARIABLES: &[Variable] = variables! {
    "message" LEVEL "posted_receives" "The receives that wait for a message."
        |engine| statistics(engine).posted as u64;
    "message" LEVEL "unexpected_messages" "The messages that wait for a receive."
        |engine| statistics(engine).unexpected as u64;
    "message" AGGREGATE "inline_bytes" "The bytes of messages that were sent inline."
        |engine| statistics(engine).sent.inline;
    "message" AGGREGATE "eager_bytes" "The bytes of longer messages that were sent without waiting, as copies."
        |engine| statistics(engine).sent.eager;
    "message" AGGREGATE "direct_placement_bytes" "The bytes of messages that were sent by direct placement."
        |engine| statistics(engine).sent.placed;
    "message" AGGREGATE "rendezvous_bytes" "The bytes of messages that were sent by a rendezvous."
        |engine| statistics(engine).sent.rendezvous;
    "memory" COUNTER "registrations" "The registrations with the network, of the program's memory and of the library's."
        |engine| engine.registry().counts().registrations;
    "memory" COUNTER "deregistrations" "The registrations that have ended."
        |engine| engine.registry().counts().deregistrations;
    "memory" COUNTER "refused_registrations" "The times that the network refused memory, which was then copied."
        |engine| engine.registry().counts().refusals;
    "memory" COUNTER "cache_hits" "The buffers that found a registration."
        |engine| engine.registry().counts().hits;
    "memory" COUNTER "cache_misses" "The buffers that had to be registered."
        |engine| engine.registry().counts().misses;
    "memory" COUNTER "cache_evictions" "The cached registrations that were dropped to make room."
        |engine| engine.registry().counts().evictions;
    "memory" COUNTER "cache_invalidations" "The cached registrations whose memory was unmapped, moved or discarded."
        |engine| engine.registry().counts().invalidations;
    "memory" LEVEL "cached_bytes" "The bytes that the cached registrations cover."
        |engine| engine.registry().counts().cached_bytes;
    "job" LEVEL "local_connections" "The other ranks that this rank has used through shared memory."
        |engine| connections(engine, true);
    "job" LEVEL "network_connections" "The other ranks that this rank has used through the network."
        |engine| connections(engine, false);
};

fn connections(engine: &Engine, is_local: bool) -> u64 {
    engine.with_worker(|worker| {
        let others = worker.connected().filter(|&peer| peer != worker.rank());
        others.filter(|&peer| worker.capabilities(peer).mapped_memory == is_local).count() as u64
    })
}

impl Variable {
    /// A level is always on and cannot be written. The others are started, stopped and reset.
    pub fn is_level(&self) -> bool {
        self.class == LEVEL
    }

    fn now(&self) -> u64 {
        Runtime::get().map_or(0, |runtime| (self.read)(runtime.engine()))
    }
}

/// The object behind a handle of a variable.
pub struct Meter {
    variable: &'static Variable,
    /// Its value when it was last stopped, started or written.
    value: u64,
    /// The library's count at that time, if it runs.
    since: Option<u64>,
}

pub type Session = Handles<Meter>;

pub static SESSIONS: Mutex<Handles<Session>> = Mutex::new(Handles::new(MPI_T_ERR_INVALID_SESSION));

/// Makes the library count all that the handles ask for. It is called for a new handle, and when the process joins its job.
pub fn start_counting() {
    let is_inline = |(_, meter): (_, &mut Meter)| meter.variable.name == "inline_bytes";
    if let Some(runtime) = Runtime::get()
        && lock(&SESSIONS).iter().any(|(_, session)| session.iter().any(is_inline))
    {
        message::count_inline_bytes(runtime.engine());
    }
}

impl Meter {
    pub fn new(variable: &'static Variable) -> Self {
        Self { variable, value: 0, since: variable.is_level().then_some(0) }
    }

    pub fn read(&self) -> u64 {
        self.since.map_or(self.value, |since| self.value.wrapping_add(self.variable.now() - since))
    }

    /// Gives the present value, and sets another in the same moment.
    pub fn replace(&mut self, value: u64) -> Answer<u64> {
        if self.variable.is_level() {
            return Err(Refusal(MPI_T_ERR_PVAR_NO_WRITE));
        }
        self.catch_up();
        Ok(std::mem::replace(&mut self.value, value))
    }

    pub fn set_running(&mut self, is_running: bool) -> Answer {
        if self.variable.is_level() {
            return Err(Refusal(MPI_T_ERR_PVAR_NO_STARTSTOP));
        }
        self.catch_up();
        self.since = is_running.then(|| self.since.unwrap_or_else(|| self.variable.now()));
        Ok(())
    }

    fn catch_up(&mut self) {
        if let Some(since) = &mut self.since {
            let now = self.variable.now();
            self.value = self.value.wrapping_add(now - std::mem::replace(since, now));
        }
    }
}
