//! One-sided windows (MPI 5.0, chapter 12).
//!
//! Each rank has its part of the window's memory and a block of [`control`] words, and knows every member's card. An
//! origin reaches a target in one of three ways:
//!
//! - **Mapped** memory by load and store, without the engine or its lock.
//! - By the fabric's writes, reads and atomics, counted on a [`link`].
//! - By messages that the target's engine [`serve`]s: accumulates, finely scattered data, and small accesses that
//!   travel behind a lock request or a fence.
//!
//! If any two members are joined by a network with its own atomics, all members, the owner too, change lock words and
//! promised integers through the NIC. Otherwise only CPUs change them.

mod access;
mod active;
mod agenda;
mod control;
mod copy;
mod create;
mod dynamic;
mod epoch;
mod link;
mod nic;
mod notify;
mod order;
mod own;
mod passive;
mod plain;
mod protocol;
mod serve;
mod stall;
mod transfer;
mod update;
mod wire;

pub use access::Place;
pub use active::Assertions;
pub use control::{COUNTERS, Lock};
pub use create::{Flavor, Options, Segment, Terms};
pub use protocol::Windows;

use crate::{
    Error, Rank, Result,
    engine::{Engine, Worker},
    error::error,
    group::Group,
};
use control::Control;
use epoch::{Epoch, EpochCell};
use link::{Link, Mark};
use protocol::{State, Wait};
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering},
};
use wire::{Card, Head, Kind};

/// Some members, by their positions in the window's group.
type Positions = smallvec::SmallVec<[usize; 8]>;

/// A member, as an origin sees it.
struct Target {
    /// Where its memory and its words are mapped, from the first use on. Null where they are not.
    data: AtomicPtr<u8>,
    control: AtomicPtr<u8>,
    is_located: AtomicBool,
    epoch: EpochCell,
    card: Card,
}

impl Target {
    #[inline]
    fn epoch(&self) -> Epoch {
        self.epoch.get()
    }

    #[inline]
    fn data(&self) -> *mut u8 {
        // Pairs with the store in `Window::locate`.
        self.data.load(Ordering::Acquire)
    }

    #[inline]
    fn control(&self) -> Option<Control> {
        // Pairs with the store in `Window::locate`.
        let base = self.control.load(Ordering::Acquire);
        // SAFETY: the engine keeps its mappings, and the target its words until all members have freed the window.
        (!base.is_null()).then(|| unsafe { Control::new(base) })
    }
}

/// What a window's callers share with its engine.
struct Members {
    group: Group,
    /// This rank's position.
    index: usize,
    /// As in [`Routes`].
    all_mapped: bool,
    targets: Box<[Target]>,
}

/// What the routes between the members allow. All members agree on it.
#[derive(Clone, Copy)]
struct Routes {
    /// Lock words and promised integers belong to the NIC.
    nic: bool,
    /// Writes and reads on the network need no CPU at the target.
    offloaded: bool,
    /// No member maps another, and they are so few that a fence is a message to each.
    fence_by_message: bool,
    /// No origin ever needs this rank's engine.
    all_mapped: bool,
}

/// A rank's handle of a window. Any thread may call it. Targets are positions in its group.
///
/// Dropping it waits for nobody: the window closes, and its memory goes, once all members have dropped or freed it.
pub struct Window {
    members: Arc<Members>,
    /// The epoch of a fence or of a lock on all.
    everyone: EpochCell,
    /// Every accumulate is on aligned 8-byte integers.
    integers: bool,
    routes: Routes,
    flavor: Flavor,
    /// A lock may have been asked for and not yet granted.
    has_lazy_locks: AtomicBool,
    /// Counts flushes of mapped targets, roughly.
    flushes: AtomicU32,
    /// A count without these bits gives others a turn.
    turn_mask: u32,
    /// Set by `start`, and cleared when `complete` has finished.
    has_started: AtomicBool,
    /// The targets of `start`, until a thread takes them to complete.
    started: Mutex<Option<Positions>>,
    engine: Arc<Engine>,
    number: u32,
}

impl Window {
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn group(&self) -> &Group {
        &self.members.group
    }

    /// This rank's position in the group.
    pub fn rank(&self) -> usize {
        self.members.index
    }

