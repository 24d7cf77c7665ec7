//! The kinds of element that every datatype is made of.

/// What the reductions may do with an element (MPI 5.0, section 6.9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Signed,
    Unsigned,
    Float,
    Complex,
    Logical,
    Byte,
    /// A value and its location.
    Pair,
}

macro_rules! primitives {
    ($($(#[$doc:meta])* $name:ident: $class:ident, $size:literal, $align:literal;)*) => {
        /// A kind of machine element. Complex numbers are named for their parts, and logicals for their bytes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Primitive { $($(#[$doc])* $name,)* }

        impl Primitive {
            /// Every kind, in the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Bytes of data, without the padding that a pair has in memory.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$name => $size,)* }
            }

            #[inline]
            pub const fn alignment(self) -> usize {
                match self { $(Self::$name => $align,)* }
            }

            #[inline]
            pub const fn class(self) -> Class {
                match self { $(Self::$name => Class::$class,)* }
            }
        }
    };
}

primitives! {
    Byte: Byte, 1, 1;
    I8: Signed, 1, 1;
    I16: Signed, 2, 2;
    I32: Signed, 4, 4;
    I64: Signed, 8, 8;
    I128: Signed, 16, 16;
    U8: Unsigned, 1, 1;
    U16: Unsigned, 2, 2;
    U32: Unsigned, 4, 4;
    U64: Unsigned, 8, 8;
    /// C's `long`: an `I64` that has 4 bytes in external32.
    Long: Signed, 8, 8;
    /// C's `unsigned long`: a `U64` that has 4 bytes in external32.
    UnsignedLong: Unsigned, 8, 8;
    /// C's `wchar_t`: a `U32` that has 2 bytes in external32.
    WideChar: Unsigned, 4, 4;
    F16: Float, 2, 2;
    F32: Float, 4, 4;
    F64: Float, 8, 8;
    F128: Float, 16, 16;
    /// The x87's 80 bits on x86-64, and an `F128` elsewhere.
    LongDouble: Float, 16, 16;
    ComplexF16: Complex, 4, 2;
    ComplexF32: Complex, 8, 4;
    ComplexF64: Complex, 16, 8;
    ComplexF128: Complex, 32, 16;
    ComplexLongDouble: Complex, 32, 16;
    /// C's `bool`, and Fortran's `LOGICAL*1`.
    Bool: Logical, 1, 1;
    Logical2: Logical, 2, 2;
    Logical4: Logical, 4, 4;
    Logical8: Logical, 8, 8;
    Logical16: Logical, 16, 16;
    FloatInt: Pair, 8, 4;
    DoubleInt: Pair, 12, 8;
    LongInt: Pair, 12, 8;
    IntInt: Pair, 8, 4;
    ShortInt: Pair, 6, 4;
    LongDoubleInt: Pair, 20, 16;
    FloatFloat: Pair, 8, 4;
    DoubleDouble: Pair, 16, 8;
}

impl Primitive {
    /// The kind's number on the wire.
    #[inline]
    pub const fn code(self) -> u8 {
        self as u8
    }

    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// The value and the location of a pair.
    pub const fn halves(self) -> Option<[Self; 2]> {
        Some(match self {
            Self::FloatInt => [Self::F32, Self::I32],
            Self::DoubleInt => [Self::F64, Self::I32],
            Self::LongInt => [Self::Long, Self::I32],
            Self::IntInt => [Self::I32, Self::I32],
            Self::ShortInt => [Self::I16, Self::I32],
            Self::LongDoubleInt => [Self::LongDouble, Self::I32],
            Self::FloatFloat => [Self::F32, Self::F32],
            Self::DoubleDouble => [Self::F64, Self::F64],
            _ => return None,
        })
    }
}
