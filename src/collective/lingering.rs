//! Library memory that is no longer needed, but is the source of writes that may not be complete.

use crate::{
    engine::{SequenceNumber, Worker},
    memory::Block,
};

#[derive(Default)]
pub struct Lingering(Vec<(Block, Vec<SequenceNumber>)>);

impl Lingering {
    /// Frees a block now if these writes are complete, and else in a later call.
    pub fn free(&mut self, worker: &mut Worker, block: Block, writes: Vec<SequenceNumber>) {
        self.0.push((block, writes));
        let is_unread = |(_, writes): &mut (Block, Vec<_>)| writes.iter().all(|&write| worker.is_complete(write));
        let unread: Vec<_> = self.0.extract_if(.., is_unread).collect();
        unread.into_iter().for_each(|(block, _)| worker.memory().free(block));
    }
}
