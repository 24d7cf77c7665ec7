//! The table behind the handles of one kind. Looking up an identifier takes no lock and one comparison.
//!
//! | Bits of an identifier | Meaning |
//! |---|---|
//! | 0 to 25 | The index of a slot |
//! | 26 to 31 | The kind of object |
//! | 32 to 63 | The generation: how many objects the slot has held before |
//!
//! Each slot has a *stamp*, which is the identifier of its object. A lookup masks the identifier to an index into the
//! *directory* of slots, and compares the stamp with the whole identifier. So any 64 bits can be looked up. The stamp of a
//! vacant slot is its next identifier with the lowest bit flipped. That value leads to another slot, so nothing matches it.
//!
//! The table grows by doubling. Slots never move, and neither they nor old directories are freed, so a lookup may overlap
//! any change. Freeing an object while another thread is using it remains an error of the program that nothing detects.

#![allow(unsafe_code)]

use crate::sync::{AtomicPtr, AtomicU64, Ordering::*, UnsafeCell};
use std::{
    collections::VecDeque,
    mem::MaybeUninit,
    ptr,
    sync::{Mutex, PoisonError},
};

const INDEX_BITS: u32 = 26;
const GENERATION_SHIFT: u32 = 32;

/// The most slots that a table can have. Every identifier is at least this large.
pub const CAPACITY: usize = 1 << INDEX_BITS;

/// The size of a table after its first growth.
const FIRST_SIZE: usize = 16;

/// How many generations the 31 bits of [`Slot::short_id`] tell apart.
const SHORT_GENERATIONS: u64 = (1 << (31 - INDEX_BITS)) - 1;

/// The stamps of slots 0 and 1, which exist from the start and never hold an object.
pub const RESERVED_STAMPS: [u64; 2] = [1, 0];

/// Who holds a reference. They are counted apart, so that freeing a handle twice cannot take the library's reference.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Holder {
    Program = 1,
    Library = 1 << 32,
}

/// The stamp comes first, so a pointer to a slot is also a pointer to its stamp.
#[repr(C)]
pub struct Slot<T> {
    stamp: AtomicU64,
    /// The sum of the [`Holder`] of each reference.
    references: AtomicU64,
    value: UnsafeCell<MaybeUninit<T>>,
}

/// The exclusive right to fill an empty slot.
pub struct Vacant<T: 'static>(&'static Slot<T>);

/// `abi/peers/mpich.h` reads the first two fields. The files there also know the bits of an identifier.
#[repr(C)]
pub struct Table<T: 'static> {
    /// The number of slots less one. The directory is never shorter.
    mask: AtomicU64,
    directory: AtomicPtr<*const AtomicU64>,
    kind: u64,
    /// The slot that has been vacant longest comes first. The lock also serializes growth.
    vacant: Mutex<VecDeque<Vacant<T>>>,
}

// SAFETY: the stamp orders filling a slot before its lookups. MPI makes the program order those calls on one object that
// are not thread-safe.
unsafe impl<T> Sync for Table<T> {}

impl<T> Table<T> {
    /// `kind` is from 1 to 63. The caller makes the atomics, because loom's have no `const` constructor.
    ///
    /// # Safety
    /// `mask` is 1, and `directory` points to two pointers to [`RESERVED_STAMPS`], all of which are never freed.
    pub const unsafe fn new(kind: u64, mask: AtomicU64, directory: AtomicPtr<*const AtomicU64>) -> Self {
        Self { mask, directory, kind, vacant: Mutex::new(VecDeque::new()) }
    }

    /// The stamp of the slot that the lowest bits of `id` select.
    #[inline(always)]
    fn stamp_at(&self, id: u64) -> *const AtomicU64 {
        // Both loads pair with the stores in `grow`, which come in the opposite order.
        let index = self.mask.load(Acquire) & id;
        // SAFETY: the directory is at least as new as the mask, is never changed or freed, and holds no null pointer.
        unsafe {
            let stamp = *self.directory.load(Acquire).add(index as usize);
            std::hint::assert_unchecked(!stamp.is_null());
            stamp
        }
    }

