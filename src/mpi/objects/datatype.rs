//! Datatypes: a layout, and how it was made.

#![allow(unsafe_code)]

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::kind::{Kind, kind};
use crate::datatype::Primitive;

use super::attributes::{Labels, Owner};
use crate::mpi::prelude::*;

macro_rules! named {
    ($($kind:ident: $($name:ident)*;)*) => { &[$($(($name, stringify!($name), Primitive::$kind),)*)*] };
}

/// The Fortran types have the sizes of a compiler's default kinds.
const NAMED: &[(Datatype, &str, Primitive)] = named! {
    Byte: MPI_BYTE MPI_PACKED;
    I8: MPI_CHAR MPI_SIGNED_CHAR MPI_INT8_T MPI_INTEGER1 MPI_CHARACTER;
    I16: MPI_SHORT MPI_INT16_T MPI_INTEGER2;
    I32: MPI_INT MPI_INT32_T MPI_INTEGER MPI_INTEGER4;
    I64: MPI_LONG_LONG_INT MPI_INT64_T MPI_INTEGER8 MPI_AINT MPI_COUNT MPI_OFFSET;
    I128: MPI_INTEGER16;
    U8: MPI_UNSIGNED_CHAR MPI_UINT8_T;
    U16: MPI_UNSIGNED_SHORT MPI_UINT16_T;
    U32: MPI_UNSIGNED MPI_UINT32_T;
    U64: MPI_UNSIGNED_LONG_LONG MPI_UINT64_T;
    Long: MPI_LONG;
    UnsignedLong: MPI_UNSIGNED_LONG;
    WideChar: MPI_WCHAR;
    F16: MPI_REAL2;
    F32: MPI_FLOAT MPI_REAL MPI_REAL4;
    F64: MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8;
    F128: MPI_REAL16;
    LongDouble: MPI_LONG_DOUBLE;
    ComplexF16: MPI_COMPLEX4;
    ComplexF32: MPI_C_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8;
    ComplexF64: MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16;
    ComplexF128: MPI_COMPLEX32;
    ComplexLongDouble: MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX;
    Bool: MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL1;
    Logical2: MPI_LOGICAL2;
    Logical4: MPI_LOGICAL MPI_LOGICAL4;
    Logical8: MPI_LOGICAL8;
    Logical16: MPI_LOGICAL16;
    FloatInt: MPI_FLOAT_INT;
    DoubleInt: MPI_DOUBLE_INT;
    LongInt: MPI_LONG_INT;
    IntInt: MPI_2INT MPI_2INTEGER;
    ShortInt: MPI_SHORT_INT;
    LongDoubleInt: MPI_LONG_DOUBLE_INT;
    FloatFloat: MPI_2REAL;
    DoubleDouble: MPI_2DOUBLE_PRECISION;
};

/// The index of a named datatype in `LAYOUTS` and `PLAIN_SIZES`.
#[inline(always)]
const fn slot(handle: Datatype) -> usize {
    handle.value().wrapping_sub(MPI_DATATYPE_NULL.value())
}

/// The layout of each named datatype. It is computed at compile time, so a transfer needs no object.
static LAYOUTS: [Option<&Layout>; 256] = {
    let mut layouts = [None; 256];
    let mut index = 0;
    while index < NAMED.len() {
        layouts[slot(NAMED[index].0)] = Some(Layout::of(NAMED[index].2));
        index += 1;
    }
    layouts
};

/// The size of each named datatype that has no gaps, and otherwise 0.
static PLAIN_SIZES: [u8; 256] = {
    let mut sizes = [0; 256];
    let mut index = 0;
    while index < NAMED.len() {
        let (handle, _, kind) = NAMED[index];
        if kind.size().is_power_of_two() {
            sizes[slot(handle)] = kind.size() as u8;
        }
        index += 1;
    }
    sizes
};

pub struct DatatypeObject {
    pub definition: Arc<Definition>,
    /// It guards no other data, so relaxed accesses suffice.
    pub committed: AtomicBool,
    labels: Labels,
}

pub struct Definition {
    pub layout: Layout,
    pub recipe: Recipe,
}

/// The arguments of the constructor, for `MPI_Type_get_contents`.
#[derive(Default)]
pub struct Recipe {
    pub combiner: i32,
    pub integers: Vec<i32>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<i64>,
    pub datatypes: Vec<Ingredient>,
}

