//! The steps of each operation on the simulated network, and their order.
//!
//! Every step gets a time of its own when the operation leaves. The only bounds on those times are the interface's
//! promises, for which a connection records when its writes, all its stores, its messages and each of its atomics
//! take effect.

#![allow(unsafe_code)]

use super::{
    Nic,
    network::{Arrival, Ends, Held, Network, Ordered},
    scheduler::{self, Cue, now},
};
use crate::{
    Rank,
    fabric::{Access, Local, Op, Remote, RemoteKey},
};
use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    time::Duration,
};

/// One operation on its way.
#[derive(Clone, Copy)]
struct Transfer {
    ends: Ends,
    /// When it has left the origin's NIC.
    sent: Duration,
    /// Set if the origin expects a completion.
    sequence: Option<u64>,
}

impl Network {
    /// Sends an operation that was held.
    pub(super) fn launch(&mut self, from: Rank, Held { to, mut op, mut copy, sequence }: Held) {
        if self.chance(self.conditions.damage) {
            match (&mut op, &mut copy) {
                (Op::Send { .. }, Some(bytes)) if self.chance(15) => {
                    bytes.resize(self.rng.usize(1..bytes.len() + 9), 0)
                }
                (_, Some(bytes)) => self.damage(bytes),
                (Op::Signal { value, .. } | Op::Add { value, .. }, _) => self.damage(bytemuck::bytes_of_mut(value)),
                _ => {}
            }
        }
        let len = match op {
            Op::Write { from: local, .. } | Op::Read { into: local, .. } => local.len,
            _ => copy.as_ref().map_or(8, Vec::len),
        };
        let busy =
            self.conditions.gap + Duration::from_nanos(1000 * len as u64 / self.conditions.bytes_per_microsecond);
        let node = self.node(from);
        node.sending_until = node.sending_until.max(now()) + busy;
        node.traffic.bytes += len as u64;
        let transfer = Transfer { ends: Ends { from, to }, sent: node.sending_until, sequence };
        match op {
            Op::Send { .. } => self.send(transfer, copy.unwrap_or_default()),
            Op::Write { from, to } => self.write(transfer, from, copy, to),
            Op::Read { into, from } => self.read(transfer, into, from),
            Op::Signal { at, value } => self.update(transfer, at, false, None, move |_| Some(value)),
            Op::Add { at, value } => self.update(transfer, at, true, None, move |old| Some(old.wrapping_add(value))),
            Op::FetchAdd { at, value, result } => {
                self.update(transfer, at, true, Some(result), move |old| Some(old.wrapping_add(value)));
            }
            Op::CompareSwap { at, expected, value, result } => {
                self.update(transfer, at, true, Some(result), move |old| (old == expected).then_some(value));
            }
            Op::Flush => {
                let time = self.after_stores(transfer);
                self.at_target(time, transfer.ends, move |network| network.answer(transfer, |_| {}));
            }
        }
    }

    /// Changes a bit, or sets a field to an extreme, where headers lie.
    fn damage(&mut self, bytes: &mut [u8]) {
        let width = 1 << self.rng.u8(..4);
        let reach = bytes.len().min(1 << self.rng.u8(2..9));
        let start = self.rng.usize(..reach) / width * width;
        let end = bytes.len().min(start + width);
        match self.rng.u8(..5) {
            0 => bytes[start..end].fill(0),
            1 => bytes[start..end].fill(0xff),
            2 => bytes[start] = self.rng.u8(..20),
            _ => bytes[self.rng.usize(start..end)] ^= 1 << self.rng.u8(..8),
        }
    }

    fn after_stores(&mut self, transfer: Transfer) -> Duration {
        (transfer.sent + self.flight()).max(self.connection(transfer.ends).stores_until)
    }

    /// An atomic follows writes, and atomics on its word unless both only add.
    fn atomic_time(&mut self, transfer: Transfer, address: u64, fetches: bool) -> Duration {
        let (earliest, connection, now) = (transfer.sent + self.flight(), self.connection(transfer.ends), now());
        connection.atomics.retain(|&(_, time, _)| time >= now);
        let before = connection.atomics.iter().filter(|other| other.0 == address && (fetches || other.2));
        before.map(|other| other.1).fold(earliest.max(connection.writes_until), Duration::max)
    }

