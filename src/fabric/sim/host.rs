//! A simulated host, on which the real shared-memory backend runs.
//!
//! Each rank's heap is a span of this process's address space, so its local peers reach it without mapping anything.
//! Simulated ranks have no process of their own, so cross-memory attach is off and long transfers take the ring.

#![allow(unsafe_code)]

use super::network::{Ends, with};
use crate::{
    Rank, Result,
    fabric::{
        heap::{Heap, View},
        shm::{Host, PeerProcess},
    },
};
use std::sync::Arc;

/// The host of the rank at `node`. Rank 0 of its job is at the node `first`.
pub(super) struct SimHost {
    pub node: Rank,
    pub first: u32,
}

impl SimHost {
    pub fn heap(&self) -> Arc<Heap> {
        // SAFETY: the span is zeroed, is this node's alone, and stays mapped until the thread's next simulation.
        let heap = unsafe { Heap::over(with(|network| network.node(self.node).heap_span())) };
        with(|network| network.node(self.node).allocator = Arc::downgrade(&heap));
        heap
    }

    fn ends(&self, rank: Rank) -> Ends {
        Ends { from: self.node, to: Rank(self.first + rank.0) }
    }
}

impl Host for SimHost {
    fn open(&self, rank: Rank) -> Result<(View, Box<dyn PeerProcess>)> {
        let ends = self.ends(rank);
        with(|network| {
            network.node(ends.from).traffic.local_peers += usize::from(ends.from != ends.to);
            Ok((View::Span(network.node(ends.to).heap_span()), Box::new(ends) as _))
        })
    }

    fn exists(&self, rank: Rank) -> Option<bool> {
        Some(!self.ends(rank).has_ended())
    }
}

impl PeerProcess for Ends {
    fn pid(&self) -> Option<u32> {
        None
    }

    fn wake(&self) {
        with(|network| network.send_wake_up(*self));
    }

    fn has_ended(&self) -> bool {
        with(|network| network.is_severed(*self))
    }
}
