//! A rank's part in a collective, as a list of steps.

mod builder;

pub(super) use builder::Builder;

use super::{call::Call, members::Members, signature::Signature};
use crate::{Rank, transfer::Method};
use std::{ops::Range, sync::Arc};

/// An operation that moves this many bytes is left to later passes, so that the call that starts it returns at once.
const LONG: usize = 256 << 10;
/// The most bytes that the transfers of a direct schedule move. The engine's lock is held meanwhile.
const LONGEST_DIRECT: usize = 512 << 10;

/// A range of the packed bytes of one of an operation's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    /// Buffer 0 is the scratch memory. The call's receive buffers follow, and then its send buffers.
    pub buffer: usize,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    pub const EMPTY: Self = Self { buffer: 0, offset: 0, len: 0 };

    pub fn part(self, range: Range<usize>) -> Self {
        // This is the only check of the bounds, because the steps of a schedule run without one.
        assert!(range.start <= range.end && range.end <= self.len);
        Self { buffer: self.buffer, offset: self.offset + range.start, len: range.len() }
    }

    /// The bytes from `start` on.
    pub fn after(self, start: usize) -> Self {
        self.part(start..self.len)
    }

    fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer
            && self.offset.max(other.offset) < (self.offset + self.len).min(other.offset + other.len)
    }
}

/// The running totals of lengths, from 0 on.
pub(super) fn bounds(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let totals = lengths.scan(0usize, |total, len| {
        *total = total.saturating_add(len);
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Receive,
    Send,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub peer: Rank,
    /// Its number among this schedule's transfers with the same peer in the same direction.
    pub index: u32,
    pub direction: Direction,
    /// Any method but the eager one is a rendezvous and a single write.
    pub method: Method,
    /// It is a receive through shared memory that a [`Step::WaitToCombine`] waits for. A rank that is sure to be polling
    /// then asks for a stream instead of a write.
    pub suits_stream: bool,
    pub span: Span,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Starts the transfer with this number.
    Start(usize),
    /// Starts the one eager transfer of a short broadcast between two ranks, which may take a slot instead of a packet.
    StartWithSlots(usize),
    Wait(usize),
    /// Waits for a receive that only the next step uses, as an operand. So eager data can be combined as it comes.
    WaitToCombine(usize),
    Local(LocalStep),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum LocalStep {
    Copy {
        from: Span,
        to: Span,
    },
    /// Copies two or more blocks, which are evenly spaced from the start of each span to its end.
    Strided {
        from: Span,
        to: Span,
        block: usize,
        count: usize,
    },
    /// `out = left op right`.
    Combine {
        left: Span,
        right: Span,
        out: Span,
    },
    /// Reads a noncontiguous buffer itself. Everywhere else, a span of such a buffer means its staging copy.
    Pack {
        from: Span,
        to: Span,
    },
    /// Writes a noncontiguous buffer itself.
    Unpack {
        from: Span,
        to: Span,
    },
}

impl LocalStep {
    /// What is left of a step once so many bytes have been combined.
    #[inline(always)]
    pub fn after(self, combined: usize) -> Self {
        match self {
            Self::Combine { left, right, out } if combined > 0 => {
                Self::Combine { left: left.after(combined), right: right.after(combined), out: out.after(combined) }
            }
            _ => self,
        }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Copy { to, .. } | Self::Combine { out: to, .. } | Self::Pack { to, .. } | Self::Unpack { to, .. } => {
                to.len
            }
            Self::Strided { block, count, .. } => block * count,
        }
    }
}

/// What a schedule does with one buffer. The properties are independent of each other.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// The length of the buffer, if it is noncontiguous.
    noncontiguous: Option<usize>,
    /// A transfer, a copy or a reduction uses it, so it needs a staging copy if it is noncontiguous.
    pub is_accessed: bool,
    pub is_written: bool,
    pub in_rendezvous: bool,
    /// A peer writes to it.
    pub is_target: bool,
}

pub(super) struct Schedule {
    pub members: Arc<Members>,
    pub signature: Signature,
    pub steps: Vec<Step>,
    pub transfers: Vec<Transfer>,
    /// The numbers of the transfers, sorted by their [`match_key`].
    by_key: Vec<(u64, usize)>,
    /// The bytes of scratch memory.
    pub scratch: usize,
    pub usage: Vec<Usage>,
    /// No rank finishes before all have started, so none can run ahead and none needs credit.
    pub synchronizes: bool,
    pub is_long: bool,
    /// A blocking call can take the [fast path](super::direct): all its transfers are eager and within the host, they are
    /// few and short, and no buffer has gaps.
    pub is_direct: bool,
    /// No peer sends more than this in one eager transfer.
    pub eager_limit: usize,
    /// The buffers of its rendezvous transfers have to be registered with the network.
    pub registers: bool,
}

fn match_key(peer: Rank, direction: Direction, index: u32) -> u64 {
    u64::from(peer.0) << 32 | (direction as u64) << 31 | u64::from(index % (1 << 31))
}

impl Schedule {
    /// Takes the lengths of a call that [swaps listed blocks](Call::swaps_listed_blocks), and has the same empty ones as
    /// before. It changes nothing and returns false unless the schedule is direct and would stay so.
    pub fn refit(&mut self, call: &Call) -> bool {
        let len = |span: &Span| call.buffer(span.buffer).len();
        let lengths = || self.transfers.iter().map(|transfer| len(&transfer.span));
        let fits = |step: &Step| match step {
            Step::Local(LocalStep::Copy { from, to }) => len(from) == len(to) && len(to) <= LONGEST_DIRECT,
            _ => true,
        };
        // Such a schedule synchronizes only if it begins with a barrier, whose transfers are no blocks.
        let suits = self.is_direct
            && !self.synchronizes
            && lengths().all(|len| len <= self.eager_limit)
            && lengths().sum::<usize>() <= LONGEST_DIRECT
            && self.steps.iter().all(fits);
        if suits {
            self.is_long = lengths().sum::<usize>() >= LONG;
            self.transfers.iter_mut().for_each(|transfer| transfer.span.len = len(&transfer.span));
            for step in &mut self.steps {
                if let Step::Local(LocalStep::Copy { from, to }) = step {
                    (from.len, to.len) = (len(from), len(to));
                }
            }
        }
        suits
    }

    /// If this step waits to combine the data of this transfer: the other operand, the result, and whether the data is
    /// the left operand.
    #[inline(always)]
    pub fn combination(&self, step: usize, transfer: usize) -> Option<(Span, Span, bool)> {
        match *self.steps.get(step..step + 2)? {
            [Step::WaitToCombine(id), Step::Local(LocalStep::Combine { left, right, out })] if id == transfer => {
                let is_left = left == self.transfers[id].span;
                Some((if is_left { right } else { left }, out, is_left))
            }
            _ => None,
        }
    }

    /// The number of the transfer that a packet belongs to.
    #[inline]
    pub fn find(&self, peer: Rank, direction: Direction, index: u32) -> Option<usize> {
        let found = self.by_key.binary_search_by_key(&match_key(peer, direction, index), |entry| entry.0);
        found.ok().map(|found| self.by_key[found].1)
    }
}
