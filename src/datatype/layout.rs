//! Where a datatype's bytes lie, without regard to what they mean.
//!
//! A layout is a tree of runs, repetitions and lists. Its constructors merge whatever is adjacent, so a walk meets the
//! longest runs and the longest strided loops, however the datatype was put together. Offsets wrap, because they may be
//! absolute addresses; `Datatype` checks that the bounds fit.
//!
//! A type that is built one field at a time nests as many lists as it has fields. Walking and dropping therefore follow
//! a list's largest part in a loop. Every other step into the tree at least halves the size, so it can be a recursion.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

/// `size` bytes, placed relative to `offset`.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub offset: isize,
    pub size: usize,
    pub form: Form,
}

/// Only a `Run` is ever empty.
#[derive(Clone, Debug)]
pub(super) enum Form {
    Run,
    Repeat(Arc<Repeat>),
    List(Arc<List>),
    /// A list without a reference count, for a predefined type.
    Fixed(&'static [Part]),
}

#[derive(Debug)]
pub(super) struct Repeat {
    pub count: usize,
    pub stride: isize,
    pub inner: Layout,
}

/// A *chain* is a list, its largest part if that is a list too, the largest part of that, and so on.
pub(super) struct List {
    parts: Box<[Part]>,
    /// The index of the largest part.
    largest: usize,
    /// How many lists follow this one in its chain.
    depth: usize,
    /// A list further down the chain, placed as if it were a part. The distances are those of a skew-binary random-access
    /// list, so a walk that starts in the middle gets there in logarithmic time.
    shortcut: Option<Part>,
    /// It is compiled when the list is first copied.
    table: OnceLock<Option<Table>>,
}

/// A list of runs, cut into units of one length. A loop copies those without a branch, and finds any by its index.
pub(super) struct Table {
    pub unit: usize,
    pub offsets: Box<[i32]>,
}

/// A table has at least this many runs, and on average at most this many units for each.
const FEWEST_RUNS: usize = 8;
const UNITS_PER_RUN: usize = 8;

/// The longest chain that is walked by recursion, which needs no allocation.
const SHALLOW: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Part {
    /// The bytes of the parts before this one.
    pub start: usize,
    pub layout: Layout,
}

/// Receives the runs of a walk, in packed order.
pub(super) trait Visitor: Sized {
    fn run(&mut self, offset: isize, len: usize);

    /// `count` runs, `stride` apart.
    fn runs(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        (0..count).for_each(|index| self.run(advance(offset, stride, index), len));
    }

    /// `count` whole copies of a layout that is not a single run, `stride` apart.
    fn copies(&mut self, layout: &Layout, base: isize, stride: isize, count: usize) {
        layout.walk_each(base, stride, count, self);
    }

    /// The packed bytes `skip..skip + len` of a list.
    fn list(&mut self, list: &List, base: isize, skip: usize, len: usize) {
        list.walk(base, skip, len, self);
    }
}

/// A visitor that joins adjacent runs before it hands them to `emit`. The last run waits for [`Merger::flush`].
pub(super) struct Merger<F> {
    offset: isize,
    len: usize,
    emit: F,
}

impl<F: FnMut(isize, usize)> Merger<F> {
    pub fn new(emit: F) -> Self {
        Self { offset: 0, len: 0, emit }
    }

