//! What the profiler and the tool interface read of the messages.

use super::protocol::{Messages, SentBytes};
use crate::engine::Engine;

pub struct Statistics {
    /// The receives that wait for a message, and the messages that wait for a receive.
    pub posted: usize,
    pub unexpected: usize,
    pub sent: SentBytes,
}

pub fn statistics(engine: &Engine) -> Statistics {
    engine.with(|messages: &mut Messages, _| {
        let (posted, unexpected) = messages.queues.lengths();
        Statistics { posted, unexpected, sent: messages.sent }
    })
}

/// Makes the count of inline bytes complete from now on. The fast path counts nothing, so sends no longer take it.
pub fn count_inline_bytes(engine: &Engine) {
    engine.with(|messages: &mut Messages, _| messages.direct_limit = 0);
}
