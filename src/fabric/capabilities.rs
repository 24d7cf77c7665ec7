//! What an endpoint can do. The protocols choose their methods from this value, and never from a transport's name.

/// What the endpoint to one peer can do. Both ends of an endpoint agree on it, and it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The peer's library memory can be mapped into this process, and reached by loads and stores. The receiver can
    /// also place writes, which pays only while a packet would have to wait for room.
    pub mapped_memory: bool,
    /// A NIC carries out writes, reads, atomics and flushes on registered memory, without the target's CPU.
    pub offload: bool,
    /// Atomics are the NIC's. They are not atomic against any CPU's, and a flag must be a fetch-add.
    pub nic_atomics: bool,
    /// Every transfer costs CPU time in the kernel or in a provider, so a few large ones beat many small ones.
    pub cpu_per_packet: bool,
    /// Memory that this endpoint reads or writes should be registered with the network backend.
    pub needs_registration: bool,
    /// The longest message. It is at least 4 KiB.
    pub max_message: usize,
    /// If the receiver can place writes of any length (see [`super::Remote::PLACED`]), the length from which that is
    /// faster than a message.
    pub places_from: Option<usize>,
}

impl Capabilities {
    /// An endpoint to a process of another job, whichever backend carries it. Its messages fit those of every backend.
    pub const LINK: Self = Self { needs_registration: false, ..Self::software(8192 + 256, None) };

    /// An endpoint through shared memory.
    pub const fn mapped(max_message: usize) -> Self {
        Self {
            mapped_memory: true,
            offload: false,
            nic_atomics: false,
            cpu_per_packet: false,
            needs_registration: false,
            max_message,
            places_from: None,
        }
    }

    /// A network endpoint whose operations the target's CPU applies.
    pub const fn software(max_message: usize, places_from: Option<usize>) -> Self {
        Self {
            mapped_memory: false,
            cpu_per_packet: true,
            needs_registration: true,
            places_from,
            ..Self::mapped(max_message)
        }
    }

    /// A network endpoint whose NIC does all operations, atomics included.
    pub const fn offloaded(max_message: usize) -> Self {
        Self { offload: true, nic_atomics: true, cpu_per_packet: false, ..Self::software(max_message, None) }
    }

    /// Whether a write and the flag behind it need no CPU at the target.
    #[inline]
    pub fn has_offloaded_flags(&self) -> bool {
        self.offload && self.nic_atomics
    }

    /// Whether long data is as quick in packets as in a write, because the packets are long and CPUs copy it anyway.
    #[inline]
    pub fn streams_packets(&self) -> bool {
        self.mapped_memory || self.cpu_per_packet && self.max_message >= 64 << 10
    }
}
