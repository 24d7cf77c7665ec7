//! The address that a rank publishes, and the datagrams that set connections up.

use crate::config::sections::verbs::RING_SIZES;
use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::Remote,
};
use bytemuck::{Pod, Zeroable};

/// Identifies the layouts in this file and the byte order.
pub const VERSION: u32 = u32::from_be_bytes(*b"PtV3");

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub const MASK_24: u32 = (1 << 24) - 1;

/// An address and a key at the peer.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    pub address: u64,
    pub rkey: u32,
}

impl From<Remote> for RemoteAddress {
    #[inline]
    fn from(remote: Remote) -> Self {
        Self { address: remote.address(), rkey: remote.network.0 as u32 }
    }
}

/// How packets find a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PortAddress {
    pub gid: [u8; 16],
    pub lid: u16,
}

/// A rank's UD queue pair, and what two ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub version: u32,
    pub qpn: u32,
    pub qkey: u32,
    pub port: PortAddress,
    pub ethernet: u8,
    pub atomics: u8,
}

impl Address {
    pub fn parse(bytes: &[u8], peer: Rank) -> Result<Self> {
        let address = bytemuck::try_pod_read_unaligned(bytes).ok().filter(Self::is_valid);
        address.ok_or_else(|| error!(Transport, "{peer} has no verbs address, or runs another version of Partita"))
    }

    fn is_valid(&self) -> bool {
        self.version == VERSION && self.qpn <= MASK_24 && self.ethernet <= 1 && self.atomics <= 1
    }

    /// Checks that the rank with this address can work with `peer`.
    pub fn check_compatible(&self, theirs: &Self, peer: Rank) -> Result<()> {
        ensure!(
            self.ethernet == theirs.ethernet,
            Transport,
            "of this rank and {peer}, one is on InfiniBand and one on RoCE; name a common fabric with verbs.device"
        );
        ensure!(
            self.atomics == theirs.atomics,
            Transport,
            "of this rank and {peer}, only one has NIC atomics; set verbs.atomics = false for the whole job"
        );
        Ok(())
    }
}

/// What the peer needs to connect to an RC queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct QueuePairInfo {
    /// The address, key and size of the ring buffer for the peer's frames.
    pub ring: u64,
    pub rkey: u32,
    pub ring_size: u32,
    pub qpn: u32,
    pub psn: u32,
    pub mtu: u32,
    /// How many reads and atomics the peer may have outstanding.
    pub reads_in: u32,
}

impl QueuePairInfo {
    fn is_valid(&self) -> bool {
        self.ring.checked_add(self.ring_size.into()).is_some()
            && self.qpn.max(self.psn) <= MASK_24
            && [256, 512, 1024, 2048, 4096].contains(&self.mtu)
            && self.reads_in > 0
    }
}

/// A queue pair on the second NIC, with a scratch word in place of the ring buffer. It is zeroes if there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RailInfo {
    pub pair: QueuePairInfo,
    pub port: PortAddress,
    padding: [u8; 6],
}

impl RailInfo {
    pub fn new(port: PortAddress, pair: QueuePairInfo) -> Self {
        Self { pair, port, padding: [0; 6] }
    }

    pub fn exists(&self) -> bool {
        self.pair.qpn != 0
    }
}

/// A datagram: a step of the handshake, or a wake-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    pub secret: [u8; 16],
    pub from: Rank,
    pub to: Rank,
    pub flags: u32,
    /// How many connections between the two ranks the sender has closed before this one.
    pub generation: u32,
    /// The sender's address, so that the receiver can reply without asking the launcher.
    pub address: Address,
    pub info: QueuePairInfo,
    pub rail: RailInfo,
}

// A datagram must fit the smallest MTU.
const _: () = assert!(size_of::<Hello>() <= 256);

impl Hello {
    /// With no flag, the datagram only wakes its receiver.
    pub const WAKE_UP: u32 = 0;
    /// The sender's queue pair is connected, and can receive.
    pub const CAN_RECEIVE: u32 = 1;
    /// The sender does not know yet whether the receiver's can.
    pub const WANTS_REPLY: u32 = 2;

