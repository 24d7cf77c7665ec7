//! Reductions, predefined and the user's, over packed bytes.

#![allow(unsafe_code)]

use std::ops::Range;
use std::{fmt, slice, sync::Arc};

use super::bytes::copy_bytes;
use super::kernel::{self, Kernel};
use super::type_map::cover;
use super::{Datatype, Operator, Primitive, Reduction, Sink, Source, UserFunction};
use crate::error::{ensure, error};
use crate::{Error, Result};

/// A reduction that is known to be defined for a datatype.
#[derive(Clone)]
pub struct Reducer {
    method: Method,
    element_size: usize,
    commutative: bool,
    /// `None` for a user's function, which may take its elements for any kind.
    operator: Option<Operator>,
    element: Option<Primitive>,
    is_exact: bool,
}

#[derive(Clone)]
enum Method {
    Builtin(Kernel),
    User(Arc<User>),
}

struct User {
    function: Arc<UserFunction>,
    datatype: Datatype,
}

/// How much of a buffer is rearranged at a time, so that it stays in the cache.
const BATCH: usize = 32 << 10;

/// The widest element that a user's function can be given a copy of.
const WIDEST: usize = 1 << 32;

impl Reducer {
    #[inline(always)]
    pub fn new(reduction: &Reduction, datatype: &Datatype) -> Result<Self> {
        let (method, element_size, operator, element) = match reduction {
            Reduction::Builtin(operator) => {
                let kind = datatype.primitive();
                let kernel = kernel::select(*operator, kind).ok_or_else(|| undefined(*operator, kind))?;
                (Method::Builtin(kernel), kind.map_or(1, Primitive::size), Some(*operator), kind)
            }
            Reduction::User { function, .. } => {
                (Method::User(User::new(function, datatype)?), datatype.size().max(1), None, None)
            }
        };
        Ok(Self { method, element_size, commutative: reduction.is_commutative(), operator, element, is_exact: false })
    }

    /// Declares that the function combines elements of exactly this kind, each by itself, as every reduction of the Rust
    /// API does. `None` stands for a type that is not a number.
    #[inline(always)]
    pub fn exactly(self, element: Option<Primitive>) -> Self {
        Self { element, is_exact: true, ..self }
    }

    #[inline(always)]
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    #[inline(always)]
    pub fn operator(&self) -> Option<Operator> {
        self.operator
    }

    #[inline(always)]
    pub fn element(&self) -> Option<Primitive> {
        self.element
    }

    /// Whether it runs code of the program.
    #[inline(always)]
    pub fn is_user(&self) -> bool {
        matches!(self.method, Method::User(_))
    }

    /// Whether the function must get a buffer in one piece. Some programs pass one serialized object as a count of bytes,
    /// and declare their function not commutative so that it gets all of them at once.
    #[inline]
    pub fn needs_whole_buffers(&self) -> bool {
        self.is_user() && !self.commutative && !self.is_exact
    }

    /// A packed buffer may be cut into pieces at any multiple of this size, which is never 0.
    #[inline]
    pub fn element_size(&self) -> usize {
        self.element_size
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// `right = left op right`.
    ///
    /// # Safety
    /// As for `combine`.
    #[inline]
    pub unsafe fn fold(&self, left: *const u8, right: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.combine(left, right, right, bytes) }
    }

    /// `out = left op right`.
    ///
    /// # Safety
    /// Each pointer is valid for `bytes` packed bytes, which are whole elements but need not be aligned. The operands do
    /// not overlap, and `out` is one of them or overlaps neither.
    #[inline]
    pub unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        debug_assert!(bytes.is_multiple_of(self.element_size));
        // SAFETY: the caller's promise.
        unsafe {
            match &self.method {
                Method::Builtin(kernel) => kernel(left, right, out, bytes),
                Method::User(_) if bytes == 0 => {}
                Method::User(user) => user.combine(left, right, out, bytes, self.needs_whole_buffers()),
            }
        }
    }
}

impl fmt::Debug for Reducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reducer").field("element_size", &self.element_size).finish_non_exhaustive()
    }
}

