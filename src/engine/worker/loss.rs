//! Giving peers up, and the errors that their operations end with.

use super::{Link, Worker};
use crate::{Error, ErrorKind, Rank, Result};
use std::collections::VecDeque;

impl Worker {
    /// The error of a peer that is lost.
    #[inline(always)]
    pub fn check(&self, peer: Rank) -> Result<()> {
        if self.first_loss.is_none() { Ok(()) } else { self.find_loss(peer) }
    }

    #[cold]
    fn find_loss(&self, peer: Rank) -> Result<()> {
        let loss = self.links[self.index[peer.index()] as usize].loss.as_ref();
        loss.or(self.closed.as_ref()).cloned().map_or(Ok(()), Err)
    }

    /// The error of the first peer that was lost, if any was.
    #[inline]
    pub fn first_loss(&self) -> Option<&Error> {
        self.first_loss.as_ref()
    }

    /// Gives a peer up. The protocols hear of it at the end of the pass.
    #[cold]
    pub fn lose(&mut self, peer: Rank, error: Error) {
        if self.index[peer.index()] == 0 {
            self.index[peer.index()] = self.links.len() as u32;
            self.links.push(Link::new(peer, None));
        }
        let usual = self.index[peer.index()];
        if self.links[usual as usize].loss.is_some() {
            return;
        }
        let names_peer = error.kind() != ErrorKind::PeerLost || error.to_string().contains(&peer.to_string());
        let error = if names_peer { error } else { Error::new(error.kind(), format_args!("{peer} is lost: {error}")) };
        log::debug!("{error}");
        for id in [usual, self.links[usual as usize].twin].into_iter().filter(|&id| id != 0) {
            let link = &mut self.links[id as usize];
            self.pending -= link.pending.len();
            if !link.backlog.is_empty() {
                link.pending.push_back(link.taken() + 1);
            }
            link.pending.truncate(1);
            (link.lane, link.backlog, link.overtakers, link.loss) = (None, VecDeque::new(), 0, Some(error.clone()));
            self.backlogged.retain(|&other| other != id);
        }
        self.fabric.disconnect(peer);
        if error.kind() == ErrorKind::PeerLost {
            self.platform.blame(peer);
        }
        self.losses.push((peer, self.closed.is_none()));
        self.first_loss.get_or_insert(error);
    }

    pub(in crate::engine) fn close(&mut self, error: Error) {
        self.closed = Some(error.clone());
        self.fabric.close();
        for peer in self.connected().chain([self.rank()]).collect::<Vec<_>>() {
            self.lose(peer, error.clone());
        }
    }

    #[inline]
    pub(in crate::engine) fn has_losses(&self) -> bool {
        !self.losses.is_empty()
    }

    pub(in crate::engine) fn next_loss(&mut self) -> Option<(Rank, Error, bool)> {
        let (peer, is_news) = self.losses.pop()?;
        Some((peer, self.check(peer).err()?, is_news))
    }
}