#[derive(Clone)]
pub enum Ingredient {
    Predefined(Datatype),
    Derived(Arc<Definition>),
}

impl Ingredient {
    pub fn of(datatype: Datatype) -> Result<Self> {
        let object = datatype.get()?;
        Ok(if object.is_predefined() { Self::Predefined(datatype) } else { Self::Derived(object.definition.clone()) })
    }

    /// A handle for the program. That of a derived type is new, and committed.
    pub fn give(&self) -> Datatype {
        match self {
            Self::Predefined(handle) => *handle,
            Self::Derived(definition) => {
                let object = DatatypeObject::new(definition.clone());
                object.committed.store(true, Relaxed);
                Datatype::new(object)
            }
        }
    }
}

/// Frees nested types in a loop, because they may be nested so deeply that recursion would overflow the stack.
impl Drop for Definition {
    fn drop(&mut self) {
        let parts = &mut self.recipe.datatypes;
        while let Some(part) = parts.pop() {
            if let Ingredient::Derived(definition) = part
                && let Some(mut definition) = Arc::into_inner(definition)
            {
                parts.append(&mut definition.recipe.datatypes);
            }
        }
    }
}

impl Recipe {
    pub fn new(combiner: i32) -> Self {
        Self { combiner, ..Self::default() }
    }

    pub fn integers(mut self, values: &[i32]) -> Self {
        self.integers.extend(values);
        self
    }

    /// Arguments that are `int` in the plain form of the constructor.
    pub fn counts<N: Int>(mut self, values: &[N]) -> Self {
        match N::LARGE {
            true => self.large_counts.extend(values.iter().map(|value| value.wide())),
            false => self.integers.extend(values.iter().map(|value| value.wide() as i32)),
        }
        self
    }

    /// Arguments that are `MPI_Aint` in the plain form of the constructor.
    pub fn widths<W: Int>(mut self, values: &[W]) -> Self {
        match W::LARGE {
            true => self.large_counts.extend(values.iter().map(|value| value.wide())),
            false => self.addresses.extend(values.iter().map(|value| value.wide() as isize)),
        }
        self
    }

    /// Finishes a datatype with `layout`, which was made from `parts`.
    pub fn make(mut self, parts: &[Datatype], layout: Layout) -> Result<DatatypeObject> {
        for &part in parts {
            self.datatypes.push(Ingredient::of(part)?);
        }
        Ok(DatatypeObject::new(Arc::new(Definition { layout, recipe: self })))
    }
}

impl DatatypeObject {
    pub fn new(definition: Arc<Definition>) -> Self {
        let committed = definition.recipe.datatypes.is_empty().into();
        Self { definition, committed, labels: Labels::default() }
    }

    pub fn is_predefined(&self) -> bool {
        let predefined =
            [MPI_COMBINER_NAMED, MPI_COMBINER_F90_REAL, MPI_COMBINER_F90_COMPLEX, MPI_COMBINER_F90_INTEGER];
        predefined.contains(&self.definition.recipe.combiner)
    }
}

impl Kind for DatatypeKind {
    kind!(DatatypeObject, "datatype", MPI_ERR_TYPE, MPI_DATATYPE_NULL, DatatypeKind);

    fn predefined(handle: Datatype) -> Option<&'static DatatypeObject> {
        static OBJECTS: LazyLock<[Option<DatatypeObject>; 256]> =
            LazyLock::new(|| LAYOUTS.map(|layout| Recipe::new(MPI_COMBINER_NAMED).make(&[], layout?.clone()).ok()));
        OBJECTS.get(slot(handle))?.as_ref()
    }
}

impl Owner for DatatypeKind {
    fn labels(object: &DatatypeObject) -> &Labels {
        &object.labels
    }

    fn default_name(handle: Datatype) -> &'static str {
        let unnamed = if handle == MPI_DATATYPE_NULL { "MPI_DATATYPE_NULL" } else { "" };
        NAMED.iter().find(|named| named.0 == handle).map_or(unnamed, |named| named.1)
    }
}

impl Datatype {
    /// The layout, committed or not.
    pub fn layout<'call>(self) -> Result<&'call Layout> {
        Ok(&self.get()?.definition.layout)
    }

