//! The element types that have arithmetic.

use crate::datatype::Primitive;
use bytemuck::Pod;

/// What can be added and multiplied: a [`Number`] or, with the `num-complex` feature, a complex number.
pub trait Summable: Pod + Send + sealed::Sealed {}

/// An integer or floating-point type, on which the predefined reductions work.
pub trait Number: Summable + PartialOrd {}

/// An integer type, on which the logical and bitwise reductions work too.
pub trait Integer: Number {}

pub(super) mod sealed {
    pub trait Sealed {
        const PRIMITIVE: super::Primitive;
    }
}

macro_rules! numbers {
    ($traits:tt for $($type:ty: $primitive:ident),*) => {$(
        numbers!(@mark $type, $traits);

        impl sealed::Sealed for $type {
            const PRIMITIVE: Primitive = Primitive::$primitive;
        }
    )*};
    (@mark $type:ty, [$($name:ident)*]) => { $(impl $name for $type {})* };
}

numbers!([Summable Number Integer] for i8: I8, i16: I16, i32: I32, i64: I64, isize: I64);
numbers!([Summable Number Integer] for u8: U8, u16: U16, u32: U32, u64: U64, usize: U64);
numbers!([Summable Number] for f32: F32, f64: F64);
#[cfg(feature = "num-complex")]
numbers!([Summable] for num_complex::Complex32: ComplexF32, num_complex::Complex64: ComplexF64);

const _: () = assert!(size_of::<usize>() == 8);
