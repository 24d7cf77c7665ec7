//! The formats of addresses, packets and tags.

use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::{RemoteKey, software, split},
};
use bytemuck::{Pod, Zeroable};
use std::net::{Ipv6Addr, SocketAddr};

/// The longest frame of a write, a read or an atomic: 64 KiB and a header.
pub const MAX_FRAME: usize = 65 << 10;

/// The longest message: 128 KiB and any protocol's header. It fills a packet.
pub const MAX_MESSAGE: usize = 2 * MAX_FRAME;

/// The longest packet.
pub const MAX_PACKET: usize = size_of::<Header>() + 2 * frame_size(MAX_FRAME);

/// The most credits that a sender may have spent. Each packet with frames and each written payload costs one.
pub const WINDOW: u32 = 128;

/// The most ranks that a tag can tell apart.
pub const MAX_RANKS: usize = 1 << 24;

/// The frame that announces a payload for the receiver's memory. Any bytes that follow its [`Announcement`] are the start
/// of the write, and belong just before the payload.
pub const LONG_WRITE: u8 = software::LAST_KIND + 1;

/// The frame that asks for a payload from the receiver's memory.
pub const LONG_READ: u8 = software::LAST_KIND + 2;

/// The start of a packet. A packet without frames only returns credit, and its sequence number is ignored.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub secret: [u8; 16],
    pub from: Rank,
    /// Counts the packets from this sender to this receiver, wrapping.
    pub sequence: u32,
    /// The credit: how many of the receiver's packets and written payloads the sender has consumed, wrapping.
    pub consumed: u32,
    /// The TCP port from which the sender has connected to the receiver, or 0.
    pub source_port: u32,
}

/// The start of a frame. Its bytes follow, padded to a multiple of 8.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    len: u32,
    kind: u8,
    padding: [u8; 3],
}

impl FrameHeader {
    #[inline(always)]
    pub fn new(kind: u8, len: usize) -> Self {
        Self { len: len as u32, kind, padding: [0; 3] }
    }
}

/// The start of a [`LONG_WRITE`] or [`LONG_READ`] frame: where the payload lies at the frame's receiver.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Announcement {
    pub key: RemoteKey,
    pub offset: u64,
    pub len: u64,
    /// The tag that the payload travels under.
    pub tag: u64,
}

/// The room that a frame of `len` bytes takes in a packet.
#[inline]
pub const fn frame_size(len: usize) -> usize {
    size_of::<FrameHeader>() + len.next_multiple_of(8)
}

/// The kind and the bytes of the first frame. It takes [`frame_size`] bytes.
#[inline]
pub fn first_frame(frames: &[u8]) -> Result<(u8, &[u8])> {
    let (header, rest) = split::<FrameHeader>(frames)?;
    let len = header.len as usize;
    ensure!(len.next_multiple_of(8) <= rest.len(), Internal, "a frame of {len} bytes is longer than its packet");
    Ok((header.kind, &rest[..len]))
}

/// The job's tags. They come from its secret, so a message from outside the job matches no receive.
#[derive(Clone, Copy, Default)]
pub struct Tags(u64);

impl Tags {
    /// The bits of a tag that the job needs.
    pub const NEEDED: u64 = (1 << 46) - 1;

    pub fn new(secret: u128, mask: u64) -> Self {
        Self((secret ^ secret >> 64) as u64 & mask)
    }

    /// The tag of every packet.
    #[inline]
    pub fn packet(self) -> u64 {
        self.0
    }

    /// The tag of the `number`th payload that one rank announces to another. `sender` is the rank that sends the bytes:
    /// the origin of a write, or the target of a read.
    pub fn payload(self, sender: Rank, is_read: bool, number: u32) -> u64 {
        self.0 ^ (u64::from(number & 0xf_ffff) << 26 | u64::from(sender.0) << 2 | u64::from(is_read) << 1 | 1)
    }
}

/// A place in a peer's registered memory, as the provider names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub address: u64,
    pub key: u64,
}

/// How to reach a rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub provider: String,
    /// The endpoint's name.
    pub name: Vec<u8>,
    /// The socket for wake-ups.
    pub wake: SocketAddr,
    /// The code of the rank's plan, or 0.
    pub plan: u8,
    /// The word that a flush reads, if the plan has one.
    pub flush_word: Place,
}

/// The start of an encoded address. The provider and the name follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct AddressHeader {
    version: u8,
    provider_len: u8,
    port: u16,
    address: [u8; 16],
    plan: u8,
    flush_word: Place,
}

impl Address {
    /// It must change whenever a format in this file does.
    const VERSION: u8 = 3;

    /// Where the endpoint listens, if its provider uses sockets. The name is then a `sockaddr`.
    pub fn listener(&self) -> Option<SocketAddr> {
        let &[_, _, high, low, ..] = &self.name[..] else { return None };
        Some(SocketAddr::new(self.wake.ip(), u16::from_be_bytes([high, low])))
    }

    pub fn encode(&self) -> Vec<u8> {
        let address = match self.wake {
            SocketAddr::V4(wake) => wake.ip().to_ipv6_mapped().octets(),
            SocketAddr::V6(wake) => wake.ip().octets(),
        };
        let (provider_len, Self { plan, flush_word, .. }) = (self.provider.len() as u8, self);
        let header = AddressHeader {
            version: Self::VERSION,
            provider_len,
            port: self.wake.port(),
            address,
            plan: *plan,
            flush_word: *flush_word,
        };
        [bytemuck::bytes_of(&header), self.provider.as_bytes(), &self.name].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (header, rest) = split::<AddressHeader>(bytes)?;
        ensure!(header.version == Self::VERSION, Transport, "the peer runs another version of Partita");
        let (provider, name) = rest
            .split_at_checked(header.provider_len.into())
            .ok_or_else(|| error!(Internal, "the peer's address is cut short"))?;
        let wake = SocketAddr::new(Ipv6Addr::from(header.address).to_canonical(), header.port);
        Ok(Self {
            provider: String::from_utf8_lossy(provider).into_owned(),
            name: name.to_vec(),
            wake,
            plan: header.plan,
            flush_word: header.flush_word,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::cases;
    use fastrand::Rng;

    #[test]
    fn a_mangled_address_is_an_error_or_another_address() {
        let mut random = Rng::with_seed(1);
        for wake in ["192.0.2.7:4000", "[2001:db8::7]:65535"] {
            let address = Address {
                provider: "tcp;ofi_rxm".into(),
                name: vec![7; 16],
                wake: wake.parse().unwrap(),
                plan: 3,
                flush_word: Place { address: 8, key: 9 },
            };
            assert_eq!(Address::decode(&address.encode()).unwrap(), address);
            for _ in 0..cases(10_000) {
                let mut bytes = address.encode();
                let place = random.usize(..bytes.len());
                match random.bool() {
                    true => bytes[place] ^= random.u8(1..),
                    false => bytes.truncate(place),
                }
                assert_ne!(Address::decode(&bytes).ok().as_ref(), Some(&address));
            }
        }
    }
}
