//! The `[verbs]` table.

use crate::config::{
    Limit::{Numbers, OneOf, Sizes},
    Size,
};
use std::ops::RangeInclusive;

/// The most bytes that ride in a work request.
pub const MAX_INLINE: usize = 256;

/// The sizes of a connection's memory. With a quarter unreported, the least still takes the longest frame anywhere.
pub const RING_SIZES: RangeInclusive<usize> = 32 << 10..=16 << 20;

section! {
    /// The native transport for InfiniBand and RoCE.
    pub struct Verbs {
        /// Whether `auto` tries verbs between hosts, and warns when it has to use TCP.
        enabled: bool = true,
        /// The device, such as `mlx5_0`. Empty picks the nearest one that has an active port.
        device: String = String::new(),
        /// The port of the device; 0 picks the first that is active.
        port: u32 = 0 => Numbers(0..=255),
        /// The index of the source address in the port's GID table. Unset, RoCE v2 over IPv4 is preferred, then v2 over
        /// IPv6, then v1.
        gid_index: Option<u32> = None => Numbers(0..=255),
        /// The path MTU; 0 takes the port's.
        mtu: u32 = 0 => OneOf(&[0, 256, 512, 1024, 2048, 4096]),
        /// The service level.
        service_level: u32 = 0 => Numbers(0..=15),
        /// The traffic class. On RoCE v2 it is the IP header's DSCP times 4, plus the ECN bits.
        traffic_class: u32 = 0 => Numbers(0..=255),
        /// The InfiniBand partition key; 0 takes the port's first.
        pkey: u32 = 0 => Numbers(0..=0xffff),
        /// A packet is sent again after 4.096 µs times 2 to this power.
        ack_timeout: u32 = 18 => Numbers(1..=31),
        /// How often a packet is sent again before the peer counts as lost. Soft-RoCE takes 7 as for ever.
        retries: u32 = 6 => Numbers(0..=7),
        /// Whether to use the NIC's atomics where it has them. Every rank needs the same answer.
        atomics: bool = true,
        /// The most bytes that ride inside a work request. A device that offers less gets less.
        inline: Size = Size(220) => Sizes(0..=MAX_INLINE),
        /// The most unregistered bytes that an operation copies. Longer buffers are registered for the operation.
        stage_limit: Size = Size(64 << 10),
        /// The registered memory that receives one peer's messages.
        ring_size: Size = Size(32 << 10) => Sizes(RING_SIZES),
        /// The most work requests under way to one peer.
        send_depth: u32 = 128 => Numbers(8..=16384),
        /// The messages from all peers that can wait for this rank before their senders are held.
        receive_depth: u32 = 4096 => Numbers(64..=16384),
        /// The most bytes in one work request; 0 takes the port's limit.
        max_request: Size = Size(0),
    }
}
