//! A dissemination barrier among a window's members: in round `k` each signals the one that is `2^k` ranks further on.

use super::{
    control::{CLOSE_ROUNDS, FENCE_ROUNDS},
    targets::Targets,
    wire::{Head, Kind},
};
use crate::engine::Worker;
use std::sync::atomic::Ordering;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The signals are flags, which the caller polls.
    Fence,
    /// The signals are messages, so that any number of dropped windows can wait without being polled.
    Close,
}

#[derive(Default)]
pub(super) struct Barrier {
    /// The barriers that this rank has entered. A signal sets the word of its round to this number.
    number: u64,
    /// The round whose signal is awaited, while this rank is in a barrier.
    pub round: Option<u32>,
}

fn partner(targets: &Targets, round: u32) -> usize {
    (targets.rank + (1 << round)) % targets.size()
}

/// The ranks that this one signals. A fence needs their addresses.
pub(super) fn partners(targets: &Targets) -> impl Iterator<Item = usize> {
    (0..targets.size().next_power_of_two().ilog2()).map(|round| partner(targets, round))
}

impl Barrier {
    /// Enters a barrier unless this rank is in one, and returns whether it has passed it.
    #[inline]
    pub fn advance(&mut self, worker: &mut Worker, targets: &Targets, purpose: Purpose) -> bool {
        let word =
            |round: u32| 8 * round as usize + if purpose == Purpose::Fence { FENCE_ROUNDS } else { CLOSE_ROUNDS };
        loop {
            let next = match self.round {
                // Pairs with the signal.
                Some(round) if targets.own_control.word(word(round)).load(Ordering::Acquire) < self.number => {
                    return false;
                }
                Some(round) => round + 1,
                None => 0,
            };
            self.number += u64::from(next == 0);
            self.round = Some(next).filter(|_| 1 << next < targets.size());
            if self.round.is_none() {
                return true;
            }
            let partner = partner(targets, next);
            let peer = targets.peer(partner);
            if purpose == Purpose::Fence {
                let at = targets.all[partner].address.control.at(word(next));
                #[allow(unsafe_code)]
                // SAFETY: the partner keeps its control words until this rank has closed the window too.
                let _ = unsafe { worker.set_flag(peer, at, self.number - 1, self.number) };
            } else {
                targets.send(worker, peer, Head::with_mode(Kind::Close, next as u8), &[]);
            }
        }
    }
}
