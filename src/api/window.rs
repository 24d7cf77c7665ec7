//! Windows: making them, and their epochs.

#![allow(unsafe_code)]

use super::{Communicator, Group};
use crate::{
    Result,
    comm::{Comm, Job},
    element::Element,
    error::error,
    profile::profiled,
    window::{self, Assertions, Lock, Options, Terms},
};
use bytemuck::Pod;
use std::{
    collections::BTreeMap,
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

/// Memory on each rank of a communicator that the others read and change, with no matching call by its program.
///
/// An access names a `target` rank and an `index` in its part, and needs an epoch that is open on that rank:
/// a [`lock`](Self::lock), a [`fence`](Self::fence) or a [`start`](Self::start). One outside the window or outside an
/// epoch is an error that changes nothing. Since a peer may write at any time, a rank copies from and to its own part, or
/// borrows it in [`fence_with`](Self::fence_with). Data that two ranks touch at once, unless both accumulate,
/// has unspecified values.
///
/// Threads may share a window. They never see half of each other's change to this rank's own part. Their fences take
/// turns, and any other call that conflicts with another thread's epoch is an error.
///
/// Dropping it waits for nobody; the memory goes once all ranks have dropped it.
///
/// ```
/// use partita::{Lock, Window};
///
/// let world = partita::init()?;
/// let window = Window::<f64>::allocate(&world, 100)?;
/// let next = (world.rank() + 1) % world.size();
/// let lock = window.lock(next, Lock::Exclusive)?;
/// window.put(&[1.5, 2.5], next, 10)?;
/// lock.unlock()?;
///
/// world.barrier()?;
/// let mut landed = [0.0; 2];
/// window.read(&mut landed, 10)?;
/// assert_eq!(landed, [1.5, 2.5]);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
pub struct Window<T> {
    pub(super) raw: window::Window,
    pub(super) job: Arc<Job>,
    attachments: Mutex<Attachments>,
    /// Held while a thread of the program copies from or to this rank's own part.
    own_part: RwLock<()>,
    element: PhantomData<fn(T) -> T>,
}

/// The memory of a dynamic window. Detached memory is reused and never freed, since a faulty peer may write to it.
#[derive(Default)]
struct Attachments {
    /// Each one's bytes, by address.
    attached: BTreeMap<usize, usize>,
    /// Addresses, by their bytes.
    spare: BTreeMap<usize, Vec<usize>>,
}

/// A held lock of a [`Window`]. Dropping it unlocks, and loses any error.
#[must_use = "the lock is given up when this is dropped"]
pub struct Locked<'a> {
    window: &'a window::Window,
    /// `None` for all.
    target: Option<usize>,
}

/// A [`Window`] of `u64`, whose accumulates are the CPU's or the NIC's own atomics.
///
/// They take no lock, and on verbs they need no CPU at the target. It suits counters, flags and hash tables; a plain
/// window accumulates long slices faster.
///
/// ```
/// use partita::{AtomicWindow, Update};
///
/// let world = partita::init()?;
/// let tickets = AtomicWindow::allocate(&world, 1)?;
/// let lock = tickets.lock_all()?;
/// let mine = tickets.fetch_and_update(1, 0, 0, Update::Sum)?;
/// assert!(mine < world.size() as u64);
/// lock.unlock()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Debug)]
pub struct AtomicWindow(Window<u64>);

fn options<T>(len: usize) -> Options {
    Options {
        size: len.saturating_mul(size_of::<T>()).min(isize::MAX as usize),
        unit: size_of::<T>(),
        integers_only: false,
    }
}

fn terms<T>(len: usize) -> Terms {
    Terms::from(options::<T>(len)).of::<T>()
}

/// # Making a window
///
/// These calls are collective, and the length may differ from rank to rank. Ranks that name different element types
/// all get an error of the kind [`Mismatch`](crate::ErrorKind::Mismatch).
impl<T: Pod> Window<T> {
    fn new(communicator: &Communicator, make: impl FnOnce(&Comm) -> Result<window::Window>) -> Result<Self> {
        Ok(Self {
            raw: communicator.in_turn(make)?,
            job: communicator.raw().job().clone(),
            attachments: Mutex::default(),
            own_part: RwLock::default(),
            element: PhantomData,
        })
    }

    /// A window with `len` zeroed elements on this rank. Ranks of one host reach them by load and store.
    pub fn allocate(communicator: &Communicator, len: usize) -> Result<Self> {
        Self::new(communicator, |comm| window::Window::allocate(comm, terms::<T>(len)))
    }

    /// As [`allocate`](Self::allocate) for ranks of one host, which then load and store whatever the transport is.
    pub fn allocate_shared(communicator: &Communicator, len: usize) -> Result<Self> {
        Self::new(communicator, |comm| window::Window::allocate_shared(comm, terms::<T>(len)))
    }

