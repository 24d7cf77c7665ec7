//! What kind of network a simulation has, and how badly it behaves.

use fastrand::Rng;
use std::time::Duration;

/// Who applies the operations that reach a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nic {
    /// The NIC does, as on verbs. Its atomics lose the updates that a CPU makes meanwhile.
    Offloaded,
    /// The target does when it polls, as on TCP.
    Software,
}

/// The network of one simulation. Chances are in percent.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub nic: Nic,
    /// The ranks of a host reach each other through shared memory. Otherwise they use the network too.
    pub shared_memory: bool,
    /// The least time from one rank to another.
    pub latency: Duration,
    /// The time for which each operation occupies the sender's NIC, besides its bytes.
    pub gap: Duration,
    pub bytes_per_microsecond: u64,
    pub max_message: usize,
    /// The operations to one peer that may be under way, and the messages that it may have yet to receive.
    pub queue_depth: usize,
    /// The most by which a step of an operation is usually late.
    pub jitter: Duration,
    /// The chance that a step is up to a hundred times later than that.
    pub stragglers: u8,
    /// The chance that a read or write moves in several pieces, in any order.
    pub tearing: u8,
    /// The chance that an operation that could be `Done` is `Pending`, and that its source is read late.
    pub pending: u8,
    /// The chance that a post is refused although there is room.
    pub refusals: u8,
    /// The chance that a push leaves what is held, and that a poll leaves what has arrived.
    pub sloth: u8,
    /// The chance that a wake-up never arrives.
    pub lost_wake_ups: u8,
    /// The chance that a thread loses its core in a post or poll, with whatever locks it holds.
    pub preemption: u8,
    /// The chance that a message, a signal or the start of a write is damaged. No real transport does that.
    pub damage: u8,
    /// A first post waits until the peer has polled and accepted the connection.
    pub handshakes: bool,
    /// A peer that is cut off only falls silent, until it is probed. Otherwise those that are connected to it get an error.
    pub silent_death: bool,
}

impl Conditions {
    /// A network that does nothing unusual: 1 µs from rank to rank, 25 GB/s, and 20 million operations a second.
    pub fn calm(nic: Nic) -> Self {
        Self {
            nic,
            shared_memory: false,
            latency: Duration::from_micros(1),
            gap: Duration::from_nanos(50),
            bytes_per_microsecond: 25_000,
            max_message: 8192,
            queue_depth: 1024,
            jitter: Duration::ZERO,
            stragglers: 0,
            tearing: 0,
            pending: 0,
            refusals: 0,
            sloth: 0,
            lost_wake_ups: 0,
            preemption: 0,
            damage: 0,
            handshakes: false,
            silent_death: false,
        }
    }

    /// A mix of faults. Each is absent under some seeds, since one fault can hide what another would show.
    pub fn hostile(seed: u64) -> Self {
        fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
            choices[rng.usize(..N)]
        }
        let rng = &mut Rng::with_seed(!seed);
        Self {
            max_message: pick(rng, [4096, 8192, 16384]),
            queue_depth: pick(rng, [1, 2, 5, 16, 1024, 1024]),
            jitter: Duration::from_nanos(pick(rng, [300, 3_000, 3_000, 30_000])),
            stragglers: pick(rng, [0, 2, 15]),
            tearing: pick(rng, [0, 30, 90]),
            pending: pick(rng, [0, 50, 100]),
            refusals: pick(rng, [0, 0, 5, 30]),
            sloth: pick(rng, [0, 0, 30]),
            lost_wake_ups: pick(rng, [0, 20, 60]),
            preemption: pick(rng, [0, 2, 20]),
            shared_memory: seed % 3 == 2,
            handshakes: rng.bool(),
            silent_death: rng.bool(),
            ..Self::calm(if seed.is_multiple_of(2) { Nic::Offloaded } else { Nic::Software })
        }
    }
}