    /// A step that the target's NIC takes at `time`, or its software in the first poll from then on.
    fn at_target(&mut self, time: Duration, ends: Ends, step: impl FnOnce(&mut Self) + 'static) {
        match self.conditions.nic {
            Nic::Offloaded => self.at(time, ends, step),
            Nic::Software => self.at(time, ends, move |network| network.deliver(ends, Arrival::Work(Box::new(step)))),
        }
    }

    /// Makes room in the connection's queue.
    fn retire(&mut self, ends: Ends) {
        let connection = self.connection(ends);
        connection.under_way -= 1;
        if connection.under_way + 1 >= self.conditions.queue_depth {
            scheduler::notify(ends.from, Cue::Traffic);
        }
    }

    /// Reports the completion, if one is expected, some time after `earliest`.
    fn complete(&mut self, Transfer { ends, sequence, .. }: Transfer, earliest: Duration) {
        if let Some(sequence) = sequence {
            let time = earliest + self.lateness();
            self.at(time, ends, move |network| {
                network.node(ends.from).completed.push((ends.to, sequence));
                scheduler::notify(ends.from, Cue::Traffic);
            });
        }
    }

    /// Ends an operation whose completion comes from the target. `fill` stores what it fetched.
    fn answer(&mut self, transfer: Transfer, fill: impl FnOnce(&mut Self) + 'static) {
        self.connection(transfer.ends).unanswered -= 1;
        self.retire(transfer.ends);
        let time = now() + self.flight();
        self.at(time, transfer.ends, fill);
        self.complete(transfer, time);
    }

    /// Records a store by a rank's NIC. The NIC's own atomics in progress see it, and the rank's polling threads wake.
    fn stored(&mut self, rank: Rank, start: *mut u8, len: usize) {
        for (_, (address, believed)) in &mut self.node(rank).open_atomics {
            if *address < start.addr() + len && start.addr() < *address + 8 {
                // SAFETY: the word overlaps the registered bytes just written, and is aligned.
                *believed = unsafe { start.with_addr(*address).cast::<u64>().read() };
            }
        }
        scheduler::notify(rank, Cue::Traffic);
    }

