//! The `[verbs]` table.

use crate::config::Size;

section! {
    /// The native transport for InfiniBand and RoCE.
    pub struct Verbs {
        /// Whether `auto` tries verbs between hosts, and warns when it has to use TCP.
        enabled: bool = true,
        /// The device, such as `mlx5_0`. Empty picks the nearest one that has an active port.
        device: String = String::new(),
        /// The port of the device; 0 picks the first that is active.
        port: u32 = 0,
        /// The index of the source address in the port's GID table. Unset, RoCE v2 over IPv4 is preferred, then v2 over
        /// IPv6, then v1.
        gid_index: Option<u32> = None,
        /// The path MTU: 256, 512, 1024, 2048 or 4096; 0 takes the port's.
        mtu: u32 = 0,
        /// The service level, from 0 to 15.
        service_level: u32 = 0,
        /// The traffic class, from 0 to 255. On RoCE v2 it is the IP header's DSCP times 4, plus the ECN bits.
        traffic_class: u32 = 0,
        /// The InfiniBand partition key; 0 takes the port's first.
        pkey: u32 = 0,
        /// A packet is sent again after 4.096 µs times 2 to this power, from 1 to 31.
        ack_timeout: u32 = 18,
        /// How often a packet is sent again before the peer counts as lost, from 0 to 7. Soft-RoCE takes 7 as for ever.
        retries: u32 = 6,
        /// Whether to use the NIC's atomics where it has them. Every rank needs the same answer.
        atomics: bool = true,
        /// The most bytes that ride inside a work request, up to 256. A device that offers less gets less.
        inline: Size = Size(220),
        /// The most unregistered bytes that an operation copies. Longer buffers are registered for the operation.
        stage_limit: Size = Size(64 << 10),
        /// The registered memory that receives one peer's messages, from 32 KiB to 16 MiB.
        ring_size: Size = Size(32 << 10),
        /// The most work requests under way to one peer, from 8 to 16384.
        send_depth: u32 = 128,
        /// The messages from all peers that can wait for this rank before their senders are held, from 64 to 16384.
        receive_depth: u32 = 4096,
        /// The most bytes in one work request; 0 takes the port's limit.
        max_request: Size = Size(0),
    }
}
