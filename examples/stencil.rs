//! A multithreaded Jacobi stencil. Each rank has a band of rows, and each of its threads a strip of columns. A thread
//! marks its part of the two halos ready as soon as it has finished its strip. The result is checked against a serial
//! run, bit for bit.
//!
//! `partita run -n 2 stencil [COLUMNS [ROWS_PER_RANK [STEPS]]]`

#![forbid(unsafe_code)]

use partita::{Communicator, Partition, PartitionedReceive, PartitionedSend};
use std::{error::Error, time::Instant};

const THREADS: usize = 4;

/// A band of the grid, column by column, with the rows just above and below it.
struct Band {
    rows: usize,
    cells: Vec<f64>,
    halos: [Vec<f64>; 2],
}

impl Band {
    /// `rows` rows from `first` on. All around the whole grid lie zeros.
    fn new(columns: usize, first: usize, rows: usize, all_rows: usize) -> Self {
        let heat =
            |column: usize, row: usize| if row < all_rows { ((column * 31 + row * 17) % 101) as f64 } else { 0.0 };
        Self {
            rows,
            cells: (0..columns * rows).map(|at| heat(at / rows, first + at % rows)).collect(),
            halos: [first.wrapping_sub(1), first + rows]
                .map(|row| (0..columns).map(|column| heat(column, row)).collect()),
        }
    }

    /// Computes the next step of the columns from `first` on.
    fn relax(&self, first: usize, next: &mut [f64]) {
        let zeros = vec![0.0; self.rows];
        let column = |index: usize| self.cells.chunks(self.rows).nth(index).unwrap_or(&zeros);
        for (index, next) in (first..).zip(next.chunks_mut(self.rows)) {
            let (left, here, right) = (column(index.wrapping_sub(1)), column(index), column(index + 1));
            for (row, cell) in next.iter_mut().enumerate() {
                let above = if row == 0 { self.halos[0][index] } else { here[row - 1] };
                let below = *here.get(row + 1).unwrap_or(&self.halos[1][index]);
                *cell = 0.25 * (left[row] + right[row] + above + below);
            }
        }
    }
}

/// The exchange with the rank above (side 0) or below (side 1).
struct LocalPeer {
    side: usize,
    send: PartitionedSend<f64>,
    receive: PartitionedReceive<f64>,
}

fn neighbours(world: &Communicator, strip: usize) -> partita::Result<Vec<LocalPeer>> {
    let ranks = [world.rank().wrapping_sub(1), world.rank() + 1].into_iter().enumerate();
    let open = |(side, rank)| {
        let send = world.partitioned_send(THREADS, strip, rank, 0)?;
        Ok(LocalPeer { side, send, receive: world.partitioned_receive(THREADS, strip, rank, 0)? })
    };
    ranks.filter(|&(_, rank)| rank < world.size()).map(open).collect()
}

/// One step. Gives the seconds spent waiting for halos after the threads had finished.
fn step(band: &mut Band, next: &mut Vec<f64>, neighbours: &mut [LocalPeer]) -> partita::Result<f64> {
    let mut edges: [Vec<(usize, Partition<f64>)>; THREADS] = Default::default();
    let mut pending = Vec::new();
    for LocalPeer { side, send, receive } in neighbours {
        let round = receive.start()?;
        for partition in send.start()? {
            edges[partition.index()].push((*side * (band.rows - 1), partition));
        }
        pending.push((*side, round, send));
    }
    let (current, strip) = (&*band, next.len() / THREADS);
    std::thread::scope(|scope| {
        for (thread, (cells, edges)) in next.chunks_mut(strip).zip(edges).enumerate() {
            scope.spawn(move || {
                current.relax(thread * strip / current.rows, cells);
                for (row, mut partition) in edges {
                    partition.iter_mut().zip(cells.chunks(current.rows)).for_each(|(out, column)| *out = column[row]);
                    partition.ready();
                }
            });
        }
    });
    std::mem::swap(&mut band.cells, next);
    let computed = Instant::now();
    for (side, round, send) in pending {
        band.halos[side].copy_from_slice(round.wait()?);
        send.wait()?;
    }
    Ok(computed.elapsed().as_secs_f64())
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |index, default: usize| std::env::args().nth(index).map_or(Ok(default), |text| text.parse());
    let (columns, rows, steps) = (argument(1, 16384)?, argument(2, 16)?, argument(3, 200)?);
    if columns == 0 || !columns.is_multiple_of(THREADS) || rows == 0 {
        return Err(format!("COLUMNS must be a positive multiple of {THREADS}, and ROWS_PER_RANK positive").into());
    }
    let world = partita::init()?;
    let (rank, all_rows) = (world.rank(), rows * world.size());
    let mut neighbours = neighbours(&world, columns / THREADS)?;
    let (mut band, mut next) = (Band::new(columns, rank * rows, rows, all_rows), vec![0.0; columns * rows]);

    world.barrier()?;
    let (start, mut waited) = (Instant::now(), 0.0);
    for _ in 0..steps {
        waited += step(&mut band, &mut next, &mut neighbours)?;
    }
    let seconds = start.elapsed().as_secs_f64();

    let (mut serial, mut next) = (Band::new(columns, 0, all_rows, all_rows), vec![0.0; columns * all_rows]);
    for _ in 0..steps {
        serial.relax(0, &mut next);
        std::mem::swap(&mut serial.cells, &mut next);
    }
    if !band.cells.chunks(rows).eq(serial.cells.chunks(all_rows).map(|column| &column[rank * rows..][..rows])) {
        return Err(format!("rank {rank}: the result differs from the serial run").into());
    }
    world.barrier()?;

    if rank == 0 {
        let megabytes = (2 * (world.size() - 1) * columns * size_of::<f64>() * steps) as f64 / 1e6;
        println!("grid       {all_rows} x {columns}, {steps} steps, {} ranks of {THREADS} threads", world.size());
        println!("transport  {}", world.transport(world.size() - 1)?);
        println!("time       {seconds:.3} s, of which rank 0 waited {waited:.3} s for halos");
        println!("bandwidth  {:.0} MB/s of halos over the whole run ({megabytes:.1} MB)", megabytes / seconds);
        println!("result     equal to the serial run");
    }
    Ok(world.finalize()?)
}