    /// The slot of `id`, if its object is alive.
    #[inline(always)]
    pub fn find(&self, id: u64) -> Option<&'static Slot<T>> {
        let stamp = self.stamp_at(id);
        // SAFETY: stamps are never freed. The load pairs with `fill`.
        if unsafe { &*stamp }.load(Acquire) != id {
            std::hint::cold_path();
            // This keeps the branch. The compiler would select a null pointer instead, which each caller tests again.
            std::hint::black_box(());
            return None;
        }
        // SAFETY: only the stamp of a filled slot can match.
        Some(unsafe { &*stamp.cast() })
    }

    /// The slot whose [`Slot::short_id`] is `short`, if its object is alive.
    pub fn find_short(&self, short: i32) -> Option<&'static Slot<T>> {
        // SAFETY: stamps are never freed. `find` loads it again, with the ordering that its result needs.
        let stamp = unsafe { &*self.stamp_at(short as u64) }.load(Relaxed);
        self.find(stamp).filter(|slot| slot.short_id() == short)
    }

    pub fn reserve(&self) -> Vacant<T> {
        let mut vacant = self.vacant.lock().unwrap_or_else(PoisonError::into_inner);
        if vacant.is_empty() {
            vacant.extend(self.grow().iter().map(Vacant));
        }
        vacant.pop_front().expect("the table has grown")
    }

    pub fn recycle(&self, slot: Vacant<T>) {
        self.vacant.lock().unwrap_or_else(PoisonError::into_inner).push_back(slot);
    }

    /// Doubles the table, and returns the new slots. The caller holds the lock.
    #[cold]
    fn grow(&self) -> &'static [Slot<T>] {
        let size = self.mask.load(Relaxed) as usize + 1;
        assert!(size < CAPACITY, "the program holds 2^{INDEX_BITS} MPI objects of one kind; it must free some");
        let empty = |index: usize| Slot {
            stamp: AtomicU64::new((self.kind << INDEX_BITS | index as u64) ^ 1),
            references: AtomicU64::new(0),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        };
        let added: &[Slot<T>] = Vec::from_iter((size..FIRST_SIZE.max(2 * size)).map(empty)).leak();
        let earlier = (0..size).map(|index| self.stamp_at(index as u64));
        let directory = Vec::from_iter(earlier.chain(added.iter().map(|slot| ptr::from_ref(slot).cast()))).leak();
        // Both stores pair with the loads in `stamp_at`.
        self.directory.store(directory.as_mut_ptr(), Release);
        self.mask.store(directory.len() as u64 - 1, Release);
        added
    }
}

impl<T> Vacant<T> {
    /// Gives `holder` the one reference to a new object. `make` runs here, so that the object is built in place.
    #[inline(always)]
    pub fn fill(self, holder: Holder, make: impl FnOnce() -> T) -> &'static Slot<T> {
        let slot = self.0;
        // SAFETY: no lookup matches a vacant slot, so nothing else reaches the value.
        slot.value.with_mut(|value| unsafe { value.cast::<T>().write(make()) });
        slot.references.store(holder as u64, Relaxed);
        // Pairs with the load in `find`.
        slot.stamp.store(slot.id() ^ 1, Release);
        slot
    }
}

impl<T> Slot<T> {
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.stamp.load(Relaxed)
    }

    /// The identifier as a positive `int` of at least [`CAPACITY`]. It has no kind, and its generations repeat.
    pub fn short_id(&self) -> i32 {
        let generation = (self.id() >> GENERATION_SHIFT) % SHORT_GENERATIONS + 1;
        ((generation << INDEX_BITS) | (self.id() % CAPACITY as u64)) as i32
    }

    #[inline(always)]
    pub fn value(&self) -> &T {
        // SAFETY: only a filled slot is handed out, and the program does not free an object that a call is using.
        self.value.with(|value| unsafe { &*value.cast::<T>() })
    }

    #[inline(always)]
    fn next_id(&self) -> u64 {
        self.id().wrapping_add(1 << GENERATION_SHIFT)
    }

    /// Invalidates the object's identifier and keeps the object, which only the caller then knows of.
    pub fn hide(&self) {
        self.stamp.store(self.next_id(), Relaxed);
    }

    /// Adds a reference. The caller has one already, so this orders nothing.
    pub fn retain(&self, holder: Holder) {
        self.references.fetch_add(holder as u64, Relaxed);
    }

    /// Gives up a reference. The last one drops the object and returns its slot. Fails if `holder` has none.
    pub fn release(&'static self, holder: Holder) -> Result<Option<Vacant<T>>, NotHeld> {
        let unit = holder as u64;
        // Pairs with the other releases, so that the last one follows every use of the object.
        let before = self.references.fetch_update(AcqRel, Acquire, |sum| ((sum / unit) as u32 > 0).then(|| sum - unit));
        // SAFETY: that was the last reference.
        Ok((before.map_err(|_| NotHeld)? == unit).then(|| unsafe { self.remove() }))
    }

    /// Drops the object, whatever its references.
    ///
    /// # Safety
    /// The slot is filled, and nothing uses its object from now on.
    #[inline(always)]
    pub unsafe fn remove(&'static self) -> Vacant<T> {
        // SAFETY: by this function's contract.
        unsafe {
            let vacant = self.forget();
            self.value.with_mut(|value| value.cast::<T>().drop_in_place());
            vacant
        }
    }

    /// Empties the slot of an object that holds nothing to drop.
    ///
    /// # Safety
    /// As for [`Slot::remove`].
    #[inline(always)]
    pub unsafe fn forget(&'static self) -> Vacant<T> {
        self.stamp.store(self.next_id() ^ 1, Relaxed);
        Vacant(self)
    }
}

/// A reference was given up that was not held.
#[derive(Debug)]
pub struct NotHeld;
