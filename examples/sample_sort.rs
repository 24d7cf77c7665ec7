//! Sorts keys across the ranks, which choose their ranges from samples. Usage: `sample_sort [SORTS]`

#![forbid(unsafe_code)]

use partita::{Collective, Communicator, Reduction, Result};

const KEYS: usize = 1 << 16;

/// The same sort as in the C twin, so that their times compare.
fn radix_sort(keys: &mut [u32]) {
    let (mut from, mut to) = (&mut vec![0; keys.len()][..], keys);
    for shift in [0, 8, 16, 24] {
        (from, to) = (to, from);
        let mut next = [0; 257];
        from.iter().for_each(|key| next[(key >> shift & 255) as usize + 1] += 1);
        (0..256).for_each(|digit| next[digit + 1] += next[digit]);
        for &key in &*from {
            let place = &mut next[(key >> shift & 255) as usize];
            (to[*place], *place) = (key, *place + 1);
        }
    }
}

fn sort(world: &Communicator, keys: &mut [u32]) -> Result<Vec<u32>> {
    let size = world.size();
    radix_sort(keys);
    let own: Vec<_> = (0..size).map(|i| keys[i * KEYS / size]).collect();
    let mut samples = vec![0; size * size];
    world.collective_into(&Collective::Allgather { counts: None }, &own, &mut samples)?;
    radix_sort(&mut samples);
    let start = |rank| samples.get(rank * size).map_or(KEYS, |&first| keys.partition_point(|&key| key < first));
    let counts: Vec<_> = (0..size).map(|rank| start(rank + 1) - start(rank)).collect();
    let (mut sorted, _) = world.alltoall_vec(keys, &counts)?;
    radix_sort(&mut sorted);
    Ok(sorted)
}

fn main() -> Result<()> {
    let world = partita::init()?;
    let sorts = std::env::args().nth(1).map_or(1, |word| word.parse().expect("a number"));
    let (mut keys, mut sorted, mut seed) = (vec![0; KEYS], Vec::new(), world.rank() as u64);
    world.barrier()?;
    let start = std::time::Instant::now();
    for _ in 0..sorts {
        for key in &mut keys {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            *key = (seed >> 32) as u32;
        }
        sorted = sort(&world, &mut keys)?;
    }
    let seconds = start.elapsed().as_secs_f64() / sorts as f64;

    let total = |keys: &[u32]| world.sum(keys.iter().map(|&key| key as u64).sum::<u64>());
    let below = world.exclusive_scan_one(sorted.last().map_or(0, |&last| last), Reduction::max())?;
    let sum = total(&sorted)?;
    assert!(below.iter().chain(&sorted).is_sorted() && sum == total(&keys)?);
    if world.rank() == 0 {
        println!("ok: {:.1} us a sort, {} keys here, sum {sum}", seconds * 1e6, sorted.len());
    }
    world.finalize()
}
