//! Data-parallel training, in which each bucket of gradients is summed while the next is still being computed.
//!
//! Every rank fits the same weights to samples of its own. The backward pass fills the buckets from the last to the first
//! and marks each one ready; the update then takes them as they arrive.
//!
//! ```sh
//! cargo build --release --example gradient_buckets && partita run -n 4 target/release/examples/gradient_buckets
//! ```

#![forbid(unsafe_code)]

use partita::{Reduction, Result};

const BUCKETS: usize = 16;
const BUCKET_LEN: usize = 2048;
const STEPS: usize = 20;
const RATE: f32 = 0.5;

/// What a rank's samples say that a weight should be.
fn target(rank: usize, weight: usize) -> f32 {
    ((7 * weight + 3 * rank) % 11) as f32 / 10.0
}

fn main() -> Result<()> {
    let world = partita::init()?;
    let ranks = world.size() as f32;
    let mut weights = vec![0.0f32; BUCKETS * BUCKET_LEN];
    let mut gradients = world.partitioned_allreduce(BUCKETS, BUCKET_LEN, Reduction::<f32>::sum())?;
    for _ in 0..STEPS {
        for mut bucket in gradients.start()?.into_iter().rev() {
            let first = bucket.index() * BUCKET_LEN;
            for (gradient, weight) in bucket.iter_mut().zip(first..) {
                *gradient = weights[weight] - target(world.rank(), weight);
            }
            bucket.ready();
        }
        for (bucket, weights) in weights.chunks_mut(BUCKET_LEN).enumerate().rev() {
            let sums = match gradients.arrived(bucket)? {
                Some(sums) => sums,
                None => &gradients.wait()?[bucket * BUCKET_LEN..],
            };
            weights.iter_mut().zip(sums).for_each(|(weight, sum)| *weight -= RATE * sum / ranks);
        }
        gradients.wait()?;
    }

    // The least squares lie at the mean of the ranks' targets.
    for (index, weight) in weights.iter().enumerate() {
        let best = (0..world.size()).map(|rank| target(rank, index)).sum::<f32>() / ranks;
        assert!((weight - best).abs() < 1e-4, "weight {index} is {weight}, not {best}");
    }
    if world.rank() == 0 {
        println!("ok: {} weights fitted on {ranks} ranks in {STEPS} steps", weights.len());
    }
    world.finalize()
}
