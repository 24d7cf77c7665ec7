//! Conjugate gradients whose reduction runs while the matrix is applied.
//!
//! It takes one implicit step of the heat equation on a square, `(I + STIFFNESS L) x = b`, where `L` is the five-point
//! Laplacian and each rank holds a strip of rows. This is the pipelined form of the method: both dot products of an
//! iteration share one allreduce, and nothing needs it until the next matrix product is done.
//!
//! ```sh
//! cargo build --release --example cg && partita run -n 4 target/release/examples/cg
//! ```

#![forbid(unsafe_code)]

use partita::{Collective, Communicator, Reduction, Result};

const WIDTH: usize = 128;
/// The rows of each rank.
const ROWS: usize = 32;
const STIFFNESS: f64 = 2.0;
const TOLERANCE: f64 = 1e-10;
const MOST_ITERATIONS: usize = 200;

/// The matrix times `v`. Beyond the edges of the square, `v` is zero.
fn apply(world: &Communicator, v: &[f64]) -> Result<Vec<f64>> {
    let (up, down) = (world.rank().checked_sub(1), Some(world.rank() + 1).filter(|&rank| rank < world.size()));
    let (mut above, mut below) = ([0.0; WIDTH], [0.0; WIDTH]);
    world.exchange(&v[..WIDTH], up, &mut below, down, 0)?;
    world.exchange(&v[v.len() - WIDTH..], down, &mut above, up, 1)?;
    let cell = |index: usize| {
        let (row, column) = (index / WIDTH, index % WIDTH);
        let north = if row == 0 { above[column] } else { v[index - WIDTH] };
        let south = if row + 1 == ROWS { below[column] } else { v[index + WIDTH] };
        let west = if column == 0 { 0.0 } else { v[index - 1] };
        let east = if column + 1 == WIDTH { 0.0 } else { v[index + 1] };
        v[index] + STIFFNESS * (4.0 * v[index] - north - south - west - east)
    };
    Ok((0..v.len()).map(cell).collect())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `y = keep * y + add * x`.
fn mix(y: &mut [f64], keep: f64, add: f64, x: &[f64]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y = keep * *y + add * x);
}

/// Gives `x` and the number of iterations. With the matrix `A`, the residual `r` and the direction `p`, it keeps
/// `w = A r`, `s = A p` and `z = A s` up to date by recurrences.
fn solve(world: &Communicator, b: &[f64]) -> Result<(Vec<f64>, usize)> {
    let mut sums = world.plan_collective(&Collective::Allreduce(Reduction::sum()), vec![0.0; 2])?;
    let [mut x, mut p, mut s, mut z] = [(); 4].map(|()| vec![0.0; b.len()]);
    let (mut r, mut w) = (b.to_vec(), apply(world, b)?);
    let (mut first, mut last, mut step) = (None, f64::INFINITY, 1.0);
    for iteration in 0..MOST_ITERATIONS {
        sums.wait()?.copy_from_slice(&[dot(&r, &r), dot(&w, &r)]);
        sums.start()?;
        let q = apply(world, &w)?;
        let totals = sums.wait()?;
        let (squared, curvature) = (totals[0], totals[1]);

        // Every rank has the same bits, so all stop in the same iteration.
        if squared <= TOLERANCE.powi(2) * *first.get_or_insert(squared) {
            return Ok((x, iteration));
        }
        let turn = squared / last;
        (step, last) = (squared / (curvature - turn * squared / step), squared);
        mix(&mut z, turn, 1.0, &q);
        mix(&mut s, turn, 1.0, &w);
        mix(&mut p, turn, 1.0, &r);
        mix(&mut x, 1.0, step, &p);
        mix(&mut r, 1.0, -step, &s);
        mix(&mut w, 1.0, -step, &z);
    }
    Ok((x, MOST_ITERATIONS))
}

fn main() -> Result<()> {
    let world = partita::init()?;
    let cells = world.rank() * ROWS * WIDTH..(world.rank() + 1) * ROWS * WIDTH;
    let answer: Vec<f64> = cells.map(|cell| (cell as f64).powf(1.5).sin()).collect();
    let (x, iterations) = solve(&world, &apply(&world, &answer)?)?;

    let mut error = [x.iter().zip(&answer).map(|(x, answer)| (x - answer).powi(2)).sum::<f64>()];
    world.allreduce(&mut error, Reduction::sum())?;
    let (error, unknowns) = (error[0].sqrt(), world.size() * x.len());
    assert!(error < 1e-6, "the solution is off by {error:.1e} after {iterations} iterations");
    if world.rank() == 0 {
        println!("ok: {unknowns} unknowns in {iterations} iterations, off by {error:.1e}");
    }
    world.finalize()
}
