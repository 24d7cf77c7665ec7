//! The element types that have arithmetic.

use crate::datatype::Primitive;
use bytemuck::Pod;

/// An integer or floating-point type, on which the predefined reductions work.
pub trait Number: Pod + Send + sealed::Sealed {}

pub(super) mod sealed {
    pub trait Sealed {
        const PRIMITIVE: super::Primitive;
    }
}

macro_rules! numbers {
    ($($type:ty: $primitive:ident),*) => {$(
        impl Number for $type {}

        impl sealed::Sealed for $type {
            const PRIMITIVE: Primitive = Primitive::$primitive;
        }
    )*};
}

numbers!(i8: I8, i16: I16, i32: I32, i64: I64, isize: I64);
numbers!(u8: U8, u16: U16, u32: U32, u64: U64, usize: U64);
numbers!(f32: F32, f64: F64);

const _: () = assert!(size_of::<usize>() == 8);
