//! Old names, until their users have moved. Each only forwards to its new name.

#![allow(unsafe_code, clippy::missing_safety_doc)]

use super::{Completion, Engine, FastTicks, Outcome, Worker};
use crate::{
    Error, Rank, Result,
    config::Transport,
    fabric::{Access, Backend, Capabilities, Fabric, Remote, TransportId},
    memory::Region,
};
pub use crate::{datatype::FloatMode, memory::Block};
use std::task::{Context, Poll};

impl Worker {
    #[inline]
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }
    #[inline]
    pub fn is_network(&self, peer: Rank) -> bool {
        !self.capabilities(peer).mapped_memory
    }
    #[inline]
    pub unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Region> {
        // SAFETY: by this function's contract.
        unsafe { self.memory().register(base, len, access, network) }
    }
    #[inline]
    pub fn deregister(&mut self, region: Region) {
        self.memory().deregister(region);
    }
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Result<Block> {
        self.memory().allocate(len)
    }
    #[inline]
    pub fn free(&mut self, block: Block) {
        self.memory().free(block);
    }
    #[inline]
    pub fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        self.memory().map(peer, remote, len)
    }
    #[inline]
    pub fn arm_handover(&mut self) {
        self.hints().arm_handover();
    }
    pub fn fast_ticks(&mut self) -> FastTicks {
        self.hints().fast_ticks()
    }
    pub fn drop_unlocked(&mut self, value: impl Send + 'static) {
        self.hints().drop_unlocked(value);
    }
    #[inline]
    pub fn first_loss(&self) -> Option<&Error> {
        self.health().first_loss()
    }
    #[inline]
    pub fn checks(&self) -> u32 {
        self.health().checks()
    }
    pub fn report(&self, line: &str) {
        self.health().report(line);
    }
    pub fn is_reporter(&self) -> bool {
        self.health().is_reporter()
    }
}

impl Fabric {
    pub fn hosts(&self) -> &[u32] {
        self.routes().hosts()
    }
    pub fn shares_memory(&self, from: Rank, to: Rank) -> bool {
        self.routes().between(from, to) == TransportId::Local
    }
    pub fn transport(&self, peer: Rank) -> Transport {
        self.routes().transport(peer)
    }
    pub fn network_capabilities(&self) -> Option<&Capabilities> {
        self.routes().network_capabilities()
    }
    pub fn over(backend: Box<dyn Backend>, rank: Rank, hosts: std::sync::Arc<[u32]>) -> Self {
        Self::new(rank, hosts, None, Some(backend))
    }
}

impl Engine {
    pub fn is_crowded(&self) -> bool {
        !self.spins()
    }
}

impl Completion {
    #[inline]
    pub fn wait(&self, engine: &Engine) -> Outcome {
        engine.wait(self)
    }
    pub fn poll(&self, engine: &Engine, context: &mut Context<'_>) -> Poll<Outcome> {
        engine.poll(self, context)
    }
    pub fn keep(&self, engine: &Engine, buffers: Box<dyn std::any::Any + Send>) {
        engine.keep(self, buffers);
    }
}
