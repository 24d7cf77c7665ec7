//! The pointers and integers that a program passes to a call.
//!
//! A value of a pointer type here comes from the calling program, which the MPI standard obliges to make it valid for
//! the access, and for the length, that the call describes. That is the one premise of every `unsafe` block in this
//! file. Null is the only invalid address that can be seen, and is refused.

#![allow(unsafe_code)]

use std::{
    borrow::Cow,
    ffi::{CStr, c_char},
    fmt::Display,
    ptr, slice,
};

use super::{constants::*, failure::*};

/// `int`, `MPI_Aint` or `MPI_Count`.
pub trait Int: Copy + Display + TryFrom<i64> + 'static {
    /// Whether this is `MPI_Count`, which marks the `_c` form of a call.
    const LARGE: bool = false;

    fn wide(self) -> i64;

    /// Converts a count of elements. A negative one is `MPI_ERR_COUNT`.
    #[inline(always)]
    fn count(self) -> Result<usize> {
        let count = self.wide();
        ensure!(count >= 0, MPI_ERR_COUNT, "the count {count} is negative");
        Ok(count as usize)
    }

    /// Converts any other length or index. A negative one is `MPI_ERR_ARG`.
    #[inline(always)]
    fn natural(self, what: &'static str) -> Result<usize> {
        let value = self.wide();
        ensure!(value >= 0, MPI_ERR_ARG, "{what} is negative: {value}");
        Ok(value as usize)
    }

    /// `value`, or `MPI_UNDEFINED` if there is none or it does not fit.
    fn or_undefined(value: Option<impl TryInto<i64>>) -> Self {
        let fitted = value.and_then(|value| Self::try_from(value.try_into().ok()?).ok());
        fitted.or(Self::try_from(MPI_UNDEFINED.into()).ok()).expect("MPI_UNDEFINED fits an int")
    }

    fn fit(value: impl TryInto<i64> + Display + Copy) -> Result<Self> {
        let fitted = value.try_into().ok().and_then(|value| Self::try_from(value).ok());
        fitted.ok_or_else(|| failure!(MPI_ERR_VALUE_TOO_LARGE, "{value} does not fit; use the _c form of this call"))
    }
}

impl Int for i32 {
    #[inline(always)]
    fn wide(self) -> i64 {
        self.into()
    }
}

impl Int for isize {
    #[inline(always)]
    fn wide(self) -> i64 {
        self as i64
    }
}

impl Int for i64 {
    const LARGE: bool = true;

    #[inline(always)]
    fn wide(self) -> i64 {
        self
    }
}

#[cold]
fn null() -> Failure {
    failure!(MPI_ERR_ARG, "a pointer argument is null")
}

/// `const T *`: one value or an array.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    #[inline(always)]
    pub fn get(self) -> Result<T> {
        Ok(self.slice(1)?[0])
    }

    #[inline(always)]
    pub fn slice<'call>(self, length: usize) -> Result<&'call [T]> {
        match length {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(null()),
            // SAFETY: the premise of this file.
            _ => Ok(unsafe { slice::from_raw_parts(self.0, length) }),
        }
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    /// Lets a call that only reads the array share code with one that writes it.
    pub fn unwritten(self) -> InOut<T> {
        Out(self.0.cast_mut())
    }
}

impl<T: Int> In<T> {
    pub fn counts(self, length: usize) -> Result<Vec<usize>> {
        self.slice(length)?.iter().map(|count| count.count()).collect()
    }

    pub fn offsets(self, length: usize) -> Result<Vec<isize>> {
        Ok(self.slice(length)?.iter().map(|offset| offset.wide() as isize).collect())
    }
}

/// `T *`: one value or an array, which the call writes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// `T *`: one value or an array, which the call reads and then writes.
pub type InOut<T> = Out<T>;

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    pub const fn at(address: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(address))
    }

    /// Points to a variable of the library, for a callback or an inner call to write to.
    pub fn to(value: &mut T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// Refuses null before the call has any effect.
    #[inline(always)]
    pub fn required(self) -> Result<Self> {
        if self.0.is_null() { Err(null()) } else { Ok(self) }
    }

    /// `None` for null, which some arguments use for "ignore".
    #[inline(always)]
    pub fn optional(self) -> Option<Self> {
        (!self.0.is_null()).then_some(self)
    }

    #[inline(always)]
    pub fn set(self, value: T) -> Result {
        // SAFETY: the premise of this file.
        unsafe { self.required()?.0.write(value) };
        Ok(())
    }

    /// Element `index` of an array. Null stays null.
    #[inline(always)]
    pub fn nth(self, index: usize) -> Self {
        if self.0.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub fn fill(self, values: impl IntoIterator<Item = T>) -> Result {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.nth(index).set(value))
    }

    #[inline(always)]
    pub fn input(self) -> In<T> {
        In(self.0)
    }

    #[inline(always)]
    pub fn update(self, change: impl FnOnce(&mut T)) -> Result {
        // SAFETY: the premise of this file.
        change(unsafe { &mut *self.required()?.0 });
        Ok(())
    }
}

impl<T: Copy> Out<T> {
    #[inline(always)]
    pub fn get(self) -> Result<T> {
        self.input().get()
    }
}

/// `void *`: memory that the call may write. Null is `MPI_BOTTOM`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Buffer(pub *mut u8);

/// `const void *`: memory that the call reads.
pub type Input = Buffer;

/// `void *`: a value of the program's, which the library only hands back.
pub type Opaque = Buffer;

/// A `void *` that really points to a pointer.
pub type OpaqueOut = Out<Opaque>;

// SAFETY: this is only an address; the program decides which threads touch the memory.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub const fn at(address: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(address))
    }

    pub fn of<T>(value: &T) -> Self {
        Self(ptr::from_ref(value).cast_mut().cast())
    }

    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes))
    }

    pub fn text(self) -> Text {
        Text(self.0.cast_const().cast())
    }

    pub fn bytes<'call>(self, length: usize) -> Result<&'call [u8]> {
        In(self.0.cast_const()).slice(length)
    }

    pub fn bytes_mut<'call>(self, length: usize) -> Result<&'call mut [u8]> {
        match length {
            0 => Ok(&mut []),
            // SAFETY: the premise of this file.
            _ => Ok(unsafe { slice::from_raw_parts_mut(Out(self.0).required()?.0, length) }),
        }
    }
}

/// `const char *`: bytes in any encoding.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl From<&'static CStr> for Text {
    fn from(text: &'static CStr) -> Self {
        Self(text.as_ptr())
    }
}

impl Text {
    pub fn bytes<'call>(self) -> Result<&'call [u8]> {
        In(self.0).get()?;
        // SAFETY: the premise of this file.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// For comparing with a name that the library knows. Bytes that are not UTF-8 are lost.
    pub fn get<'call>(self) -> Result<Cow<'call, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }

    /// The text in ASCII. Different texts give different results.
    pub fn escaped(self) -> Result<String> {
        Ok(self.bytes()?.escape_ascii().to_string())
    }
}

/// `char *`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct TextOut(*mut c_char);

impl TextOut {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn input(self) -> Text {
        Text(self.0)
    }

    /// Writes as much of `text` as fits in `room` bytes with a terminator, and returns the length written.
    pub fn set(self, text: impl AsRef<[u8]>, room: i32) -> Result<i32> {
        let text = text.as_ref();
        let Some(room) = room.natural("the length of the buffer")?.checked_sub(1) else { return Ok(0) };
        let length = text.len().min(room);
        Out(self.0.cast::<u8>()).fill(text[..length].iter().copied().chain([0]))?;
        Ok(length as i32)
    }
}
