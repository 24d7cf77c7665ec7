//! Rank 0 produces partitions at uneven speeds, and the last rank's threads consume each as it lands.
//!
//! `partita run -n 2 arrivals`

use std::{thread, time::Duration};

const PARTITIONS: usize = 8;
const LENGTH: usize = 10_000;

fn main() -> partita::Result<()> {
    let world = partita::init()?;
    let last = world.size() - 1;
    if world.rank() == 0 {
        for mut partition in world.partitioned_send::<u64>(PARTITIONS, LENGTH, last, 0)?.start()? {
            thread::spawn(move || {
                let index = partition.index() as u64;
                thread::sleep(Duration::from_millis(index * 5 % 8 * 10));
                partition.fill(index);
                partition.ready();
            });
        }
    }
    if world.rank() == last {
        let mut receive = world.partitioned_receive::<u64>(PARTITIONS, LENGTH, 0, 0)?;
        let round = receive.start()?;
        let consume = |consumer: usize| {
            round.arrivals().try_for_each(|arrival| {
                let (index, data) = arrival?;
                assert_eq!(data.iter().sum::<u64>(), (index * LENGTH) as u64);
                println!("consumer {consumer} got partition {index}");
                Ok(())
            })
        };
        thread::scope(|scope| {
            let other = scope.spawn(|| consume(1));
            consume(0).and(other.join().expect("the consumer does not panic"))
        })?;
    }
    world.barrier()?;
    world.finalize()
}