    /// A window over `data`, which is not copied. Ranks of one host reach it more slowly than an allocated one.
    pub fn from_vec(communicator: &Communicator, mut data: Vec<T>) -> Result<Self>
    where
        T: Send,
    {
        let (base, terms) = (data.as_mut_ptr().cast(), terms::<T>(data.len()));
        // SAFETY: the window owns the elements, and any bytes make a `T`.
        Self::new(communicator, |comm| unsafe { window::Window::create(comm, base, terms, Box::new(data)) })
    }

    /// A window without elements, to which each rank can [`attach`](Self::attach) more at any time.
    pub fn dynamic(communicator: &Communicator) -> Result<Self> {
        Self::new(communicator, |comm| window::Window::dynamic_with(comm, Element::of::<T>()))
    }

    /// Waits until all ranks have freed or dropped the window, and lets its memory go. Inside an epoch it is an error,
    /// and the window is only dropped.
    pub fn free(mut self) -> Result<()> {
        profiled!("Window::free", None, self.free());
        self.raw.free()
    }
}

/// # This rank's part
impl<T: Pod> Window<T> {
    /// The number of elements on a rank; 0 in a dynamic window.
    pub fn len_at(&self, rank: usize) -> Result<usize> {
        Ok(self.raw.size_at(rank)? / size_of::<T>().max(1))
    }

    /// Copies this rank's elements from `index` on. It needs no epoch.
    ///
    /// Reads and writes take effect in the order of the calls, so a flag that is written after its data, and read before
    /// it, shows that the data is there.
    pub fn read(&self, into: &mut [T], index: usize) -> Result<()> {
        // SAFETY: the window keeps detached memory.
        unsafe { self.raw.own_part().load(bytemuck::cast_slice_mut(into), self.displacement(index), || self.reading()) }
    }

    /// Sets this rank's elements from `index` on. It needs no epoch.
    pub fn write(&self, data: &[T], index: usize) -> Result<()> {
        // SAFETY: the window keeps detached memory.
        unsafe { self.raw.own_part().store(bytemuck::cast_slice(data), self.displacement(index), || self.writing()) }
    }

    fn reading(&self) -> RwLockReadGuard<'_, ()> {
        self.own_part.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn writing(&self) -> RwLockWriteGuard<'_, ()> {
        self.own_part.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts an access. One to this rank's own part is a copy, which excludes the other threads' copies.
    #[inline(always)]
    pub(super) fn access(&self, target: usize, start: impl FnOnce() -> Result<()>) -> Result<()> {
        // In a window of atomic integers an element is one word, and an accumulate may wait for the NIC.
        let _guard = (target == self.raw.rank() && !self.raw.has_integers_only()).then(|| self.writing());
        start()
    }

    /// Adds `len` zeroed elements to a dynamic window, and returns the index of the first. Tell it to the other ranks.
    ///
    /// ```
    /// let world = partita::init()?;
    /// let window = partita::Window::<u32>::dynamic(&world)?;
    /// let first = window.attach(8)?;
    /// window.write(&[7], first + 3)?;
    /// window.detach(first)?;
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn attach(&self, len: usize) -> Result<usize> {
        let (size, bytes) = (size_of::<T>().max(1), options::<T>(len.max(1)).size);
        let spare = self.attachments().spare.get_mut(&bytes).and_then(Vec::pop);
        let address = match spare {
            Some(address) => address,
            None => {
                let memory = bytemuck::try_zeroed_vec::<u8>(bytes.saturating_add(size));
                let mut memory =
                    memory.map_err(|()| error!(Resources, "cannot allocate {bytes} bytes: out of memory"))?;
                let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(size);
                self.raw.keep(Box::new(memory))?;
                address
            }
        };
        let base = std::ptr::with_exposed_provenance_mut::<u8>(address);
        if spare.is_some() {
            // A thread may have begun to read it before it was detached.
            let _guard = self.writing();
            // SAFETY: the window keeps the memory.
            unsafe { base.write_bytes(0, bytes) };
        }
        // SAFETY: the window keeps the memory.
        unsafe { self.raw.attach(base, bytes, Box::new(()))? };
        self.attachments().attached.insert(address, bytes);
        Ok(address / size)
    }

    /// Takes away the elements that were attached at `first`. A later `attach` of that length reuses their memory.
    pub fn detach(&self, first: usize) -> Result<()> {
        let address = self.displacement(first);
        self.raw.detach(std::ptr::without_provenance(address))?;
        let mut attachments = self.attachments();
        if let Some(bytes) = attachments.attached.remove(&address) {
            attachments.spare.entry(bytes).or_default().push(address);
        }
        Ok(())
    }

