//! Conjugate gradients for a five-point matrix, with a band of rows on each rank. Usage: `conjugate_gradient [SOLVES]`

#![forbid(unsafe_code)]

use partita::{Communicator, Halo, Result};

const WIDTH: usize = 128;
const CELLS: usize = 32 * WIDTH;

fn dot(world: &Communicator, a: &[f64], b: &[f64]) -> Result<f64> {
    world.sum(a.iter().zip(b).map(|(a, b)| a * b).sum())
}

/// Sets `q` to the matrix times `p`, which has a ghost row at each end.
fn multiply(halo: &Halo<f64>, p: &mut [f64; CELLS + 2 * WIDTH], q: &mut [f64; CELLS]) -> Result<()> {
    halo.exchange(p)?;
    for i in WIDTH..WIDTH + CELLS {
        q[i - WIDTH] = 4.1 * p[i] - p[i - 1] - p[i + 1] - p[i - WIDTH] - p[i + WIDTH];
    }
    Ok(())
}

fn solve(world: &Communicator, halo: &Halo<f64>, mut r: [f64; CELLS], x: &mut [f64; CELLS]) -> Result<()> {
    let (mut q, mut p) = ([0.0; CELLS], [0.0; CELLS + 2 * WIDTH]);
    x.fill(0.0);
    let (mut norm, mut beta) = (dot(world, &r, &r)?, 0.0);
    while norm > 1e-16 {
        (0..CELLS).for_each(|i| p[WIDTH + i] = r[i] + beta * p[WIDTH + i]);
        multiply(halo, &mut p, &mut q)?;
        let alpha = norm / dot(world, &p[WIDTH..], &q)?;
        for i in 0..CELLS {
            x[i] += alpha * p[WIDTH + i];
            r[i] -= alpha * q[i];
        }
        let next = dot(world, &r, &r)?;
        (beta, norm) = (next / norm, next);
    }
    Ok(())
}

fn main() -> Result<()> {
    let world = partita::init()?;
    let solves = std::env::args().nth(1).map_or(1, |word| word.parse().expect("a number"));
    let (up, down) = world.grid([0], [false])?.shift(0, 1);
    let mut halo = Halo::new(&world);
    halo.add(WIDTH..2 * WIDTH, up, CELLS + WIDTH..CELLS + 2 * WIDTH, down, 0)?;
    halo.add(CELLS..CELLS + WIDTH, down, 0..WIDTH, up, 1)?;

    let (mut known, mut b, mut x) = ([0.0; CELLS + 2 * WIDTH], [0.0; CELLS], [0.0; CELLS]);
    (0..CELLS).for_each(|i| known[WIDTH + i] = ((world.rank() * CELLS + i) * 31 % 101) as f64);
    multiply(&halo, &mut known, &mut b)?;
    world.barrier()?;
    let start = std::time::Instant::now();
    (0..solves).try_for_each(|_| solve(&world, &halo, b, &mut x))?;
    let seconds = start.elapsed().as_secs_f64() / solves as f64;

    let error = world.sum((0..CELLS).map(|i| (x[i] - known[WIDTH + i]).abs()).sum::<f64>())?;
    assert!(error < 1e-4);
    if world.rank() == 0 {
        println!("ok: {:.1} us a solve, off by {error:.12}", seconds * 1e6);
    }
    world.finalize()
}
