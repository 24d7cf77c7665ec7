//! A round trip of 8 bytes between two ranks: blocking, waited for, and awaited on several executors.
//!
//! `benches/rust-api awaited` builds and runs it.

use partita::{Result, World};
use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Instant,
};

const TRIPS: u32 = 1000;
const BATCHES: usize = 101;

/// The plainest executor: it parks its thread until the task is woken.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn blocking(world: &World) -> Result<()> {
    let (other, mut data) = (1 - world.rank(), [0u64]);
    (0..2 * TRIPS as usize).try_for_each(|step| match step % 2 == world.rank() {
        true => world.send(&data, other, 0),
        false => world.receive(&mut data, other, 0).map(drop),
    })
}

fn waited(world: &World) -> Result<()> {
    let (other, mut data) = (1 - world.rank(), vec![0u64]);
    for step in 0..2 * TRIPS as usize {
        data = match step % 2 == world.rank() {
            true => world.start_send(data, other, 0)?.wait()?,
            false => world.start_receive(data, other, 0)?.wait()?.0,
        };
    }
    Ok(())
}

async fn awaited(world: Arc<World>) -> Result<()> {
    let (other, mut data) = (1 - world.rank(), vec![0u64]);
    for step in 0..2 * TRIPS as usize {
        data = match step % 2 == world.rank() {
            true => world.start_send(data, other, 0)?.await?,
            false => world.start_receive(data, other, 0)?.await?.0,
        };
    }
    Ok(())
}

fn main() -> Result<()> {
    let world = Arc::new(partita::init()?);
    if world.size() != 2 {
        eprintln!("round_trip needs two ranks: run `benches/rust-api awaited`");
        return Ok(());
    }
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("tokio starts");
    let pool = tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("tokio starts");
    let ways: [(&str, &dyn Fn() -> Result<()>); 6] = [
        ("waited", &|| waited(&world)),
        ("blocking", &|| blocking(&world)),
        ("awaited, plain executor", &|| block_on(awaited(world.clone()))),
        ("awaited, tokio's block_on", &|| tokio.block_on(awaited(world.clone()))),
        ("awaited, tokio's spawn", &|| tokio.block_on(tokio.spawn(awaited(world.clone()))).expect("the task ends")),
        ("awaited, tokio's pool", &|| pool.block_on(pool.spawn(awaited(world.clone()))).expect("the task ends")),
    ];
    let mut times = ways.map(|_| Vec::new());
    for _ in 0..BATCHES {
        for ((_, run), times) in ways.iter().zip(&mut times) {
            world.barrier()?;
            let start = Instant::now();
            run()?;
            times.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(TRIPS));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    for ((name, _), own) in ways.iter().zip(&times).filter(|_| world.rank() == 0) {
        let (median, ratio) = (own[BATCHES / 2], own[BATCHES / 2] / times[0][BATCHES / 2]);
        println!("{name:26} median {median:6.3} us, {ratio:5.2} of waited; best {:6.3} us", own[0]);
    }
    Arc::into_inner(world).expect("the tasks have ended").finalize()
}
