//! Files that all ranks of a communicator open together.

use std::{fmt, path::Path};

use bytemuck::Pod;

use super::{Communicator, FileView, Layout};
use crate::{
    Result,
    io::{self, Creation, Hints, Mode, Permission},
};

/// A file that all ranks of a communicator have open. Its data is read and written through a [`FileView`].
///
/// A collective call that fails on one rank fails on all. End with [`close`](Self::close), which reports writes that the
/// file system could not keep. Dropping a file waits for nobody, and the accesses that it has started run on.
///
/// ```
/// use partita::{File, Layout};
///
/// let world = partita::init()?;
/// let (rank, size) = (world.rank(), world.size());
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("matrix");
/// // Each rank has two columns of a matrix with three rows.
/// let columns = Layout::subarray([3, 2 * size], [0..3, 2 * rank..2 * rank + 2])?;
/// let mut file = File::create(&world, &path)?;
/// let mut view = file.view_of(0, &columns)?;
/// view.write_at_all(0, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0f64])?;
///
/// let mut last_row = [0.0; 2];
/// assert_eq!(view.read_at(4, &mut last_row)?, 2);
/// assert_eq!(last_row, [5.0, 6.0]);
/// file.close()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
pub struct File(io::File);

impl File {
    /// Opens a file for reading. Collective.
    pub fn open(communicator: &Communicator, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(communicator, path)
    }

    /// Opens a file for reading and writing. It is created, or else emptied. Collective.
    pub fn create(communicator: &Communicator, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().truncate().open(communicator, path)
    }

    /// Options that open an existing file for reading, until they are changed.
    pub fn options() -> OpenOptions {
        OpenOptions { mode: Mode::new(Permission::Read, Creation::Never), hints: Hints::default() }
    }

    /// The file as an array of `T` that starts at the byte `displacement`. Collective.
    pub fn view<T: Pod>(&mut self, displacement: u64) -> Result<FileView<'_, T>> {
        FileView::new(&self.0, displacement, None)
    }

    /// The elements that `layout` chooses of an array that starts at the byte `displacement`. Collective, and each rank
    /// may pass its own arguments.
    ///
    /// The layout repeats without end: a subarray after each whole array, and strided blocks at their stride.
    pub fn view_of<T: Pod>(&mut self, displacement: u64, layout: &Layout<T>) -> Result<FileView<'_, T>> {
        FileView::new(&self.0, displacement, Some(layout))
    }

    /// The bytes of the file.
    pub fn size(&self) -> Result<u64> {
        self.0.size()
    }

    /// Cuts or extends the file to this many bytes. Collective.
    pub fn set_size(&mut self, size: u64) -> Result<()> {
        self.0.set_size(Ok(size))
    }

    /// Makes each access atomic towards those of the other ranks, at the cost of a file lock for each. Collective.
    pub fn set_atomic(&mut self, is_atomic: bool) -> Result<()> {
        self.0.set_atomic(is_atomic)
    }

    /// Takes the writes of all ranks to the device, where all ranks then see them. Collective.
    pub fn sync(&mut self) -> Result<()> {
        self.0.sync()
    }

    /// Waits for the accesses that have been started, syncs, and closes. Collective.
    pub fn close(self) -> Result<()> {
        self.0.close()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("File").field(&self.0.path()).finish()
    }
}

/// How to open a [`File`]. All ranks choose the same mode, and the hints of rank 0 count.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct OpenOptions {
    mode: Mode,
    hints: Hints,
}

impl OpenOptions {
    /// Allows writing too.
    pub fn write(mut self) -> Self {
        self.mode.permission = Permission::ReadWrite;
        self
    }

    fn creating(mut self, creation: Creation) -> Self {
        self.mode.creation = creation;
        self.write()
    }

    /// Allows writing, and creates the file if it is missing.
    pub fn create(self) -> Self {
        self.creating(Creation::IfMissing)
    }

    /// Allows writing, and creates the file. It must not exist.
    pub fn create_new(self) -> Self {
        self.creating(Creation::Exclusive)
    }

    /// Allows writing, and creates the file or else empties it.
    pub fn truncate(self) -> Self {
        self.creating(Creation::Truncating)
    }

    /// A hint: how many ranks do the I/O of a collective access with short runs.
    pub fn aggregators(mut self, count: usize) -> Self {
        self.hints.aggregators = count as u64;
        self
    }

    /// A hint: the bytes of buffer that each aggregator uses.
    pub fn buffer_size(mut self, bytes: usize) -> Self {
        self.hints.buffer_size = bytes as u64;
        self
    }

    /// A hint: the file is spread over `factor` storage targets, in stripes of `unit` bytes.
    pub fn striping(mut self, factor: usize, unit: usize) -> Self {
        (self.hints.striping_factor, self.hints.striping_unit) = (factor as u64, unit as u64);
        self
    }

    /// A hint: collective accesses go through aggregators always, or never. Without it, each access chooses.
    pub fn collective_buffering(mut self, always: bool) -> Self {
        self.hints.set_buffering(Some(always));
        self
    }

    /// Opens the file. Collective.
    pub fn open(self, communicator: &Communicator, path: impl AsRef<Path>) -> Result<File> {
        let arguments = (path.as_ref(), self.mode, self.hints);
        communicator.in_turn(|comm| io::File::open(comm, Ok(arguments))).map(File)
    }
}
