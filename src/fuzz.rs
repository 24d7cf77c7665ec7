//! Input for the tests that fuzz a parser. Their names hold the word `mangled`, by which `make fuzz` finds them.

use fastrand::Rng;

/// The cases to run: `quick`, or `FUZZ_FACTOR` times as many. Seeds are fixed, so a failure comes again.
pub fn cases(quick: u64) -> u64 {
    quick * std::env::var("FUZZ_FACTOR").map_or(1, |factor| factor.parse().expect("FUZZ_FACTOR is a number"))
}

/// `original` with a few bytes changed, and now and then with another length.
pub fn mangled(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=random.usize(..3) {
        let (place, borrowed) = (random.usize(..bytes.len()), bytes[random.usize(..bytes.len())]);
        bytes[place] = [0, 0xff, random.u8(..), borrowed, bytes[place] ^ 1 << random.u8(..8)][random.usize(..5)];
    }
    let start = random.usize(..bytes.len());
    let piece = start..random.usize(start..=bytes.len());
    match random.u8(..16) {
        0 => bytes.resize(random.usize(..2 * bytes.len()), 0),
        1 => _ = bytes.drain(piece),
        2 => _ = bytes.splice(start..start, original[piece].repeat(random.usize(1..100))),
        _ => {}
    }
    bytes
}
