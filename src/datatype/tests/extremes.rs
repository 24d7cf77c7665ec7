//! Descriptions with counts, strides and displacements that no sane program has.

use fastrand::Rng;

use crate::Result;
use crate::datatype::{Datatype, Distribution, Order, Primitive};

fn number(random: &mut Rng) -> isize {
    match random.u8(..8) {
        0 => isize::MAX.wrapping_add(random.isize(-3..4)),
        1 => (1 << random.u8(..63)) * random.choice([1, -1]).unwrap() + random.isize(-1..2),
        _ => random.isize(-1..6),
    }
}

fn described(random: &mut Rng, depth: usize) -> Result<Datatype> {
    if depth == 0 {
        return Ok(Datatype::of(*random.choice(Primitive::ALL).unwrap()).clone());
    }
    let (old, offsets) = (described(random, depth - 1)?, [(); 2].map(|()| number(random)));
    let [counts, sizes, others] = [(); 3].map(|()| [(); 2].map(|()| number(random).unsigned_abs()));
    let (blocks, order) = (counts.into_iter().zip(offsets), random.choice([Order::C, Order::Fortran]).unwrap());
    match random.u8(..9) {
        0 => old.repeated(counts[0]),
        1 => old.vector(counts[0], counts[1], offsets[0]),
        2 => old.hvector(counts[0], counts[1], offsets[0]),
        3 => old.indexed(blocks),
        4 => old.hindexed(blocks),
        5 => old.resized(offsets[0], offsets[1]),
        6 => Datatype::structure(blocks.zip([&old, &described(random, depth - 1)?]).map(|((n, at), it)| (n, at, it))),
        7 => old.subarray(&sizes, &counts, &others, order),
        _ => {
            let deals =
                counts.map(|n| [Distribution::Block, Distribution::Cyclic][n % 2](Some(n / 2).filter(|_| n > 1)));
            old.darray(others[0].wrapping_mul(others[1]), offsets[0].unsigned_abs(), &sizes, &deals, &others, order)
        }
    }
}

#[test]
fn a_mangled_description_is_refused_or_keeps_within_its_span() {
    for seed in 0..crate::fuzz::cases(50_000) {
        let Ok(datatype) = described(&mut Rng::with_seed(seed), 1 + seed as usize % 3) else { continue };
        let (span, len) = (datatype.span(1), datatype.size().min(100));
        for skip in [0, (datatype.size() - len) / 2, datatype.size() - len] {
            let mut walked = 0;
            datatype.for_each_run_in(1, skip, len, |offset, len| {
                assert!(span.start <= offset && offset + len as isize <= span.end, "seed {seed}: {datatype:?}");
                walked += len;
            });
            assert_eq!(walked, len, "seed {seed}");
        }
    }
}