    pub fn flush(&mut self) {
        if self.len > 0 {
            (self.emit)(self.offset, std::mem::take(&mut self.len));
        }
    }
}

impl<F: FnMut(isize, usize)> Visitor for Merger<F> {
    fn run(&mut self, offset: isize, len: usize) {
        if self.offset.wrapping_add_unsigned(self.len) != offset {
            self.flush();
            self.offset = offset;
        }
        self.len += len;
    }
}

/// The last guard of the user's memory: protocols check lengths, with an error, before they copy.
#[inline]
pub(super) fn check_range(skip: usize, len: usize, total: usize) {
    assert!(skip <= total && len <= total - skip, "a copy reaches past the end of its buffer");
}

#[inline]
pub(super) fn advance(offset: isize, stride: isize, steps: usize) -> isize {
    offset.wrapping_add(stride.wrapping_mul(steps as isize))
}

impl Layout {
    pub const fn run(offset: isize, size: usize) -> Self {
        Self { offset, size, form: Form::Run }
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    pub fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// `count` copies, `stride` apart. The caller has checked that the size fits.
    pub fn repeat(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        let repeated = |count, stride, inner| Self {
            offset: self.offset,
            size,
            form: Form::Repeat(Arc::new(Repeat { count, stride, inner })),
        };
        match &self.form {
            _ if size == 0 => Self::run(0, 0),
            _ if count == 1 => self.clone(),
            Form::Run if stride == self.size as isize => Self::run(self.offset, size),
            Form::Repeat(own) if own.stride.checked_mul(own.count as isize) == Some(stride) => {
                repeated(own.count * count, own.stride, own.inner.clone())
            }
            _ => repeated(count, stride, Self { offset: 0, ..self.clone() }),
        }
    }

    /// One layout after another. The caller has checked that the size fits.
    pub fn list(layouts: impl IntoIterator<Item = Self>) -> Self {
        let (mut parts, mut size) = (Vec::<Part>::new(), 0);
        for layout in layouts.into_iter().filter(|layout| layout.size > 0) {
            let start = size;
            size += layout.size;
            match parts.last_mut().map(|last| &mut last.layout) {
                Some(last) if last.is_run() && layout.is_run() && last.end() == layout.offset => {
                    last.size += layout.size
                }
                _ => parts.push(Part { start, layout }),
            }
        }
        let Some(Part { layout: first, .. }) = parts.first() else { return Self::run(0, 0) };
        let Some(second) = parts.get(1) else { return first.clone() };
        let stride = second.layout.offset.wrapping_sub(first.offset);
        let regular = parts.iter().enumerate().all(|(index, Part { layout, .. })| {
            layout.is_run() && layout.size == first.size && layout.offset == advance(first.offset, stride, index)
        });
        if regular {
            first.repeat(parts.len(), stride)
        } else {
            Self { offset: 0, size, form: Form::List(Arc::new(List::new(parts.into()))) }
        }
    }

    fn end(&self) -> isize {
        self.offset.wrapping_add_unsigned(self.size)
    }

    /// Visits the packed bytes `skip..skip + len`, which are at least one and lie within the layout.
    #[inline]
    pub fn walk(&self, base: isize, skip: usize, len: usize, visitor: &mut impl Visitor) {
        let base = base.wrapping_add(self.offset);
        match &self.form {
            Form::Run => visitor.run(base.wrapping_add_unsigned(skip), len),
            Form::Repeat(repeat) => repeat.inner.walk_repeated(base, repeat.stride, skip, len, visitor),
            Form::List(list) => visitor.list(list, base, skip, len),
            Form::Fixed(parts) => walk_list(parts, base, skip, len, visitor),
        }
    }

    /// Visits `count` whole copies, `stride` apart, one after another.
    pub fn walk_each(&self, base: isize, stride: isize, count: usize, visitor: &mut impl Visitor) {
        (0..count).for_each(|index| self.walk(advance(base, stride, index), 0, self.size, visitor));
    }

    /// The parts of a list of nothing but runs, such as a structure.
    pub fn fields(&self) -> Option<&[Part]> {
        let parts = match &self.form {
            Form::List(list) => &*list.parts,
            Form::Fixed(parts) => parts,
            _ => return None,
        };
        parts.iter().all(|part| part.layout.is_run()).then_some(parts)
    }

    /// Like `walk`, over endless copies that lie `stride` apart.
    pub fn walk_repeated(
        &self,
        mut base: isize,
        stride: isize,
        skip: usize,
        mut len: usize,
        visitor: &mut impl Visitor,
    ) {
        if skip > 0 {
            base = advance(base, stride, skip / self.size);
            let skip = skip % self.size;
            if skip > 0 {
                let head = len.min(self.size - skip);
                self.walk(base, skip, head, visitor);
                (base, len) = (base.wrapping_add(stride), len - head);
            }
        }
        let (whole, tail) = (len / self.size, len % self.size);
        if self.is_run() {
            visitor.runs(base.wrapping_add(self.offset), self.size, stride, whole);
        } else {
            visitor.copies(self, base, stride, whole);
        }
        if tail > 0 {
            self.walk(advance(base, stride, whole), 0, tail, visitor);
        }
    }
}

impl Part {
    fn list(&self) -> Option<&List> {
        if let Form::List(list) = &self.layout.form { Some(list) } else { None }
    }

    fn end(&self) -> usize {
        self.start + self.layout.size
    }

