//! Requests are futures: each rank passes a buffer round a ring on tokio, while a timer runs on the same thread.
//!
//! `partita run -n 3 async_ring`

use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> partita::Result<()> {
    let world = partita::init()?;
    let (rank, size) = (world.rank(), world.size());
    let heartbeat = tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(25)).await;
            println!("rank {rank} is free to do other work");
        }
    });
    if rank == 0 {
        // The other ranks wait for this one without blocking their threads.
        tokio::time::sleep(Duration::from_millis(60)).await;
    }

    let (mut held, mut spare) = (vec![rank as u64; 100_000], vec![0; 100_000]);
    for _ in 0..size {
        let receive = world.start_receive(spare, (rank + size - 1) % size, 0)?;
        let send = world.start_send(held, (rank + 1) % size, 0)?;
        ((held, _), spare) = tokio::try_join!(receive, send)?;
    }
    assert!(held.iter().all(|&value| value == rank as u64));
    println!("rank {rank} has its buffer back");
    heartbeat.abort();
    world.finalize()
}
