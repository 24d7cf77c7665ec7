//! Messages and partitioned rounds that are long enough to be packed in pieces, or registered without the engine's lock.

use crate::harness::{Sim, compute, dawdle, random, seeds};
use partita::{
    ErrorKind, Result, World,
    raw::{
        datatype::{Datatype, Primitive, Sink, Source},
        message::{self, Mode},
        partitioned::{Receive, Send},
    },
};
use std::{cell::RefCell, time::Duration};

const ROW: usize = 4001;
const GAP: usize = 7;
const PARTITIONS: usize = 5;
/// Rounds that fit a slot, a few segments, and more than the staging memory.
const ROWS: [usize; 3] = [10 * PARTITIONS, 30 * PARTITIONS, 70 * PARTITIONS];

/// Rows of bytes, with or without a gap after each.
struct Matrix {
    rows: usize,
    pitch: usize,
    bytes: RefCell<Vec<u8>>,
}

impl Matrix {
    /// The sender's matrix and the receiver's. The seeds go through all lengths and all combinations of gaps.
    fn pair(seed: u64) -> [Self; 2] {
        [2, 4].map(|bit| {
            let (rows, pitch) = (ROWS[seed as usize % 3], ROW + if seed & bit == 0 { GAP } else { 0 });
            Self { rows, pitch, bytes: vec![0; rows * pitch].into() }
        })
    }

    fn content(&self, round: usize) -> Vec<u8> {
        let pattern = Vec::from_iter((0..ROW + self.rows + round).map(|at| (at % 251) as u8 + 1));
        let gap = &[0; GAP][..self.pitch - ROW];
        Vec::from_iter((0..self.rows).flat_map(|row| [&pattern[row + round..][..ROW], gap])).concat()
    }

    fn sink(&self) -> Sink {
        let row = Datatype::of(Primitive::U8).repeated(ROW).unwrap().resized(0, self.pitch as isize).unwrap();
        // SAFETY: the matrix outlives the job.
        unsafe { Sink::new(self.bytes.borrow_mut().as_mut_ptr(), self.rows, &row) }
    }

    /// Fills the sender's matrix, runs `transfer`, and checks the receiver's.
    fn round(&self, world: &World, round: usize, transfer: impl FnOnce() -> Result<()>) -> Result<()> {
        if world.rank() == 0 {
            self.bytes.borrow_mut().copy_from_slice(&self.content(round));
        }
        dawdle();
        transfer()?;
        assert!(*self.bytes.borrow() == self.content(round), "round {round} has wrong data");
        Ok(())
    }
}

fn messages(world: &World, matrix: &Matrix, rounds: usize) -> Result<()> {
    let (comm, engine) = (world.raw(), world.raw().engine());
    (0..rounds).try_for_each(|round| {
        matrix.round(world, round, || {
            // SAFETY: the request ends before the matrix is used again.
            let request = unsafe {
                match world.rank() {
                    0 => message::send(engine, comm.peer(1)?, comm.envelope(0)?, &matrix.sink().into(), Mode::Standard),
                    _ => message::receive(engine, comm.pattern(Some(0), None)?, matrix.sink()),
                }
            };
            request?.wait(engine).into_result().map(drop)
        })
    })
}

fn partitions(world: &World, matrix: &Matrix, rounds: usize) -> Result<()> {
    let (comm, engine) = (world.raw(), world.raw().engine());
    // SAFETY: one thread uses the request, and each round ends before the matrix is used again.
    unsafe {
        if world.rank() == 1 {
            let receive = Receive::new(comm, Some(0), 0, matrix.sink(), 2)?;
            let transfer = || receive.start().and_then(|()| engine.wait(receive.completion()).into_result().map(drop));
            return (0..rounds).try_for_each(|round| matrix.round(world, round, transfer));
        }
        let send = Send::new(comm, Some(1), 0, Source::from(matrix.sink()), PARTITIONS)?;
        let transfer = || {
            send.start()?;
            let step = 1 + random(PARTITIONS as u64 - 1) as usize;
            (0..PARTITIONS).try_for_each(|index| send.ready(index * step % PARTITIONS))?;
            engine.wait(send.completion()).into_result().map(drop)
        };
        (0..rounds).try_for_each(|round| matrix.round(world, round, transfer))
    }
}

#[test]
fn the_data_arrives_whole_and_the_gaps_stay_untouched() {
    seeds(24, |seed| {
        for transfer in [messages, partitions] {
            let matrices = Matrix::pair(seed);
            Sim::new(seed).run(|world| transfer(world, &matrices[world.rank()], 2).unwrap());
        }
    });
}

#[test]
fn a_transfer_whose_peer_dies_fails_and_leaves_its_buffer_alone() {
    seeds(24, |seed| {
        for transfer in [messages, partitions] {
            let (matrices, mut random) = (Matrix::pair(seed), fastrand::Rng::with_seed(seed));
            Sim::new(seed).kill(random.usize(..2), Duration::from_micros(random.u64(..3000))).run(|world| {
                let matrix = &matrices[world.rank()];
                assert_eq!(transfer(world, matrix, usize::MAX).unwrap_err().kind(), ErrorKind::PeerLost);
                matrix.bytes.borrow_mut().fill(0);
                compute(Duration::from_millis(20));
                assert!(*matrix.bytes.borrow() == vec![0; matrix.rows * matrix.pitch], "a write came late");
            });
        }
    });
}