    /// A part of this part, with its start and offset made relative to this part's list.
    fn then(&self, inner: &Self) -> Self {
        Self { start: self.start + inner.start, layout: inner.layout.clone().shifted(self.layout.offset) }
    }
}

impl List {
    fn new(parts: Box<[Part]>) -> Self {
        let largest = (0..parts.len()).max_by_key(|&index| parts[index].layout.size).unwrap_or(0);
        let part = &parts[largest];
        let table = OnceLock::new();
        let Some(next) = part.list() else { return Self { parts, largest, depth: 0, shortcut: None, table } };
        let far = || {
            let first = next.shortcut.as_ref()?;
            let second = first.list()?.shortcut.as_ref()?;
            let (middle, last) = (first.list()?.depth, second.list()?.depth);
            (next.depth - middle == middle - last).then(|| part.then(first).then(second))
        };
        let (depth, shortcut) = (next.depth + 1, far().or_else(|| Some(part.clone())));
        Self { parts, largest, depth, shortcut, table }
    }

    /// The list as a table, if it has many runs, nothing else, and lengths that suit one.
    #[inline]
    pub fn table(&self) -> Option<&Table> {
        if self.parts.len() < FEWEST_RUNS { None } else { self.table.get_or_init(|| self.compile()).as_ref() }
    }

    fn compile(&self) -> Option<Table> {
        let runs = || self.parts.iter().map(|part| &part.layout);
        let unit = runs().try_fold(0, |unit, run| run.is_run().then(|| num_integer::gcd(unit, run.size)))?;
        let count = Some(self.parts.last()?.end() / unit).filter(|&count| count <= UNITS_PER_RUN * self.parts.len())?;
        let mut offsets = Vec::with_capacity(count);
        for (run, start) in runs().flat_map(|run| (0..run.size).step_by(unit).map(move |start| (run, start))) {
            offsets.push(run.offset.wrapping_add_unsigned(start).try_into().ok()?);
        }
        Some(Table { unit, offsets: offsets.into() })
    }

    /// As [`Layout::walk`], part by part.
    #[inline]
    pub fn walk(&self, base: isize, skip: usize, len: usize, visitor: &mut impl Visitor) {
        match self.depth {
            ..=SHALLOW => walk_list(&self.parts, base, skip, len, visitor),
            _ => self.walk_chain(base, skip, len, visitor),
        }
    }

    /// As [`Layout::walk`], without recursion along the chain.
    #[inline(never)]
    fn walk_chain(&self, mut base: isize, mut skip: usize, len: usize, visitor: &mut impl Visitor) {
        // What each list on the way has after its largest part.
        let mut tails = Vec::new();
        let (mut list, mut end) = (self, skip + len);
        loop {
            let shortcut = list.shortcut.as_ref().filter(|part| part.start <= skip && end <= part.end());
            let part = shortcut.unwrap_or(&list.parts[list.largest]);
            let (from, to) = (part.start.clamp(skip, end), part.end().clamp(skip, end));
            let Some(next) = part.list().filter(|_| from < to) else { break };
            if skip < from {
                walk_list(&list.parts, base, skip, from - skip, visitor);
            }
            if to < end {
                tails.push((list, base, to, end - to));
            }
            (list, base, skip, end) = (next, base.wrapping_add(part.layout.offset), from - part.start, to - part.start);
        }
        walk_list(&list.parts, base, skip, end - skip, visitor);
        for (list, base, skip, len) in tails.into_iter().rev() {
            walk_list(&list.parts, base, skip, len, visitor);
        }
    }

    /// Detaches the rest of the chain, and gives its first list if nothing else holds that.
    fn unlink(&mut self) -> Option<Self> {
        self.shortcut.take()?;
        let next = std::mem::replace(&mut self.parts[self.largest].layout.form, Form::Run);
        if let Form::List(next) = next { Arc::into_inner(next) } else { None }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        let mut next = self.unlink();
        while let Some(mut list) = next {
            next = list.unlink();
        }
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List").field("parts", &self.parts.len()).field("depth", &self.depth).finish_non_exhaustive()
    }
}

fn walk_list(parts: &[Part], base: isize, skip: usize, mut len: usize, visitor: &mut impl Visitor) {
    let first = if skip == 0 { 0 } else { parts.partition_point(|part| part.start <= skip) - 1 };
    let mut skip = skip - parts[first].start;
    for Part { layout, .. } in &parts[first..] {
        let step = len.min(layout.size - skip);
        layout.walk(base, skip, step, visitor);
        (skip, len) = (0, len - step);
        if len == 0 {
            break;
        }
    }
}
