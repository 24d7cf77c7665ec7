//! Collective operations.

mod call;
mod team;

pub use call::{Blocks, Call, Neighbourhood, Root};
pub use team::{Plan, Team};

use crate::{
    Error, Rank, Result,
    engine::{Activity, Channel, Installed, Need, Port, Protocol, Stall},
};

/// The protocol that runs schedules.
pub struct Collectives;

impl Installed for Collectives {
    const CHANNEL: Channel = Channel::Collective;
    fn new(_: &Port) -> Self {
        Self
    }
}

impl Protocol for Collectives {
    fn receive(&mut self, _: &mut Port, _: Rank, _: &[u8]) -> Result<()> {
        Ok(())
    }
    fn advance(&mut self, _: &mut Port) -> Activity {
        Activity::Idle
    }
    fn is_busy(&self) -> bool {
        false
    }
    fn is_settled(&self) -> bool {
        true
    }
    fn awaited(&self, _: &mut dyn FnMut(Rank, Need)) {}
    fn describe(&mut self, _: &mut Port, _: &mut Stall) {}
    fn peer_lost(&mut self, _: &mut Port, _: Rank, _: &Error) {}
}
