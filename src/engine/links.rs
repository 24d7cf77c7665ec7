//! Adding the links to other jobs, and parting from their processes.

use super::{Engine, state::State};
use crate::{
    Rank,
    fabric::{Backend, GOODBYE, Life, Link, WakeSource},
};

impl Engine {
    /// Makes the peers of a link reachable. `wake_sources` are those of its backends.
    pub fn add_link(&self, link: Link, wake_sources: Vec<Box<dyn WakeSource>>) {
        let number = self.with_worker(|worker| worker.fabric.links_mut().add(link));
        self.driver.platform.add_wake_sources(number, wake_sources);
    }

    /// The processes of other jobs that this rank has a link to, each with whether it has said goodbye or is lost.
    pub fn linked_peers(&self) -> Vec<(Rank, bool)> {
        self.with_worker(|worker| {
            let links = worker.fabric.links().into_iter();
            links.flat_map(|links| links.peers().map(|peer| (peer, links.has_left(peer)))).collect()
        })
    }

    /// Names the peers that pending operations wait for. `visit` runs under the lock.
    pub fn awaited_peers(&self, mut visit: impl FnMut(Rank)) {
        let state = self.driver.lock();
        state.protocols.iter().for_each(|protocol| protocol.awaited(&mut |peer, _| visit(peer)));
        self.driver.leave(state);
    }

    /// Says goodbye to peers of other jobs, and serves them until each has said it too or has ended.
    pub fn part_from(&self, peers: &[Rank]) {
        self.with_worker(|worker| {
            for &peer in peers {
                if worker.fabric.links_mut().is_open(peer) {
                    worker.fabric.links_mut().begin_parting(peer);
                    worker.send(peer, &GOODBYE, &[]);
                }
            }
        });
        let mut left = peers.to_vec();
        self.wait_on(None, |state| {
            let Some(State { worker, .. }) = state else { return false };
            let has_parted = |&mut peer: &mut Rank| {
                let is_sent = !worker.endpoints.of(peer).has_backlog();
                worker.fabric.links().is_none_or(|links| {
                    // On shared memory a peer that closes the link frees its ring, perhaps with its goodbye still in it.
                    links.has_left(peer) && is_sent && links.is_drained(peer)
                        || matches!(links.life(peer), Life::Lost(_))
                })
            };
            while left.pop_if(has_parted).is_some() {}
            left.is_empty()
        });
    }

    /// Forgets peers of other jobs that nothing refers to any more, and closes the links that nobody is left on. It must
    /// not run at the same time as [`Engine::add_link`], which could give a closed link's number to another.
    pub fn remove_peers(&self, peers: &[Rank]) {
        let (mut state, mut unused) = (self.driver.lock(), Vec::new());
        for &peer in peers {
            unused.extend(state.worker.fabric.links_mut().remove(peer));
            state.worker.endpoints.clear(peer);
            state.protocols.iter_mut().for_each(|protocol| protocol.forget_peer(peer));
        }
        self.driver.leave(state);
        for (number, _link) in unused {
            self.driver.platform.remove_wake_sources(number);
        }
    }
}
