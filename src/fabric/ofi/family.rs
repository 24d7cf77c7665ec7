//! What is known of each provider beyond what `fi_getinfo` tells, from its manual page and its source.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `tcp`, `net`, `udp` and `sockets`, with any layer above them.
    Sockets,
    Verbs,
    Efa,
    Cxi,
    Opx,
    Psm3,
    Other,
}

impl Family {
    pub fn of(provider: &str) -> Self {
        match provider.split(';').next().unwrap_or_default() {
            "tcp" | "net" | "sockets" | "udp" => Self::Sockets,
            "verbs" => Self::Verbs,
            "efa" => Self::Efa,
            "cxi" => Self::Cxi,
            "opx" => Self::Opx,
            "psm3" => Self::Psm3,
            _ => Self::Other,
        }
    }

    /// Whether its own writes and reads are used by default.
    pub fn prefers_native(self) -> bool {
        self.has_nic_rma() || self == Self::Psm3
    }

    /// Whether a NIC can carry out writes and reads. The provider then pins every buffer, which can fail, so the backend
    /// registers them itself even if the provider would do so unasked.
    pub fn has_nic_rma(self) -> bool {
        matches!(self, Self::Verbs | Self::Efa | Self::Cxi)
    }

    /// The others' atomics are messages to the target's CPU, and asking for them can cost ordering.
    pub fn has_nic_atomics(self) -> bool {
        self == Self::Cxi
    }

    /// Whether a write with `FI_DELIVERY_COMPLETE` is visible at its target when it completes. The verbs and opx providers
    /// accept the flag, but complete a write on an acknowledgement from below the target's memory.
    pub fn confirms_delivery(self) -> bool {
        !matches!(self, Self::Verbs | Self::Opx)
    }

    /// Whether a long tagged message works from and into any memory. Where the provider must register it, the transfer
    /// fails in a mapped file or beyond the memlock limit, and cannot be repeated.
    pub fn sends_any_memory(self) -> bool {
        matches!(self, Self::Sockets | Self::Opx)
    }

    /// Whether it is built on rdma-core, so that its registrations and its own queues count against the memlock limit.
    pub fn locks_memory(self) -> bool {
        matches!(self, Self::Verbs | Self::Efa)
    }
}
