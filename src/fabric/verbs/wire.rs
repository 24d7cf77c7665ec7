//! The card that a rank publishes, and the datagrams that set connections up.

use super::survey::is_mtu;
use crate::config::sections::verbs::RING_SIZES;
use crate::{
    Rank, Result,
    error::{ensure, error},
};
use bytemuck::{Pod, Zeroable};

/// Names this layout and this byte order.
pub const VERSION: u32 = u32::from_be_bytes(*b"PtV2");

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub const MASK_24: u32 = (1 << 24) - 1;

/// Where a rank takes datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    pub version: u32,
    pub qpn: u32,
    pub qkey: u32,
    pub gid: [u8; 16],
    pub lid: u16,
    pub ethernet: u8,
    pub atomics: u8,
}

impl Card {
    pub fn parse(bytes: &[u8], peer: Rank) -> Result<Self> {
        let card = bytemuck::try_pod_read_unaligned(bytes).ok().filter(Self::is_valid);
        card.ok_or_else(|| error!(Transport, "{peer} has no verbs address, or runs another version of Partita"))
    }

    fn is_valid(&self) -> bool {
        self.version == VERSION && self.qpn <= MASK_24 && self.ethernet <= 1 && self.atomics <= 1
    }

    /// Checks that the rank with this card can work with `peer`.
    pub fn suits(&self, theirs: &Self, peer: Rank) -> Result<()> {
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

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct End {
    /// The address, key and size of the memory that takes this end's frames.
    pub ring: u64,
    pub rkey: u32,
    pub ring_size: u32,
    pub qpn: u32,
    pub psn: u32,
    pub mtu: u32,
    pub reads_in: u32,
}

/// A datagram. With no flag it only wakes its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    pub secret: [u8; 16],
    pub from: Rank,
    pub to: Rank,
    pub flags: u64,
    /// The sender's, so that an answer needs no word with the launcher.
    pub card: Card,
    pub end: End,
}

impl Hello {
    /// The sender's queue pair takes packets.
    pub const LISTENS: u64 = 1;
    /// The sender wants to be told that the receiver's does.
    pub const ASKS: u64 = 2;

    /// The datagram, if a rank of this job sent it to `rank` and it makes sense.
    pub fn parse(bytes: &[u8], secret: u128, rank: Rank, size: usize) -> Option<Self> {
        let hello: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let End { ring, ring_size, qpn, psn, mtu, reads_in, .. } = hello.end;
        let end_is_valid = RING_SIZES.contains(&(ring_size as usize))
            && ring.checked_add(ring_size.into()).is_some()
            && qpn.max(psn) <= MASK_24
            && is_mtu(mtu)
            && reads_in > 0;
        let is_valid = u128::from_ne_bytes(hello.secret) == secret
            && hello.to == rank
            && hello.from.index() < size
            && hello.card.is_valid()
            && hello.flags <= Self::LISTENS | Self::ASKS
            && (hello.flags == 0 || end_is_valid && hello.from != rank);
        is_valid.then_some(hello)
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
    const CARD: Card = Card { version: VERSION, qpn: 17, qkey: 5, gid: [1; 16], lid: 3, ethernet: 1, atomics: 1 };
    const END: End = End { ring: 1 << 40, rkey: 9, ring_size: 32 << 10, qpn: 18, psn: 77, mtu: 1024, reads_in: 16 };
    const HELLO: Hello =
        Hello { secret: SECRET.to_ne_bytes(), from: Rank(2), to: Rank(1), flags: Hello::ASKS, card: CARD, end: END };

    #[test]
    fn a_mangled_request_is_dropped_or_is_safe_to_act_on() {
        assert_eq!(Hello::parse(bytemuck::bytes_of(&HELLO), SECRET, Rank(1), 4), Some(HELLO));
        assert_eq!(Hello::parse(bytemuck::bytes_of(&HELLO), SECRET + 1, Rank(1), 4), None);
        let random = &mut Rng::with_seed(1);
        for _ in 0..cases(50_000) {
            let Some(hello) = Hello::parse(&mangled(bytemuck::bytes_of(&HELLO), random), SECRET, Rank(1), 4) else {
                continue;
            };
            assert_eq!((hello.secret, hello.to), (HELLO.secret, HELLO.to));
            assert!(hello.from.0 < 4);
            if hello.flags != 0 {
                let place = ring::Sender::new(hello.end.ring_size as usize).place(ring::MAX_FRAME);
                assert!(place + ring::MAX_FRAME <= hello.end.ring_size as usize);
                assert!((1..=5).contains(&(hello.end.mtu.ilog2() - 7)));
            }
        }
    }

    #[test]
    fn a_mangled_card_is_an_error_that_names_its_rank() {
        let random = &mut Rng::with_seed(2);
        for _ in 0..cases(50_000) {
            match Card::parse(&mangled(bytemuck::bytes_of(&CARD), random), Rank(7)) {
                Ok(card) => assert!(card.version == VERSION && card.qpn <= MASK_24),
                Err(error) => assert!(error.to_string().contains("rank 7")),
            }
        }
    }

    #[test]
    fn ranks_must_agree_on_the_fabric_and_on_atomics() {
        assert!(CARD.suits(&Card { ethernet: 0, ..CARD }, Rank(1)).unwrap_err().to_string().contains("verbs.device"));
        assert!(CARD.suits(&Card { atomics: 0, ..CARD }, Rank(1)).unwrap_err().to_string().contains("verbs.atomics"));
    }
}
