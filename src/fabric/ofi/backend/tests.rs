//! The receiving side under random input.

use super::*;
use crate::{config::Transport, fuzz::cases};
use fastrand::Rng;

#[test]
fn mangled_packets_write_nothing_outside_a_region() {
    const GUARD: u64 = 0x5a5a_5a5a_5a5a_5a5a;
    let settings = Settings { transport: Transport::Tcp, ..Settings::default() };
    let directory = Box::new(|_| Err(error!(Launcher, "nobody is there")));
    let mut ofi = open(
        &settings,
        Identity {
            rank: Rank(0),
            size: 2,
            one_machine: true,
            local: crate::fabric::LocalRanks::ALONE,
            is_link: false,
            directory,
        },
    )
    .unwrap();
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
            let header = Header {
                secret: ofi.network.secret,
                from: Rank(1),
                sequence,
                consumed: random.u32(..),
                source_port: 0,
            };
            let mut packet = ofi.network.buffers.take();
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
                    0 => packet.buffer().ptr.add(place).write(random.u8(..)),
                    1 => packet.set_len(place),
                    _ => {}
                }
            }
            ofi.network.arrived.push_back(packet);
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