    /// Whether a rank of this job sent it to `rank`, and all its fields are in range.
    pub fn is_valid(&self, secret: u128, rank: Rank, size: usize) -> bool {
        let info_is_valid = RING_SIZES.contains(&(self.info.ring_size as usize))
            && self.info.is_valid()
            && (!self.rail.exists() || self.rail.pair.is_valid());
        u128::from_ne_bytes(self.secret) == secret
            && self.to == rank
            && self.from.index() < size
            && self.address.is_valid()
            && self.flags <= Self::CAN_RECEIVE | Self::WANTS_REPLY
            && (self.flags == Self::WAKE_UP || info_is_valid && self.from != rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fabric::verbs::ring,
        fuzz::{cases, mangled},
    };
    use fastrand::Rng;

    const SECRET: u128 = 0x0123_4567_89ab_cdef_0011_2233_4455_6677;
    const ADDRESS: Address = Address {
        version: VERSION,
        qpn: 17,
        qkey: 5,
        port: PortAddress { gid: [1; 16], lid: 3 },
        ethernet: 1,
        atomics: 1,
    };
    const INFO: QueuePairInfo =
        QueuePairInfo { ring: 1 << 40, rkey: 9, ring_size: 32 << 10, qpn: 18, psn: 77, mtu: 1024, reads_in: 16 };
    const HELLO: Hello = Hello {
        secret: SECRET.to_ne_bytes(),
        from: Rank(2),
        to: Rank(1),
        flags: Hello::WANTS_REPLY,
        address: ADDRESS,
        generation: 0,
        info: INFO,
        rail: RailInfo { pair: INFO, port: ADDRESS.port, padding: [0; 6] },
    };

    #[test]
    fn a_mangled_request_is_dropped_or_is_safe_to_act_on() {
        assert!(HELLO.is_valid(SECRET, Rank(1), 4));
        assert!(!HELLO.is_valid(SECRET + 1, Rank(1), 4));
        let random = &mut Rng::with_seed(1);
        for _ in 0..cases(50_000) {
            let hello = bytemuck::try_pod_read_unaligned::<Hello>(&mangled(bytemuck::bytes_of(&HELLO), random));
            let Some(hello) = hello.ok().filter(|hello| hello.is_valid(SECRET, Rank(1), 4)) else { continue };
            assert_eq!((hello.secret, hello.to), (HELLO.secret, HELLO.to));
            assert!(hello.from.0 < 4);
            if hello.flags != 0 {
                let place = ring::Sender::new(hello.info.ring_size as usize).take(ring::MAX_FRAME);
                assert!(place + ring::MAX_FRAME <= hello.info.ring_size as usize);
                assert!((1..=5).contains(&(hello.info.mtu.ilog2() - 7)));
                assert!(!hello.rail.exists() || (1..=5).contains(&(hello.rail.pair.mtu.ilog2() - 7)));
            }
        }
    }

    #[test]
    fn a_mangled_address_is_an_error_that_names_its_rank() {
        let random = &mut Rng::with_seed(2);
        for _ in 0..cases(50_000) {
            match Address::parse(&mangled(bytemuck::bytes_of(&ADDRESS), random), Rank(7)) {
                Ok(address) => assert!(address.version == VERSION && address.qpn <= MASK_24),
                Err(error) => assert!(error.to_string().contains("rank 7")),
            }
        }
    }

    #[test]
    fn ranks_must_agree_on_the_fabric_and_on_atomics() {
        assert!(
            ADDRESS
                .check_compatible(&Address { ethernet: 0, ..ADDRESS }, Rank(1))
                .unwrap_err()
                .to_string()
                .contains("verbs.device")
        );
        assert!(
            ADDRESS
                .check_compatible(&Address { atomics: 0, ..ADDRESS }, Rank(1))
                .unwrap_err()
                .to_string()
                .contains("verbs.atomics")
        );
    }
}