    /// The layout, for a transfer.
    #[inline(always)]
    pub fn committed<'call>(self) -> Result<&'call Layout> {
        match LAYOUTS.get(slot(self)) {
            Some(&Some(layout)) => Ok(layout),
            _ => self.committed_derived(),
        }
    }

    #[inline(never)]
    fn committed_derived<'call>(self) -> Result<&'call Layout> {
        let object = self.get()?;
        ensure!(object.committed.load(Relaxed), MPI_ERR_TYPE, "the datatype is not committed: call MPI_Type_commit");
        Ok(&object.definition.layout)
    }

    /// The bytes of `count` elements, if the datatype is named and has no gaps, and the count is valid.
    #[inline(always)]
    pub fn plain_bytes(self, count: impl Int) -> Option<usize> {
        // No element has more than 2^5 bytes.
        if count.wide() as u64 >= 1 << 58 {
            std::hint::cold_path();
            return None;
        }
        let size = usize::from(*PLAIN_SIZES.get(slot(self))?);
        (size != 0).then(|| count.wide() as usize * size)
    }

    /// The layout and the count of a transfer, checked to be at most 2^63 bytes.
    #[inline(always)]
    pub fn elements<'call>(self, count: impl Int) -> Result<(&'call Layout, usize)> {
        if self.plain_bytes(count).is_some() {
            return Ok((self.committed()?, count.wide() as usize));
        }
        self.general_elements(count.wide())
    }

    #[inline(never)]
    fn general_elements<'call>(self, count: i64) -> Result<(&'call Layout, usize)> {
        let count = count.count()?;
        // Programs pass the null datatype with a count of zero.
        let layout = if count == 0 && self == MPI_DATATYPE_NULL { Layout::bytes() } else { self.committed()? };
        let fits = count.checked_mul(layout.size()).is_some_and(|bytes| bytes <= isize::MAX as usize);
        ensure!(fits, MPI_ERR_COUNT, "{count} elements of this datatype are more than 2^63 bytes");
        Ok((layout, count))
    }
}

impl Buffer {
    /// Refuses a null pointer, `MPI_IN_PLACE` and `MPI_BUFFER_AUTOMATIC` where the call would access them as memory.
    #[inline(always)]
    pub fn check(self, layout: &Layout, count: usize) -> Result {
        if self.0.addr() <= MPI_BUFFER_AUTOMATIC.0.addr() { self.check_constant(layout, count) } else { Ok(()) }
    }

    #[cold]
    fn check_constant(self, layout: &Layout, count: usize) -> Result {
        let span = layout.span(count);
        ensure!(span.is_empty() || self == MPI_BOTTOM, MPI_ERR_BUFFER, "MPI_IN_PLACE is not valid for this buffer");
        ensure!(span.is_empty() || span.start != 0, MPI_ERR_BUFFER, "the buffer is a null pointer");
        Ok(())
    }

    /// The address and length of a *plain* buffer: real memory that holds a named datatype without gaps.
    #[inline(always)]
    pub fn plain(self, count: impl Int, datatype: Datatype) -> Option<(*mut u8, usize)> {
        Some((self.0, datatype.plain_bytes(count).filter(|_| self.0.addr() > MPI_BUFFER_AUTOMATIC.0.addr())?))
    }

    #[inline(always)]
    pub fn plain_sink(self, count: impl Int, datatype: Datatype) -> Option<Sink> {
        // SAFETY: the program vouches for a buffer until the operation on it is complete.
        self.plain(count, datatype).map(|(base, bytes)| unsafe { Sink::bytes(base, bytes) })
    }

    #[inline(always)]
    pub fn sink(self, count: impl Int, datatype: Datatype) -> Result<Sink> {
        self.plain_sink(count, datatype).map_or_else(|| self.general_sink(count.wide(), datatype), Ok)
    }

    #[inline(never)]
    fn general_sink(self, count: i64, datatype: Datatype) -> Result<Sink> {
        let (layout, count) = datatype.elements(count)?;
        self.check(layout, count)?;
        // SAFETY: the program vouches for a buffer until the operation on it is complete, and its size fits.
        Ok(unsafe { Sink::new(self.0, count, layout) })
    }

    #[inline(always)]
    pub fn source(self, count: impl Int, datatype: Datatype) -> Result<Source> {
        Ok(self.sink(count, datatype)?.into())
    }
}
