//! The portable representation external32 (MPI 5.0, section 14.5.2): big-endian, with fixed sizes.

use rustc_apfloat::{Float, FloatConvert, ieee::Quad};

use super::kernel::LongDouble;
use super::primitive::{Class, Primitive};
use super::signature::{Measure, Signature};

/// Reads a number of up to 16 bytes, with its sign if it has one.
fn read(bytes: &[u8], big_endian: bool, signed: bool) -> u128 {
    let push = |value: u128, byte: &u8| value << 8 | u128::from(*byte);
    let value = if big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) };
    let unused = 128 - 8 * bytes.len();
    if signed { ((value << unused) as i128 >> unused) as u128 } else { value }
}

fn recode<From: FloatConvert<To>, To: Float>(bits: u128) -> u128 {
    From::from_bits(bits & (u128::MAX >> (128 - From::BITS))).convert(&mut false).value.to_bits()
}

/// Converts numbers of `N` bytes that differ from external32 only in their byte order.
fn reverse_each<const N: usize>(from: &[u8], to: &mut [u8]) {
    for (input, output) in from.as_chunks::<N>().0.iter().zip(to.as_chunks_mut::<N>().0) {
        *output = std::array::from_fn(|index| input[N - 1 - index]);
    }
}

#[derive(PartialEq)]
pub(super) enum Direction {
    ToExternal,
    FromExternal,
}

/// Converts between a packed stream of this signature and external32.
pub(super) fn translate(signature: &Signature, mut from: &[u8], mut to: &mut [u8], direction: Direction) {
    let outwards = direction == Direction::ToExternal;
    let native_big = cfg!(target_endian = "big");
    if let Signature::Uniform(kind) = signature
        && from.len() == to.len()
        && !native_big
        && !matches!(kind.class(), Class::Pair | Class::Complex)
    {
        match kind.size() {
            1 => return reverse_each::<1>(from, to),
            2 => return reverse_each::<2>(from, to),
            4 => return reverse_each::<4>(from, to),
            8 => return reverse_each::<8>(from, to),
            _ => {}
        }
    }
    signature.for_each(if outwards { from.len() } else { to.len() }, &mut |kind| {
        let numbers = if kind.class() == Class::Complex { 2 } else { 1 };
        let (native, external) = (kind.size() / numbers, Measure::External.of(kind) / numbers);
        let (from_len, to_len) = if outwards { (native, external) } else { (external, native) };
        for _ in 0..numbers {
            let (input, output);
            (input, from) = from.split_at(from_len);
            (output, to) = std::mem::take(&mut to).split_at_mut(to_len);
            let mut value = read(input, native_big || !outwards, kind.class() == Class::Signed);
            if matches!(kind, Primitive::LongDouble | Primitive::ComplexLongDouble) {
                value = if outwards { recode::<LongDouble, Quad>(value) } else { recode::<Quad, LongDouble>(value) };
            }
            output.copy_from_slice(&value.to_le_bytes()[..to_len]);
            if native_big || outwards {
                output.reverse();
            }
        }
    });
}
