//! The loops of the predefined reductions.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};
use std::{array, cmp};

use multiversion::multiversion;
use rustc_apfloat::{Float, Round, ieee};

use super::bytes::move_bytes;
use super::float::{FloatMode, Rounding};
use super::{Class, Operator, Primitive};

#[cfg(target_arch = "x86_64")]
pub(super) type LongDouble = ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
pub(super) type LongDouble = ieee::Quad;

/// Sets `out` to `left op right`, over that many packed bytes. `out` may be either operand; nothing need be aligned.
pub(super) type Kernel = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, bytes: usize);

#[inline(always)]
unsafe fn scalar<T: Copy>(left: *const u8, right: *const u8, out: *mut u8, bytes: usize, op: impl Fn(T, T) -> T) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    for index in 0..bytes / size_of::<T>() {
        // SAFETY: the element lies within `bytes`, for which the kernel's caller vouches.
        unsafe {
            out.add(index).write_unaligned(op(left.add(index).read_unaligned(), right.add(index).read_unaligned()))
        }
    }
}

/// Reads `LANES` elements of both operands before it writes any, so that it vectorizes although they may alias.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512vbmi2", "x86_64+avx+avx2"))]
unsafe fn wide<T: Copy, const LANES: usize, F: Fn(T, T) -> T + Copy>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
    op: F,
) {
    let body = bytes - bytes % size_of::<[T; LANES]>();
    // SAFETY: the body and the tail make up `bytes`, for which the kernel's caller vouches.
    unsafe {
        scalar(left, right, out, body, |a: [T; LANES], b: [T; LANES]| array::from_fn(|lane| op(a[lane], b[lane])));
        scalar(left.add(body), right.add(body), out.add(body), bytes - body, op);
    }
}

macro_rules! wide {
    ($type:ty, $op:expr) => {
        // SAFETY: the kernel's caller vouches for the buffers.
        |left, right, out, bytes| unsafe { wide::<$type, { 64 / size_of::<$type>() }, _>(left, right, out, bytes, $op) }
    };
}

macro_rules! scalar {
    ($type:ty, $op:expr) => {
        // SAFETY: the kernel's caller vouches for the buffers.
        |left, right, out, bytes| unsafe { scalar::<$type>(left, right, out, bytes, $op) }
    };
}

/// A floating-point number of a format that Rust lacks, in the bits `B`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Soft<F, B>(B, PhantomData<F>);

type F16 = Soft<ieee::Half, u16>;
type F128 = Soft<ieee::Quad, u128>;
type Long = Soft<LongDouble, u128>;

impl<F: Float, B: Copy + Into<u128> + TryFrom<u128> + Default> Soft<F, B> {
    fn get(self) -> F {
        // The x87's format is followed by padding, which holds anything.
        F::from_bits(self.0.into() & (u128::MAX >> (128 - F::BITS)))
    }
}

/// This thread's hardware rounding mode, which the software formats follow too.
fn rounding() -> Round {
    match FloatMode::current().rounding() {
        Rounding::Nearest => Round::NearestTiesToEven,
        Rounding::Up => Round::TowardPositive,
        Rounding::Down => Round::TowardNegative,
        Rounding::TowardZero => Round::TowardZero,
    }
}

macro_rules! soft_arithmetic {
    ($($trait:ident $method:ident $rounded:ident),*) => {$(
        impl<F: Float, B: Copy + Into<u128> + TryFrom<u128> + Default> $trait for Soft<F, B> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                let result = self.get().$rounded(other.get(), rounding()).value;
                Self(B::try_from(result.to_bits()).unwrap_or_default(), PhantomData)
            }
        }
    )*};
}

soft_arithmetic!(Add add add_r, Sub sub sub_r, Mul mul mul_r);

impl<F: Float, B: Copy + Into<u128> + TryFrom<u128> + Default> PartialEq for Soft<F, B> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<F: Float, B: Copy + Into<u128> + TryFrom<u128> + Default> PartialOrd for Soft<F, B> {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        self.get().partial_cmp(&other.get())
    }
}

#[inline(always)]
fn min<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn max<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

fn complex_product<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(a: [T; 2], b: [T; 2]) -> [T; 2] {
    [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]
}

/// A value and its location, as they lie in a packed stream.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Located<V: Copy, L: Copy>(V, L);

