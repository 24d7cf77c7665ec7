//! The types that can be sent as they are, and how a slice of them becomes a stream of bytes.

#![allow(unsafe_code)]

use crate::{
    Result,
    datatype::{Datatype, Sink, Source},
    error::error,
};
use bytemuck::Pod;
use rustc_hash::FxHashMap;
use std::{
    alloc,
    any::TypeId,
    sync::{LazyLock, PoisonError, RwLock},
};

/// Plain data: a type that holds no pointer, and of which any bytes from a peer make a valid value.
///
/// All that is [`bytemuck::Pod`] has it: numbers, arrays of them, and with the `num-complex` feature complex numbers. A
/// struct derives it if each field has it, or is an array or a tuple of such. `bool`, `char` and enums do not have it.
///
/// The fields travel in the order of their declaration, and padding does not travel. A `#[repr(C)]` struct without
/// padding is sent straight from its slice. Any other is packed on the way.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, partita::Data)]
/// struct Particle {
///     position: [f64; 3],
///     kind: u8,
///     cell: (u16, u32),
/// }
///
/// let world = partita::init()?;
/// let own = Particle { position: [0.5; 3], kind: 2, cell: (3, 4) };
/// assert_eq!(world.allgather_one(own)?, vec![own; world.size()]);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
///
/// # Safety
/// Only the derive implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as plain data",
    note = "a struct needs `#[derive(Clone, Copy, partita::Data)]`, and a tuple needs such a struct around it",
    note = "in place of `bool`, `char` or an enum use an integer; for anything else use `send_serialized`"
)]
pub unsafe trait Data: Copy + 'static {
    #[doc(hidden)]
    const SHAPE: Shape;
}

// SAFETY: it has no padding, and any bytes make one.
#[diagnostic::do_not_recommend]
unsafe impl<T: Pod> Data for T {
    const SHAPE: Shape = Shape { size: size_of::<T>(), packed: size_of::<T>(), parts: Parts::Dense };
}

/// Where the bytes of a type's fields lie. The derive builds it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    size: usize,
    /// The bytes that travel.
    packed: usize,
    parts: Parts,
}

#[derive(Clone, Copy, Debug)]
enum Parts {
    /// All bytes travel, in the order in which they lie.
    Dense,
    Array(&'static Shape, usize),
    /// Each has its offset.
    Fields(&'static [(usize, Shape)]),
}

impl Shape {
    pub const fn array(element: &'static Self, len: usize) -> Self {
        let parts = if element.is_dense() { Parts::Dense } else { Parts::Array(element, len) };
        Self { size: element.size * len, packed: element.packed * len, parts }
    }

    pub const fn fields<T>(fields: &'static [(usize, Self)]) -> Self {
        let (mut index, mut packed, mut is_dense) = (0, 0, true);
        while index < fields.len() {
            let (offset, field) = &fields[index];
            is_dense &= field.size == 0 || *offset == packed && field.is_dense();
            (index, packed) = (index + 1, packed + field.packed);
        }
        let parts = if is_dense && packed == size_of::<T>() { Parts::Dense } else { Parts::Fields(fields) };
        Self { size: size_of::<T>(), packed, parts }
    }

    const fn is_dense(&self) -> bool {
        matches!(self.parts, Parts::Dense)
    }

    fn datatype(&self) -> Result<Datatype> {
        match self.parts {
            Parts::Dense => Datatype::bytes().repeated(self.size),
            Parts::Array(element, len) => element.datatype()?.repeated(len),
            Parts::Fields(fields) => {
                let types = fields.iter().map(|(_, field)| field.datatype()).collect::<Result<Vec<_>>>()?;
                let placed = fields.iter().zip(&types).map(|(&(offset, _), datatype)| (1, offset as isize, datatype));
                Datatype::structure(placed)?.resized(0, self.size as isize)
            }
        }
    }
}

/// The bytes of one element that travel.
#[inline(always)]
pub(super) const fn packed_size<T: Data>() -> usize {
    T::SHAPE.packed
}

/// Whether a slice travels as it lies in memory.
#[inline(always)]
pub(super) const fn is_dense<T: Data>() -> bool {
    const { T::SHAPE.is_dense() }
}

/// One element, with the extent that it has in a slice.
pub(super) fn datatype<T: Data>() -> &'static Datatype {
    static KNOWN: LazyLock<RwLock<FxHashMap<TypeId, &Datatype>>> = LazyLock::new(RwLock::default);
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&TypeId::of::<T>()).copied();
    known.unwrap_or_else(|| {
        let make = || &*Box::leak(Box::new(T::SHAPE.datatype().expect("the size of a Rust type fits a datatype")));
        KNOWN.write().unwrap_or_else(PoisonError::into_inner).entry(TypeId::of::<T>()).or_insert_with(make)
    })
}

/// The memory of `data`, if that is what travels.
#[inline(always)]
pub(super) fn dense_bytes<T: Data>(data: &[T]) -> Option<&[u8]> {
    // SAFETY: a dense type has no padding.
    is_dense::<T>().then(|| unsafe { std::slice::from_raw_parts(data.as_ptr().cast(), size_of_val(data)) })
}

#[inline(always)]
pub(super) fn source<T: Data>(data: &[T]) -> Source {
    let base = data.as_ptr().cast();
    // SAFETY: whoever starts an operation on it keeps `data` alive.
    unsafe {
        if is_dense::<T>() {
            Source::bytes(base, size_of_val(data))
        } else {
            Source::new(base, data.len(), datatype::<T>())
        }
    }
}

#[inline(always)]
pub(super) fn sink<T: Data>(buffer: &mut [T]) -> Sink {
    let (len, bytes) = (buffer.len(), size_of_val(buffer));
    let base = buffer.as_mut_ptr().cast();
    // SAFETY: whoever starts an operation on it keeps `buffer` alive, and any bytes make a `T`.
    unsafe { if is_dense::<T>() { Sink::bytes(base, bytes) } else { Sink::new(base, len, datatype::<T>()) } }
}

/// `len` zeroed elements. The length may come from a peer, so a lack of memory is an error.
pub(super) fn zeroed<T: Data>(len: usize) -> Result<Vec<T>> {
    let lack = || error!(Resources, "no memory for {len} elements of {} bytes", size_of::<T>());
    let layout = alloc::Layout::array::<T>(len).map_err(|_| lack())?;
    // SAFETY: the memory comes from the global allocator with the layout of the vector, unless that is empty. Zeros make a
    // `T`.
    unsafe {
        let base = if layout.size() == 0 { std::ptr::dangling_mut() } else { alloc::alloc_zeroed(layout).cast::<T>() };
        if base.is_null() { Err(lack()) } else { Ok(Vec::from_raw_parts(base, len, len)) }
    }
}
