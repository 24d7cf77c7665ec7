//! Asking for connections and answering, for as long as it takes.
//!
//! Every step can be repeated, and the side that wants to send goes on asking. So a lost datagram, a stopped peer and
//! a call that fails for the moment all have the same cure: the next request.

use super::{
    Verbs,
    link::{Asking, Link},
    objects::{Attempt, Failure, TRIES, pause_after},
    wire::{Card, End, Hello},
};
use crate::{
    Rank, Result,
    error::{ensure, error},
};
use std::time::Instant;

/// The calls that have failed for the moment on the way to one peer.
pub struct Setback {
    count: u32,
    /// No step is tried before this time.
    until: Instant,
}

impl Verbs {
    /// Takes a step towards a peer, unless one has just failed. A failure that may pass is an error only the last of
    /// [`TRIES`] times.
    pub(super) fn attempt(&mut self, peer: Rank, step: impl FnOnce(&mut Self) -> Attempt<()>) -> Result<()> {
        let setback = self.setbacks.get(&peer);
        if setback.is_some_and(|setback| Instant::now() < setback.until) {
            return Ok(());
        }
        let count = setback.map_or(0, |setback| setback.count) + 1;
        match step(self) {
            Err(Failure { error, may_pass: true }) if count < TRIES => {
                log::debug!("the connection to {peer} is tried again: {error}");
                self.setbacks.insert(peer, Setback { count, until: Instant::now() + pause_after(count) });
                Ok(())
            }
            outcome => outcome.map_err(|failure| failure.error),
        }
    }

    fn ensure_link(&mut self, peer: Rank) -> Attempt<()> {
        if self.links[peer.index()].is_none() {
            let link = Link::new(&mut self.nic, peer)?;
            self.peers.insert(link.end.qpn, peer);
            self.links[peer.index()] = Some(Box::new(link));
        }
        Ok(())
    }

    /// Starts to connect, if nobody has. A rank's queue pair to itself is its own other end, and is ready at once.
    #[cold]
    pub(super) fn connect(&mut self, peer: Rank) -> Result<()> {
        ensure!(!self.lost.contains(&peer), PeerLost, "the connection to {peer} is lost");
        self.attempt(peer, |this| {
            this.ensure_link(peer)?;
            let Some(link) = &mut this.links[peer.index()] else { return Ok(()) };
            if peer == this.rank {
                let end = link.end;
                return link.meet(&this.nic, &this.datagrams.card, &end, true);
            }
            link.asking.get_or_insert_with(|| Asking { since: Instant::now(), next: Instant::now(), count: 0 });
            Ok(())
        })?;
        self.review(peer);
        self.ask(peer)
    }

    /// Asks for a connection, if it is time to.
    pub(super) fn ask(&mut self, peer: Rank) -> Result<()> {
        let Some(link) = &mut self.links[peer.index()] else { return Ok(()) };
        let Some(asking) = link.asking.as_mut().filter(|asking| asking.next <= Instant::now()) else { return Ok(()) };
        let waited = asking.since.elapsed();
        let silence = || {
            format!(
                "{peer} has not answered requests for a verbs connection in {:.1} s: it is stopped or has died, or the \
                 two ports do not reach each other; compare `partita info` on both hosts, and choose ports with \
                 verbs.device and verbs.gid_index",
                waited.as_secs_f64()
            )
        };
        ensure!(self.peer_timeout.is_none_or(|timeout| waited < timeout), PeerLost, "{}", silence());
        if self.warn_after.take_if(|limit| waited >= *limit).is_some() {
            log::warn!("{}", silence());
        }
        asking.count = asking.count.saturating_add(1);
        asking.next = Instant::now() + pause_after(asking.count);
        let (flags, end) = (link.flags(), link.end);
        self.attempt(peer, |this| this.say(peer, flags, end, None))
    }

    pub(super) fn say(&mut self, to: Rank, flags: u64, end: End, known: Option<Card>) -> Attempt<()> {
        let secret = self.secret.ok_or_else(|| error!(Internal, "verbs is used before it is started"))?.to_ne_bytes();
        let hello = Hello { secret, from: self.rank, to, flags, card: self.datagrams.card, end };
        self.datagrams.send(&mut self.nic, &hello, known)
    }

    #[cold]
    pub(super) fn hear(&mut self, hello: &Hello) -> Result<()> {
        let peer = hello.from;
        if self.lost.contains(&peer) {
            return Ok(());
        }
        self.datagrams.card.suits(&hello.card, peer)?;
        self.attempt(peer, |this| {
            this.ensure_link(peer)?;
            let Some(link) = &mut this.links[peer.index()] else { return Ok(()) };
            link.meet(&this.nic, &hello.card, &hello.end, hello.flags & Hello::LISTENS != 0)?;
            let (flags, end) = (link.flags(), link.end);
            if hello.flags & Hello::ASKS == 0 { Ok(()) } else { this.say(peer, flags, end, Some(hello.card)) }
        })
    }
}
