//! What travels: cards, packets and tags.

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

/// The most ranks that a tag can tell apart.
pub const MAX_RANKS: usize = 1 << 24;

/// The frame that announces a payload for the receiver's memory. Bytes behind its [`Long`] go right before the payload.
pub const LONG_WRITE: u8 = software::LAST_KIND + 1;

/// The frame that asks for a payload from the receiver's memory.
pub const LONG_READ: u8 = software::LAST_KIND + 2;

/// The start of a packet. One without frames only returns credit, and has no place in the sequence.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub secret: [u8; 16],
    pub from: Rank,
    /// Counts the packets from this sender to this receiver, wrapping.
    pub sequence: u32,
    /// Counts the receiver's packets and written payloads that the sender is done with, wrapping.
    pub consumed: u32,
    pub padding: u32,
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

/// The bytes of a [`LONG_WRITE`] or [`LONG_READ`] frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Long {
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

/// The job's tags. They come from its secret, so a stranger's message matches no receive.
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

    /// The tag of the `number`th payload that is announced between two ranks by one of them, be it a write or a read.
    /// `sender` is where its bytes come from.
    pub fn payload(self, sender: Rank, is_read: bool, number: u32) -> u64 {
        self.0 ^ (u64::from(number & 0xf_ffff) << 26 | u64::from(sender.0) << 2 | u64::from(is_read) << 1 | 1)
    }
}

/// How to reach a rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub provider: String,
    /// The endpoint's name.
    pub name: Vec<u8>,
    pub bell: SocketAddr,
}

/// The start of a card. The provider and the name follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CardHeader {
    version: u8,
    provider_len: u8,
    port: u16,
    address: [u8; 16],
}

impl Card {
    /// Changes with anything in this file.
    const VERSION: u8 = 2;

    /// Where the endpoint listens, if its provider uses sockets. The name is then a `sockaddr`.
    pub fn listener(&self) -> Option<SocketAddr> {
        let &[_, _, high, low, ..] = &self.name[..] else { return None };
        Some(SocketAddr::new(self.bell.ip(), u16::from_be_bytes([high, low])))
    }

    pub fn encode(&self) -> Vec<u8> {
        let address = match self.bell {
            SocketAddr::V4(bell) => bell.ip().to_ipv6_mapped().octets(),
            SocketAddr::V6(bell) => bell.ip().octets(),
        };
        let provider_len = self.provider.len() as u8;
        let header = CardHeader { version: Self::VERSION, provider_len, port: self.bell.port(), address };
        [bytemuck::bytes_of(&header), self.provider.as_bytes(), &self.name].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (header, rest) = split::<CardHeader>(bytes)?;
        ensure!(header.version == Self::VERSION, Transport, "the peer runs another version of Partita");
        let (provider, name) = rest
            .split_at_checked(header.provider_len.into())
            .ok_or_else(|| error!(Internal, "the peer's address is cut short"))?;
        let bell = SocketAddr::new(Ipv6Addr::from(header.address).to_canonical(), header.port);
        Ok(Self { provider: String::from_utf8_lossy(provider).into_owned(), name: name.to_vec(), bell })
    }
}