    fn pieces(&mut self, len: usize) -> Vec<Range<usize>> {
        let mut cuts = vec![0, len];
        if self.chance(self.conditions.tearing) {
            cuts.extend((0..self.rng.usize(1..4)).map(|_| self.rng.usize(..len)));
            cuts.sort_unstable();
            cuts.dedup();
        }
        cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    fn send(&mut self, transfer: Transfer, bytes: Vec<u8>) {
        let ends = transfer.ends;
        let time = self.after_stores(transfer).max(self.connection(ends).messages_until);
        self.connection(ends).messages_until = time;
        self.at(time, ends, move |network| {
            network.retire(ends);
            network.deliver(ends, Arrival::Ordered(Ordered::Message(bytes)));
        });
        self.complete(transfer, transfer.sent);
    }

    fn write(&mut self, transfer: Transfer, from: Local, copy: Option<Vec<u8>>, to: Remote) {
        let (ends, is_copied) = (transfer.ends, copy.is_some());
        let bytes = Rc::new(RefCell::new(copy.unwrap_or_default()));
        let taken = if is_copied { transfer.sent } else { transfer.sent + self.lateness() };
        if !is_copied {
            let bytes = bytes.clone();
            self.at(taken, ends, move |network| {
                if network.is_lent(ends, from, Access::Source) {
                    // SAFETY: the source is lent until the write is complete.
                    bytes.replace(unsafe { std::slice::from_raw_parts(from.ptr, from.len) }.to_vec());
                }
            });
        }
        self.complete(transfer, taken);
        if to == Remote::PLACED {
            let time = (taken + self.flight()).max(self.connection(ends).messages_until);
            self.connection(ends).messages_until = time;
            return self.at(time, ends, move |network| {
                network.retire(ends);
                network.deliver(ends, Arrival::Ordered(Ordered::Placed(bytes.take())));
            });
        }
        let pieces = self.pieces(from.len);
        let left = Rc::new(Cell::new(pieces.len()));
        for piece in pieces {
            let (time, bytes, left) = (taken + self.flight(), bytes.clone(), left.clone());
            let connection = self.connection(ends);
            (connection.stores_until, connection.writes_until) =
                (connection.stores_until.max(time), connection.writes_until.max(time));
            self.at_target(time, ends, move |network| {
                let Some(target) = network.reach(ends, to, from.len) else { return };
                let target = target.wrapping_add(piece.start);
                // SAFETY: the piece lies in a live registration.
                unsafe { target.copy_from(bytes.borrow()[piece.clone()].as_ptr(), piece.len()) };
                network.stored(ends.to, target, piece.len());
                if left.replace(left.get() - 1) == 1 {
                    network.retire(ends);
                }
            });
        }
    }

    /// Stores a placed write, now that the messages before it are handled.
    pub(super) fn place(&mut self, ends: Ends, bytes: &[u8]) {
        let key = self.connection(ends).placement;
        let base = self.node(ends.to).registrations.get(&key).map_or(0, |region| region.base as u64);
        if let Some(target) = self.reach(ends, Remote { base, network: RemoteKey(key), ..Remote::PLACED }, bytes.len())
        {
            // SAFETY: the bytes fit a live registration.
            unsafe { target.copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }

    fn read(&mut self, transfer: Transfer, into: Local, from: Remote) {
        let (ends, pieces) = (transfer.ends, self.pieces(into.len));
        let (bytes, left) = (Rc::new(RefCell::new(vec![0; into.len])), Rc::new(Cell::new(pieces.len())));
        for piece in pieces {
            let (time, bytes, left) = (transfer.sent + self.flight(), bytes.clone(), left.clone());
            self.at_target(time, ends, move |network| {
                let Some(source) = network.reach(ends, from, into.len) else { return };
                // SAFETY: the piece lies in a live registration.
                unsafe { source.add(piece.start).copy_to(bytes.borrow_mut()[piece.clone()].as_mut_ptr(), piece.len()) };
                if left.replace(left.get() - 1) == 1 {
                    network.answer(transfer, move |network| {
                        if network.is_lent(ends, into, Access::Target) {
                            // SAFETY: the memory is lent until the read is complete.
                            unsafe { into.ptr.copy_from(bytes.borrow().as_ptr(), into.len) };
                        }
                    });
                }
            });
        }
    }

    /// A signal or an atomic. A NIC's atomic loads the word some time before it stores, and ignores the CPU meanwhile.
    fn update(
        &mut self,
        transfer: Transfer,
        at: Remote,
        is_atomic: bool,
        result: Option<*mut u64>,
        change: impl FnOnce(u64) -> Option<u64> + 'static,
    ) {
        let ends = transfer.ends;
        let mut time = match (is_atomic, self.conditions.nic) {
            (true, _) => self.atomic_time(transfer, at.address(), result.is_some()),
            (false, Nic::Software) => self.after_stores(transfer),
            // To a NIC, a signal is one more plain write.
            (false, Nic::Offloaded) => transfer.sent + self.flight(),
        };
        let opened = (is_atomic && self.conditions.nic == Nic::Offloaded).then(|| Rc::new(Cell::new(0)));
        if let Some(opened) = opened.clone() {
            self.at(time, ends, move |network| {
                let Some(word) = network.reach(ends, at, 8) else { return };
                // SAFETY: the word lies in a live registration, and the post checked its alignment.
                opened.set(network.node(ends.to).open_atomics.insert((word.addr(), unsafe { *word.cast::<u64>() })));
            });
            time += self.lateness();
        }
        let connection = self.connection(ends);
        connection.stores_until = connection.stores_until.max(time);
        if is_atomic {
            connection.atomics.push((at.address(), time, result.is_some()));
        }
        self.at_target(time, ends, move |network| {
            let Some(word) = network.reach(ends, at, 8).map(<*mut u8>::cast::<u64>) else { return };
            let believed = opened.map(|key| network.node(ends.to).open_atomics.remove(key.get()).1);
            // SAFETY: as above.
            let old = believed.unwrap_or(unsafe { word.read() });
            if let Some(new) = change(old) {
                // SAFETY: as above.
                unsafe { word.write(new) };
                network.stored(ends.to, word.cast(), 8);
            }
            match result {
                // SAFETY: the result is lent until the operation is complete.
                Some(result) => network.answer(transfer, move |_| unsafe { result.write_unaligned(old) }),
                None => network.retire(ends),
            }
        });
        if result.is_none() {
            self.complete(transfer, transfer.sent);
        }
    }
}
