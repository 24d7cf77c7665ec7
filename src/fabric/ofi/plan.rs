//! How a provider's own writes, reads and atomics are used.

use std::fmt;

/// What makes a message, a signal or an atomic take effect after the writes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The provider keeps sends and reads behind writes of any length. A flush is a read.
    Granted,
    /// They are held until the writes are delivery-complete, and so is a flush.
    ByDelivery,
}

/// All ranks of a job have the same plan, or all have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub order: Order,
    /// Writes and reads do not need the target's CPU.
    pub offload: bool,
    /// It implies [`Order::ByDelivery`].
    pub nic_atomics: bool,
}

impl Plan {
    /// A number that differs for any two plans, and is never 0.
    pub fn code(self) -> u8 {
        1 | (self.order as u8) << 1 | u8::from(self.offload) << 2 | u8::from(self.nic_atomics) << 3
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = |is_nic| if is_nic { "the NIC" } else { "the target's CPU" };
        let signals = match self.order {
            Order::Granted => "follow their writes in order",
            Order::ByDelivery => "wait until their writes are delivered",
        };
        let (transfers, atomics) = (by(self.offload), by(self.nic_atomics));
        write!(f, "native writes and reads, by {transfers}; atomics by {atomics}; signals {signals}")
    }
}