    pub fn size(&self) -> usize {
        self.members.targets.len()
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// Whether all members have promised that accumulates are on 8-byte integers only.
    pub fn has_integers_only(&self) -> bool {
        self.integers
    }

    #[inline]
    fn target(&self, index: usize) -> Result<&Target> {
        self.members.targets.get(index).ok_or_else(|| self.no_such_rank(index))
    }

    #[cold]
    fn no_such_rank(&self, index: usize) -> Error {
        error!(Rank, "there is no rank {} in a window of {}", index as isize, self.size())
    }

    #[inline]
    fn peer(&self, index: usize) -> Rank {
        self.members.group.member(index)
    }

    /// The target, with whatever of it can be mapped.
    #[inline]
    fn located(&self, index: usize) -> Result<&Target> {
        let target = self.target(index)?;
        // Pairs with the store in `locate`.
        if !target.is_located.load(Ordering::Acquire) {
            self.locate(index, target)?;
        }
        Ok(target)
    }

    #[cold]
    fn locate(&self, index: usize, target: &Target) -> Result<()> {
        let (peer, card) = (self.peer(index), &target.card);
        self.engine.with_worker(|worker| {
            if !worker.is_network(peer) || self.flavor == Flavor::Shared {
                let control = worker.map(peer, &card.control, control::SIZE)?;
                target.control.store(control.unwrap_or_default(), Ordering::Release);
                let data = match self.flavor {
                    Flavor::Dynamic => None,
                    Flavor::Shared => worker.map(self.peer(0), &card.data, card.size as usize)?,
                    _ if card.size == 0 => Some(std::ptr::dangling_mut()),
                    _ => worker.map(peer, &card.data, card.size as usize)?,
                };
                target.data.store(data.unwrap_or_default(), Ordering::Release);
            }
            target.is_located.store(true, Ordering::Release);
            Ok(())
        })
    }

    /// Runs `work` under the engine's lock. What it posts may wait for a later call.
    #[inline(always)]
    fn with_state<R>(&self, work: impl FnOnce(&mut State, &mut Worker) -> Result<R>) -> Result<R> {
        self.engine.with_held(|windows: &mut Windows, worker| {
            windows.with(worker, self.number, work).unwrap_or_else(|| Err(freed()))
        })
    }

    /// Runs `work` on the link to a target that is not lost, and waits if the link is full then.
    #[inline(always)]
    fn with_link<R>(&self, index: usize, work: impl FnOnce(&mut Link, &mut Worker) -> R) -> Result<R> {
        let (result, is_full) = self.with_state(|state, worker| {
            state.link(index, |link| link.check(worker).map(|()| (work(link, worker), link.is_full(worker))))
        })?;
        if is_full {
            self.relieve(index)?;
        }
        Ok(result)
    }

    #[cold]
    fn relieve(&self, index: usize) -> Result<()> {
        self.reach(index, Link::flush)
    }

    /// Makes progress until `step` has an answer. It runs at once, and under the engine's lock.
    #[inline]
    fn wait<R>(&self, wait: Wait, mut step: impl FnMut(&mut State, &mut Worker) -> Result<Option<R>>) -> Result<R> {
        let mut key = None;
        self.engine.wait_with(|windows: &mut Windows, worker| {
            let answer = windows.with(worker, self.number, &mut step).unwrap_or_else(|| Err(freed()));
            let answer = answer.transpose();
            match (&answer, key) {
                (None, None) => key = Some(windows.waits.insert((self.number, wait))),
                (Some(_), Some(key)) => _ = windows.waits.remove(key),
                _ => {}
            }
            answer
        })
    }

    /// [`Window::wait`] for a store by another CPU, which asks its writer for a [`Window::signal_waiter`].
    fn watch<R>(&self, wait: Wait, mut step: impl FnMut(&mut State, &mut Worker) -> Result<Option<R>>) -> Result<R> {
        let mut own = None;
        let outcome = self.wait(wait, |state, worker| {
            let answer = step(state, worker)?;
            if answer.is_none() && own.is_none() {
                own.insert(state.control()).watchers().fetch_add(1, Ordering::Relaxed);
            }
            Ok(answer)
        });
        own.inspect(|own| _ = own.watchers().fetch_sub(1, Ordering::Relaxed));
        outcome
    }

    /// Wakes a member that may be asleep over a store of this thread. That only saves time: every sleep has a timeout.
    #[inline]
    fn signal_waiter(&self, index: usize) {
        let control = self.located(index).ok().and_then(Target::control);
        if control.is_some_and(|control| control.watchers().load(Ordering::Relaxed) != 0) {
            self.send_nudge(index);
        }
    }

    #[cold]
    fn send_nudge(&self, index: usize) {
        // The call that waits for a lost member says so.
        let _ = self.with_link(index, |link, worker| {
            if !worker.is_network(link.rank) {
                link.tell(worker, Head::new(Kind::Nudge), &[]);
            }
        });
    }

    /// The words of a member of a window that is all mapped.
    #[inline]
    fn mapped_control(&self, index: usize) -> Result<Control> {
        self.located(index)?.control().ok_or_else(|| error!(Internal, "the words of rank {index} are not mapped"))
    }

    /// Takes a mark on the link to a target, and waits for it.
    #[inline]
    fn reach(&self, index: usize, take: impl FnOnce(&mut Link, &mut Worker) -> Mark) -> Result<()> {
        let (mut take, mut mark) = (Some(take), Mark::default());
        self.wait(Wait::Target(self.peer(index)), |state, worker| {
            state.link(index, |link| {
                link.check(worker)?;
                if let Some(take) = take.take() {
                    mark = take(link, worker);
                    worker.push();
                }
                Ok(link.reach(worker, &mark).then_some(()))
            })
        })
    }

    /// Takes a mark on every link, and waits for them all.
    fn reach_all(&self, take: impl Fn(&mut Link, &mut Worker) -> Mark) -> Result<()> {
        let mut marks = None;
        self.wait(Wait::Targets, |state, worker| {
            let marks = marks.get_or_insert_with(|| state.mark_all(worker, &take));
            Ok(state.reach_all(worker, marks)?.then_some(()))
        })
    }
}

#[cold]
fn freed() -> Error {
    error!(Window, "the window has been freed")
}
