//! A hash table spread over all ranks, built on atomics. No rank serves requests.
//!
//! `partita run -n 4 target/release/examples/hash_table`

use partita::{AtomicWindow, Communicator, Result, Update};

/// Counts keys other than 0. A slot is two words, the key and its count, and a collision moves on to the next slot.
struct Counts {
    window: AtomicWindow,
    ranks: usize,
    slots_per_rank: usize,
}

impl Counts {
    fn new(world: &Communicator, slots_per_rank: usize) -> Result<Self> {
        Ok(Self { window: AtomicWindow::allocate(world, 2 * slots_per_rank)?, ranks: world.size(), slots_per_rank })
    }

    /// The rank and the index of each slot, starting at the key's own.
    fn probe(&self, key: u64) -> impl Iterator<Item = (usize, usize)> {
        let slots = self.ranks * self.slots_per_rank;
        let home = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        (home..home + slots).map(move |slot| (slot % slots / self.slots_per_rank, 2 * (slot % self.slots_per_rank)))
    }

    /// Counts a key once more. False if the table is full.
    fn add(&self, key: u64) -> Result<bool> {
        for (rank, index) in self.probe(key) {
            // Of the ranks that race for an empty slot, one finds 0, and the others find the winner's key.
            let found = self.window.compare_and_swap(0, key, rank, index)?;
            if found == 0 || found == key {
                self.window.accumulate(&[1], rank, index + 1, Update::Sum)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn count(&self, key: u64) -> Result<u64> {
        for (rank, index) in self.probe(key) {
            let slot = self.window.start_fetch_and_update(&[0; 2], rank, index, Update::Keep)?.wait()?;
            if slot[0] == 0 || slot[0] == key {
                return Ok(slot[1]);
            }
        }
        Ok(0)
    }
}

fn main() -> Result<()> {
    const KEYS: u64 = 500;
    let world = partita::init()?;
    let counts = Counts::new(&world, 2 * KEYS as usize / world.size() + 1)?;
    let lock = counts.window.lock_all()?;

    // Rank r counts the multiples of r + 1.
    let step = world.rank() + 1;
    for key in (step as u64..=KEYS).step_by(step) {
        assert!(counts.add(key)?, "the table is full");
    }
    counts.window.flush_all()?;
    world.barrier()?;

    for key in 1..=KEYS {
        let divisors = (1..=world.size() as u64).filter(|divisor| key % divisor == 0).count();
        assert_eq!(counts.count(key)?, divisors as u64);
    }
    assert_eq!(counts.count(KEYS + 1)?, 0);
    if world.rank() == 0 {
        println!("{KEYS} keys on {} ranks; 12 was counted {} times", world.size(), counts.count(12)?);
    }
    lock.unlock()?;
    counts.window.free()?;
    world.finalize()
}
