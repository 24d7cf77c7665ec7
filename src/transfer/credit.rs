//! The bound on the bytes that a peer may send before the program has asked for them.
//!
//! A sender spends credit on each packet that it sends unasked. The receiver counts what its program has consumed, and
//! returns the credit in large amounts, in a packet of its protocol. The protocol also decides what a sender without
//! credit does. Each protocol has a pool of its own, so that a flood of messages does not hold up a collective.

use super::method::MESSAGE_HEADER;
use crate::{Rank, config::Settings, engine::PeerMap};

/// Programs rely on messages of up to this length not waiting, so longer ones leave a quarter of the credit to them.
const SHORT: usize = 8 << 10;

/// The longer messages of all senders together take at most this many times the limit of one sender.
const ALL_SENDERS: usize = 64;

/// What it costs to keep a packet of a collective, beside its data.
const COLLECTIVE_OVERHEAD: usize = 512;

/// The bytes between this rank and one peer whose credit has not been returned.
#[derive(Default)]
struct Account {
    /// This rank has sent them.
    spent: u32,
    /// The peer has sent them, and the program has consumed them.
    owed: u32,
}

/// One pool of credit with each peer.
pub struct Credits {
    accounts: PeerMap<Account>,
    /// Each packet costs this much more than its data, so that a flood of empty ones is bounded too.
    overhead: usize,
    /// A packet below this length is covered while less than `limit` is spent.
    short_below: usize,
    limit: usize,
    /// A longer one is covered if its data and what is spent stay below this.
    long_limit: usize,
    /// Credit is returned once this much is owed.
    return_at: u32,
}

impl Credits {
    /// The pool of tagged messages, for a job that starts with so many ranks.
    pub fn for_messages(settings: &Settings, ranks: usize) -> Self {
        let limit = settings.message.unreceived_limit.0.min(1 << 30);
        let share = (limit / 4 * 3).min(limit * ALL_SENDERS / ranks);
        Self {
            accounts: PeerMap::default(),
            overhead: MESSAGE_HEADER,
            short_below: SHORT + 1,
            limit,
            long_limit: share + 1,
            // This is late enough that a reply usually carries the credit, and early enough that a stream keeps flowing.
            return_at: (share / 2).max(SHORT.min(limit / 8 * 3)) as u32,
        }
    }

    /// The pool of collectives that the receiver has not entered yet.
    pub fn for_collectives(settings: &Settings) -> Self {
        let limit = settings.collective.run_ahead.0.min(1 << 31);
        Self {
            accounts: PeerMap::default(),
            overhead: COLLECTIVE_OVERHEAD,
            short_below: 0,
            limit,
            long_limit: (limit + 1).saturating_sub(COLLECTIVE_OVERHEAD),
            return_at: (limit / 4) as u32,
        }
    }

    /// Whether there is credit for a packet with `len` bytes of data.
    #[inline(always)]
    pub fn covers(&mut self, peer: Rank, len: usize) -> bool {
        let spent = self.accounts.entry(peer).spent as usize;
        if len < self.short_below { spent < self.limit } else { spent + len < self.long_limit }
    }

    /// Pays for a packet that is covered.
    #[inline(always)]
    pub fn spend(&mut self, peer: Rank, len: usize) {
        self.accounts.entry(peer).spent += (len + self.overhead) as u32;
    }

    /// Pays for a packet if it is covered, and says whether it was.
    #[inline(always)]
    pub fn try_spend(&mut self, peer: Rank, len: usize) -> bool {
        self.covers(peer, len) && {
            self.spend(peer, len);
            true
        }
    }

    /// Starts afresh with a peer.
    pub fn forget(&mut self, peer: Rank) {
        *self.accounts.entry(peer) = Account::default();
    }

    /// Takes the credit that a peer has returned.
    pub fn refund(&mut self, peer: Rank, bytes: u32) {
        let account = self.accounts.entry(peer);
        account.spent = account.spent.saturating_sub(bytes);
    }

    /// Counts packets that the program has consumed, with `bytes` of data in all. Gives the credit to return now.
    #[inline(always)]
    #[must_use]
    pub fn consume(&mut self, peer: Rank, packets: usize, bytes: usize) -> Option<u32> {
        let account = self.accounts.entry(peer);
        account.owed += (bytes + packets * self.overhead) as u32;
        (account.owed >= self.return_at).then(|| std::mem::take(&mut account.owed))
    }

    /// Gives the credit that is worth adding to a packet which leaves anyway, so that the peer's next stream has nearly all.
    #[inline(always)]
    #[must_use]
    pub fn piggyback(&mut self, peer: Rank) -> Option<u32> {
        let account = self.accounts.entry(peer);
        (account.owed > self.return_at / 6).then(|| std::mem::take(&mut account.owed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_flows_again_once_consumed_even_for_a_rank_that_joined_later() {
        let (settings, late) = (Settings::default(), Rank(70));
        for (mut credits, limit) in [
            (Credits::for_messages(&settings, 2), settings.message.unreceived_limit.0),
            (Credits::for_collectives(&settings), settings.collective.run_ahead.0),
        ] {
            let sent = (0..).take_while(|_| credits.try_spend(late, 0)).count();
            assert_eq!(sent, limit.div_ceil(credits.overhead));
            assert!(credits.covers(Rank(1), 0));
            let returned = (0..sent).filter_map(|_| credits.consume(late, 1, 0)).sum();
            credits.refund(late, returned);
            assert!(credits.covers(late, 64 << 10));
        }
    }
}
