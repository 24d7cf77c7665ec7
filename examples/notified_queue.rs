//! A bounded queue from rank 0 to rank 1 on notified puts, with no flush and no message.
//!
//! `partita run -n 2 target/release/examples/notified_queue`

use partita::{Result, Window};

const SLOTS: u64 = 4;
const BLOCK: usize = 256;
const BLOCKS: u64 = 1000;

/// The consumer's counter of blocks that have arrived, and the producer's of slots that are free again.
const FILLED: usize = 0;
const EMPTIED: usize = 1;

fn main() -> Result<()> {
    let world = partita::init()?;
    let consumer = 1 % world.size();
    let window = Window::<u64>::allocate(&world, if world.rank() == consumer { SLOTS as usize * BLOCK } else { 0 })?;
    let lock = window.lock_all()?;
    let (mut block, mut sum) = ([0; BLOCK], 0);
    for number in 0..BLOCKS {
        let slot = (number % SLOTS) as usize * BLOCK;
        if world.rank() == 0 {
            window.wait_notifications(EMPTIED, (number + 1).saturating_sub(SLOTS))?;
            window.put_notify(&[number; BLOCK], consumer, slot, FILLED)?;
        }
        if world.rank() == consumer {
            window.wait_notifications(FILLED, number + 1)?;
            window.read(&mut block, slot)?;
            window.put_notify(&[], 0, 0, EMPTIED)?;
            assert_eq!(block, [number; BLOCK]);
            sum += block.iter().sum::<u64>();
        }
    }
    if world.rank() == consumer {
        println!("{BLOCKS} blocks through {SLOTS} slots, with the sum {sum}");
    }
    lock.unlock()?;
    window.free()?;
    world.finalize()
}
