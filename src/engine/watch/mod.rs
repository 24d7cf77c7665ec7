//! What the engine does when time passes and nothing moves: it wakes peers, checks them for life, and explains.

mod liveness;
mod timers;

pub(super) use liveness::spread_loss;
pub(super) use timers::Watch;