/// The pair with the `wanted` value, and of equal values the lower location.
fn locate<V: Copy + PartialOrd, L: Copy + PartialOrd>(
    a: Located<V, L>,
    b: Located<V, L>,
    wanted: cmp::Ordering,
) -> Located<V, L> {
    match { a.0 }.partial_cmp(&{ b.0 }) {
        Some(cmp::Ordering::Equal) => Located(b.0, min(a.1, b.1)),
        Some(order) if order == wanted => a,
        _ => b,
    }
}

unsafe fn take(from: *const u8, out: *mut u8, bytes: usize) {
    if from != out {
        // SAFETY: the kernel's caller vouches for the buffers.
        unsafe { move_bytes(from, out, bytes) }
    }
}

/// The loop for an operator on a kind (`None` for several), if MPI defines it.
pub(super) fn select(operator: Operator, kind: Option<Primitive>) -> Option<Kernel> {
    use {Operator::*, Primitive::*};

    macro_rules! integer {
        ($loop:ident, $signed:ty, $unsigned:ty, $class:expr) => {
            match (operator, $class) {
                (LogicalAnd, _) => $loop!($unsigned, |a, b| ((a != 0) & (b != 0)).into()),
                (LogicalOr, _) => $loop!($unsigned, |a, b| (a | b != 0).into()),
                (LogicalXor, _) => $loop!($unsigned, |a, b| ((a != 0) ^ (b != 0)).into()),
                (_, Class::Logical) => return None,
                (Sum, _) => $loop!($unsigned, <$unsigned>::wrapping_add),
                (Product, _) => $loop!($unsigned, <$unsigned>::wrapping_mul),
                (Min, Class::Signed) => $loop!($signed, min),
                (Max, Class::Signed) => $loop!($signed, max),
                (Min, _) => $loop!($unsigned, min),
                (Max, _) => $loop!($unsigned, max),
                _ => return None,
            }
        };
    }
    macro_rules! float {
        ($loop:ident, $type:ty, $class:expr) => {
            match (operator, $class) {
                (Sum, _) => $loop!($type, |a, b| a + b),
                (Product, Class::Complex) => scalar!([$type; 2], complex_product),
                (Product, _) => $loop!($type, |a, b| a * b),
                (Min, Class::Float) => $loop!($type, min),
                (Max, Class::Float) => $loop!($type, max),
                _ => return None,
            }
        };
    }
    macro_rules! pair {
        ($value:ty, $location:ty) => {
            match operator {
                MinLoc => scalar!(Located<$value, $location>, |a, b| locate(a, b, cmp::Ordering::Less)),
                MaxLoc => scalar!(Located<$value, $location>, |a, b| locate(a, b, cmp::Ordering::Greater)),
                _ => return None,
            }
        };
    }

    match operator {
        // SAFETY: the kernel's caller vouches for the buffers.
        Replace => return Some(|left, _, out, bytes| unsafe { take(left, out, bytes) }),
        // SAFETY: as above.
        NoOp => return Some(|_, right, out, bytes| unsafe { take(right, out, bytes) }),
        _ => {}
    }
    let kind = kind?;
    let (class, bits) = (kind.class(), kind.is_integer() || kind == Byte);
    Some(match kind {
        _ if bits && operator == BitAnd => wide!(u8, |a, b| a & b),
        _ if bits && operator == BitOr => wide!(u8, |a, b| a | b),
        _ if bits && operator == BitXor => wide!(u8, |a, b| a ^ b),
        Byte => return None,
        I8 | U8 | Bool => integer!(wide, i8, u8, class),
        I16 | U16 | Logical2 => integer!(wide, i16, u16, class),
        I32 | U32 | WideChar | Logical4 => integer!(wide, i32, u32, class),
        I64 | U64 | Long | UnsignedLong | Logical8 => integer!(wide, i64, u64, class),
        I128 | Logical16 => integer!(scalar, i128, u128, class),
        F16 | ComplexF16 => float!(scalar, self::F16, class),
        F32 | ComplexF32 => float!(wide, f32, class),
        F64 | ComplexF64 => float!(wide, f64, class),
        F128 | ComplexF128 => float!(scalar, self::F128, class),
        LongDouble | ComplexLongDouble => float!(scalar, self::Long, class),
        FloatInt => pair!(f32, i32),
        DoubleInt => pair!(f64, i32),
        LongInt => pair!(i64, i32),
        IntInt => pair!(i32, i32),
        ShortInt => pair!(i16, i32),
        LongDoubleInt => pair!(self::Long, i32),
        FloatFloat => pair!(f32, f32),
        DoubleDouble => pair!(f64, f64),
    })
}
