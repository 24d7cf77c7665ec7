//! The parsers under random input, and the choice of an interface.

use super::{format::*, *};
use crate::{config::Transport, fuzz::cases};
use fastrand::Rng;

#[test]
fn a_mangled_card_is_an_error_or_another_card() {
    let mut random = Rng::with_seed(1);
    for bell in ["192.0.2.7:4000", "[2001:db8::7]:65535"] {
        let card = Card { provider: "tcp;ofi_rxm".into(), name: vec![7; 16], bell: bell.parse().unwrap() };
        assert_eq!(Card::decode(&card.encode()).unwrap(), card);
        for _ in 0..cases(10_000) {
            let mut bytes = card.encode();
            let place = random.usize(..bytes.len());
            match random.bool() {
                true => bytes[place] ^= random.u8(1..),
                false => bytes.truncate(place),
            }
            assert_ne!(Card::decode(&bytes).ok().as_ref(), Some(&card));
        }
    }
}

#[test]
fn mangled_packets_write_nothing_outside_a_region() {
    const GUARD: u64 = 0x5a5a_5a5a_5a5a_5a5a;
    let settings = Settings { transport: Transport::Tcp, ..Settings::default() };
    let directory = Box::new(|_| Err(error!(Launcher, "nobody is there")));
    let mut ofi = open(&settings, Identity { rank: Rank(0), size: 2, one_machine: true, directory }).unwrap();
    ofi.start(7).unwrap();
    let mut memory = [GUARD; 24];
    let (mut regions, base) = (Regions::default(), memory[8..].as_mut_ptr().cast());
    // SAFETY: `memory` outlives all use of the keys.
    let key = unsafe { regions.insert(base, 64) };
    // SAFETY: as above.
    assert_eq!(unsafe { ofi.register(base, 64, Access::Target) }.unwrap().1, key);

    let mut random = Rng::with_seed(2);
    let (mut messages, mut failures) = (0, 0);
    for _ in 0..cases(30_000) {
        let mut events = Events::default();
        for sequence in 0..2 {
            let sequence = if random.u8(..8) == 0 { random.u32(..300) } else { sequence };
            let header =
                Header { secret: ofi.link.secret, from: Rank(1), sequence, consumed: random.u32(..), padding: 0 };
            let mut packet = ofi.link.buffers.take();
            packet.set_header(header);
            for _ in 0..random.u8(..4) {
                let mut word =
                    || [random.u64(..80), random.u64(..10) * 8, random.u64(..), !random.u64(..80)][random.usize(..4)];
                let words = [key.0, word(), word(), word(), word()];
                packet.append(random.u8(..13), &bytemuck::bytes_of(&words)[..random.usize(16..=40)], &[]);
            }
            let place = random.usize(..packet.bytes().len());
            // SAFETY: the place is among the bytes that have been written.
            unsafe {
                match random.u8(..4) {
                    0 => packet.room().ptr.add(place).write(random.u8(..)),
                    1 => packet.set_len(place),
                    _ => {}
                }
            }
            ofi.link.arrived.push_back(packet);
        }
        while let Some(message) = ofi.receive(&regions, &mut events) {
            assert!(ofi.current.as_ref().unwrap().1.bytes().len() > message.bytes.len());
            messages += 1;
        }
        failures += events.failed.len();
        for rank in [Rank(0), Rank(1)] {
            ofi.disconnect(rank);
            ofi.peers.table[rank.index()] = Some(Box::new(Peer::new(rank)));
        }
    }
    assert!(messages > 1000 && failures > 1000 && memory[8..16] != [GUARD; 8], "{messages} and {failures}");
    assert!(memory[..8] == [GUARD; 8] && memory[16..] == [GUARD; 8]);
}

#[test]
fn the_interface_is_a_real_link_unless_the_job_is_on_one_machine() {
    let offers = [
        ("lo", "::1"),
        ("lo", "127.0.0.1"),
        ("docker0", "172.17.0.1"),
        ("ib0", "fe80::1"),
        ("ib0", "2001:db8::1"),
        ("ib0", "192.0.2.1"),
        ("eth0", "198.51.100.1"),
    ];
    let choose = |interface, one_machine| {
        let rank = |&(name, address): &(&str, &str)| {
            Provider { name: "tcp".into(), interface: name.into(), address: address.parse().ok() }
                .rank(interface, one_machine)
        };
        offers.iter().filter(|offer| rank(offer).is_some()).min_by_key(|offer| rank(offer)).map(|offer| offer.1)
    };
    assert_eq!(choose("", false), Some("192.0.2.1"));
    assert_eq!(choose("eth0", false), Some("198.51.100.1"));
    assert_eq!(choose("2001:db8::1", false), Some("2001:db8::1"));
    assert_eq!(choose("eth1", false), None);
    assert_eq!(choose("eth0", true), Some("127.0.0.1"));
}

#[test]
fn frames_come_back_whole_and_their_padding_holds_nothing_of_an_earlier_packet() {
    let mut buffers = packet::Buffers::default();
    let mut packet = buffers.open();
    (0..2).for_each(|_| packet.append(1, &[], &[0xff; MAX_FRAME]));
    assert!(packet.bytes().len() == MAX_PACKET && !packet.fits(0));
    buffers.give(packet);

    let mut packet = buffers.open();
    let shapes = || (0..20).flat_map(|head| (0..40).map(move |body| (vec![1; head], vec![2; body])));
    shapes().for_each(|(head, body)| packet.append(3, &head, &body));
    assert!(!packet.bytes().contains(&0xff));
    for (head, body) in shapes() {
        let bytes = [head, body].concat();
        assert_eq!(packet.frame().unwrap(), (3, &bytes[..]));
        packet.skip(bytes.len());
    }
    assert!(!packet.has_frames());
}