#[cold]
fn undefined(operator: Operator, kind: Option<Primitive>) -> Error {
    match kind {
        Some(kind) => error!(Operation, "{operator:?} is not defined for elements of the kind {kind:?}"),
        None => error!(Operation, "{operator:?} is not defined for a datatype with elements of several kinds"),
    }
}

/// A unit of scratch memory, as aligned as a user's function may expect.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

impl User {
    fn new(function: &Arc<UserFunction>, datatype: &Datatype) -> Result<Arc<Self>> {
        let user = Self { function: function.clone(), datatype: datatype.clone() };
        let width = user.reach(1).len();
        ensure!(
            width <= WIDEST,
            Datatype,
            "a user's reduction takes elements that span at most 4 GiB, not {width} bytes"
        );
        Ok(Arc::new(user))
    }

    /// The offsets that the function may touch in `count` elements: it may assign whole structures, with their padding.
    fn reach(&self, count: usize) -> Range<isize> {
        let (lower, extent) = (self.datatype.lower_bound(), self.datatype.extent());
        cover(self.datatype.span(count), lower..lower.saturating_add(extent.max(0).saturating_mul(count as isize)))
    }

    unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize, at_once: bool) {
        let Self { function, datatype } = self;
        let (size, back) = (datatype.size(), datatype.lower_bound().wrapping_neg());
        let usable = |packed: *const u8| packed.wrapping_offset(back).addr().is_multiple_of(datatype.alignment.into());
        if datatype.contiguous(2) == Some(datatype.lower_bound()) && left != out && usable(left) && usable(out) {
            if right != out {
                // SAFETY: the caller vouches for both, and they do not overlap.
                unsafe { copy_bytes(right, out, bytes) };
            }
            return function(left.wrapping_offset(back), out.wrapping_offset(back), bytes / size);
        }

        let most = if at_once { usize::MAX } else { BATCH / datatype.extent().unsigned_abs().max(size) };
        let batch = most.clamp(1, bytes / size);
        let batch = if datatype.extent() == 0 { 1 } else { batch };
        let reach = self.reach(batch);
        let start = reach.start - reach.start.rem_euclid(size_of::<Line>() as isize);
        let lines = (start..reach.end).len().div_ceil(size_of::<Line>());
        let mut scratch = vec![Line([0; 64]); 2 * lines];
        let input = scratch.as_mut_ptr().cast::<u8>().wrapping_offset(start.wrapping_neg());
        let inout = input.wrapping_add(lines * size_of::<Line>());
        for skip in (0..bytes).step_by(batch * size) {
            let len = (batch * size).min(bytes - skip);
            let count = len / size;
            // SAFETY: the packed bytes lie within the caller's, and each half of the scratch covers a batch's reach.
            unsafe {
                datatype.unpack(input, count, 0, slice::from_raw_parts(left.add(skip), len));
                datatype.unpack(inout, count, 0, slice::from_raw_parts(right.add(skip), len));
                function(input, inout, count);
                datatype.pack(inout, count, 0, slice::from_raw_parts_mut(out.add(skip), len));
            }
        }
    }
}

/// `inout = input op inout`, on `count` elements in the datatype's own layout: `MPI_Reduce_local`.
///
/// # Safety
/// The elements at `input` are readable, those at `inout` are writable, and they do not overlap.
pub unsafe fn reduce_local(
    input: *const u8,
    inout: *mut u8,
    count: usize,
    datatype: &Datatype,
    reduction: &Reduction,
) -> Result<()> {
    if let Reduction::User { function, .. } = reduction {
        if count > 0 {
            function(input, inout, count);
        }
        return Ok(());
    }
    let reducer = Reducer::new(reduction, datatype)?;
    // SAFETY: the caller vouches for the elements, and the packed copies are as long as they.
    unsafe {
        let (source, sink) = (Source::new(input, count, datatype), Sink::new(inout, count, datatype));
        match (source.as_contiguous(), sink.as_contiguous()) {
            _ if source.is_empty() => {}
            (Some(left), Some(right)) => reducer.fold(left, right, source.len()),
            _ => {
                let (left, mut right) = (source.to_vec(), sink.as_source().to_vec());
                reducer.fold(left.as_ptr(), right.as_mut_ptr(), right.len());
                sink.write(0, &right);
            }
        }
    }
    Ok(())
}
