//! The `[verbs]` table.

use crate::config::{
    Limit::{Numbers, OneOf, Sizes},
    Size,
};
use std::ops::RangeInclusive;

/// The most bytes that may be sent inline in a work request.
pub const MAX_INLINE: usize = 256;

/// The sizes of a connection's ring buffer. The smallest still has room for the longest frame at any offset while the
/// credit for a quarter of it has not been returned.
pub const RING_SIZES: RangeInclusive<usize> = 32 << 10..=16 << 20;

section! {
    /// The native transport for InfiniBand and RoCE.
    pub struct Verbs {
        /// Whether `auto` tries verbs between hosts, and warns when it has to use TCP.
        enabled: bool = true,
        /// The device, such as `mlx5_0`. Empty picks the nearest one that has an active port.
        device: String = String::new(),
        /// The port of the device; 0 allows any that is active.
        port: u32 = 0 => Numbers(0..=255),
        /// The index of the source address in the port's GID table. By default RoCE v2 is preferred to v1, a routable
        /// address to a link-local one, and IPv4 to IPv6.
        gid_index: Option<u32> = None => Numbers(0..=255),
        /// The path MTU; 0 uses the port's.
        mtu: u32 = 0 => OneOf(&[0, 256, 512, 1024, 2048, 4096]),
        /// The service level.
        service_level: u32 = 0 => Numbers(0..=15),
        /// The traffic class. On RoCE v2 it is the IP header's DSCP times 4, plus the ECN bits, and by default the
        /// port's own class or else 106. Elsewhere the default is 0.
        traffic_class: Option<u32> = None => Numbers(0..=255),
        /// The InfiniBand partition key; 0 uses the port's first with full membership.
        pkey: u32 = 0 => Numbers(0..=0xffff),
        /// The NIC retransmits an unacknowledged packet after 4.096 µs times 2 to this power.
        ack_timeout: u32 = 18 => Numbers(1..=31),
        /// How often the NIC retransmits a packet before the peer counts as lost. Soft-RoCE treats 7 as no limit.
        retries: u32 = 6 => Numbers(0..=7),
        /// Whether to use the NIC's atomics if it has them. All ranks must agree on whether they are used.
        atomics: bool = true,
        /// The most bytes that are sent inline in a work request. It is lowered to what the device supports.
        inline: Size = Size(220) => Sizes(0..=MAX_INLINE),
        /// An unregistered buffer of up to this length is copied through registered slots. A longer one is
        /// registered, and its registration is cached.
        stage_limit: Size = Size(64 << 10),
        /// The size of the registered ring buffer that receives one peer's messages.
        ring_size: Size = Size(32 << 10) => Sizes(RING_SIZES),
        /// The most outstanding work requests to one peer.
        send_depth: u32 = 128 => Numbers(8..=16384),
        /// The depth of the shared receive queue: how many messages from all peers can arrive while this rank does not
        /// poll. Beyond it, the senders' NICs retry.
        receive_depth: u32 = 4096 => Numbers(64..=16384),
        /// The most bytes in one work request; 0 uses the port's limit.
        max_request: Size = Size(0),
        /// The most connections that a rank keeps open. Beyond it, idle ones are closed and made again when needed. By
        /// default the ranks of a host share the device's queue pairs equally, up to 98,304 in all.
        max_connections: Option<u32> = None => Numbers(2..=1 << 24),
        /// How many equally near devices a rank uses. By default it uses two, unless the host has more than two ranks
        /// for each port.
        rails: Option<u32> = None => Numbers(1..=2),
        /// A write or read of at least this length is striped over both devices.
        stripe_from: Size = Size(512 << 10) => Sizes(16 << 10..=1 << 40),
        /// The completion vector, which decides where the NIC's interrupts go, modulo the number that the device has.
        /// By default it is the number of one of the rank's CPUs.
        completion_vector: Option<u32> = None,
        /// Whether buffers that hold only data are registered with PCIe relaxed ordering. By default they are on AMD
        /// processors.
        relaxed_ordering: Option<bool> = None,
        /// Whether a one-sided request that needs the target's CPU wakes its progress thread on arrival. Otherwise the
        /// target is woken once the origin has waited for a while.
        wake_target: bool = true,
    }
}