    fn attachments(&self) -> MutexGuard<'_, Attachments> {
        self.attachments.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn displacement(&self, index: usize) -> usize {
        let unit = if self.raw.flavor() == window::Flavor::Dynamic { size_of::<T>() } else { 1 };
        index.saturating_mul(unit).min(isize::MAX as usize)
    }
}

/// # Epochs
///
/// ```
/// let world = partita::init()?;
/// let window = partita::Window::<usize>::allocate(&world, world.size())?;
/// window.fence()?;
/// window.put(&[world.rank()], 0, world.rank())?;
/// window.fence()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl<T> Window<T> {
    /// Opens an epoch on one rank, whose program takes no part. Ranks get a lock in the order in which they ask.
    ///
    /// The call may return before the lock is granted. Accesses wait for it, and so does this thread's next lock.
    pub fn lock(&self, target: usize, lock: Lock) -> Result<Locked<'_>> {
        profiled!("Window::lock", None, self.lock(target, lock));
        self.raw.lock(target, lock, false).map(|()| Locked { window: &self.raw, target: Some(target) })
    }

    /// Takes a shared lock on every rank: at once on those of this host, and on any other when it is first accessed.
    ///
    /// These locks have no order. They can deadlock with a rank that holds an exclusive lock while it waits for another
    /// lock, unless the setting `window.lazy_lock_all` is off.
    pub fn lock_all(&self) -> Result<Locked<'_>> {
        profiled!("Window::lock_all", None, self.lock_all());
        self.raw.lock_all(false).map(|()| Locked { window: &self.raw, target: None })
    }

    /// Waits until every rank can see this rank's accesses to a locked target.
    #[inline]
    pub fn flush(&self, target: usize) -> Result<()> {
        profiled!("Window::flush", None, self.flush(target));
        self.raw.flush(target)
    }

    /// [`flush`](Self::flush) for every target.
    pub fn flush_all(&self) -> Result<()> {
        profiled!("Window::flush_all", None, self.flush_all());
        self.raw.flush_all()
    }

    /// Completes the accesses of all ranks since the last fence, and opens an epoch on all. Collective.
    pub fn fence(&self) -> Result<()> {
        profiled!("Window::fence", None, self.fence());
        self.raw.fence(Assertions::default())
    }

    /// Lets the `origins` start on this rank.
    pub fn post(&self, origins: &Group) -> Result<()> {
        profiled!("Window::post", None, self.post(origins));
        self.raw.post(&origins.0, Assertions::default())
    }

    /// Waits until the `targets` have posted, and opens an epoch on them.
    pub fn start(&self, targets: &Group) -> Result<()> {
        profiled!("Window::start", None, self.start(targets));
        self.raw.start(&targets.0, Assertions::default())
    }

    /// Closes the epoch that [`start`](Self::start) opened.
    pub fn complete(&self) -> Result<()> {
        profiled!("Window::complete", None, self.complete());
        self.raw.complete()
    }

    /// Waits until the origins of the [`post`](Self::post) have completed. Their data is here then.
    pub fn wait(&self) -> Result<()> {
        profiled!("Window::wait", None, self.wait());
        self.raw.wait_for_origins()
    }

    /// Makes progress. If it answers true, it has done all that [`wait`](Self::wait) does.
    pub fn test(&self) -> Result<bool> {
        profiled!("Window::test", None, self.test());
        self.raw.test_origins()
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &window::Window {
        &self.raw
    }
}

impl Locked<'_> {
    /// Waits until every rank can see the epoch's accesses, and gives the lock up.
    pub fn unlock(self) -> Result<()> {
        profiled!("Locked::unlock", None, self.unlock());
        std::mem::ManuallyDrop::new(self).release()
    }

    fn release(&self) -> Result<()> {
        self.target.map_or_else(|| self.window.unlock_all(), |target| self.window.unlock(target))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Only a lost peer fails it, and the next call on that peer says so again.
        let _ = self.release();
    }
}

impl AtomicWindow {
    /// A window with `len` zeroed words on this rank. Collective.
    pub fn allocate(communicator: &Communicator, len: usize) -> Result<Self> {
        let terms = Terms::from(Options { integers_only: true, ..options::<u64>(len) }).of::<u64>();
        Window::new(communicator, |comm| window::Window::allocate(comm, terms)).map(Self)
    }

    /// See [`Window::free`].
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}

impl Deref for AtomicWindow {
    type Target = Window<u64>;

    fn deref(&self) -> &Window<u64> {
        &self.0
    }
}

impl DerefMut for AtomicWindow {
    fn deref_mut(&mut self) -> &mut Window<u64> {
        &mut self.0
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("rank", &self.raw.rank()).field("size", &self.raw.size()).finish()
    }
}

impl fmt::Debug for Locked<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locked").field("target", &self.target).finish()
    }
}
