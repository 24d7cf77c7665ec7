//! The installed protocols, and which of them are busy.

use super::{Activity, Callback, Installed, Protocol, Worker, worker::Continuation};
use crate::{Error, Rank};
use std::any::TypeId;

const CHANNELS: usize = 5;

struct Slot {
    protocol: Box<dyn Protocol>,
    /// The protocol's type, which is kept here so that checking it needs no virtual call.
    id: TypeId,
}

#[derive(Default)]
pub struct Protocols {
    /// The protocols, by channel.
    slots: [Option<Slot>; CHANNELS],
    /// A bit for each channel whose protocol has work pending.
    busy: u32,
}

impl Protocols {
    pub fn install<P: Installed>(&mut self, worker: &Worker) {
        self.slots[P::CHANNEL as usize] = Some(Slot { protocol: Box::new(P::new(worker)), id: TypeId::of::<P>() });
    }

    pub fn any_busy(&self) -> bool {
        self.busy != 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Protocol> {
        self.slots.iter().flatten().map(|slot| &*slot.protocol)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut dyn Protocol> {
        self.slots.iter_mut().flatten().map(|slot| &mut *slot.protocol)
    }

    /// Runs `work` on the protocol of type `P`.
    #[inline(always)]
    pub fn run<P: Installed, R>(&mut self, worker: &mut Worker, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
        let slot = self.slots[P::CHANNEL as usize].as_mut().filter(|slot| slot.id == TypeId::of::<P>());
        let protocol: *mut dyn Protocol = &mut *slot.expect("the protocol is installed").protocol;
        #[allow(unsafe_code)]
        // SAFETY: the slot holds a `P`, by its type id.
        let protocol = unsafe { &mut *protocol.cast::<P>() };
        let result = work(protocol, worker);
        self.busy |= u32::from(protocol.is_busy()) << P::CHANNEL as u32;
        result
    }

    /// Lets a protocol go on after its work outside the lock.
    pub fn resume(&mut self, worker: &mut Worker, Continuation(id, resume): Continuation) {
        let channel = self.slots.iter().position(|slot| slot.as_ref().is_some_and(|slot| slot.id == id));
        resume(channel.and_then(|channel| self.activate(channel)).expect("the protocol is installed"), worker);
    }

    /// The protocol of a channel, which is advanced from now on until it is idle.
    #[inline(always)]
    pub fn activate(&mut self, channel: usize) -> Option<&mut dyn Protocol> {
        let slot = self.slots.get_mut(channel)?.as_mut()?;
        self.busy |= 1 << channel;
        Some(&mut *slot.protocol)
    }

    /// Advances each busy protocol, and returns whether anything moved. `call` gets the callbacks that they ask for.
    #[inline(always)]
    pub fn advance(&mut self, worker: &mut Worker, mut call: impl FnMut(&mut Worker, Callback)) -> bool {
        let (mut left, mut moved) = (self.busy, false);
        while left != 0 {
            let channel = left.trailing_zeros() as usize;
            left &= left - 1;
            let Some(Slot { protocol, .. }) = &mut self.slots[channel] else { continue };
            match protocol.advance(worker) {
                Activity::Idle => self.busy &= !(1 << channel),
                Activity::Waiting => {}
                Activity::Moved => moved = true,
                Activity::Calls => {
                    std::iter::from_fn(|| protocol.next_callback()).for_each(|callback| call(worker, callback));
                    moved = true;
                }
            }
        }
        moved
    }

    pub fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        self.iter_mut().for_each(|protocol| protocol.peer_lost(worker, peer, error));
    }
}
