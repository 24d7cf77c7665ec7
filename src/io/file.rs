//! An open file: its calls, their checks, and its pointers. Offsets and pointers count etypes of the view.

use std::{
    any::Any,
    path::Path,
    sync::{Arc, Mutex},
};

use bytemuck::{Pod, Zeroable};

use super::{
    access::{Access, Lent},
    collective,
    domains::Domains,
    file_system::FileSystem,
    independent,
    options::{Creation, Hints, Mode, Permission},
    queue::Queue,
    shared_pointer::SharedPointer,
    stage::lock,
    storage::{self, Storage},
    team::Team,
    view::{OFFSET_LIMIT, View},
};
use crate::{
    Result,
    comm::Comm,
    datatype::Datatype,
    engine::{Engine, Request},
    error::{ensure, error},
    group::Group,
};

/// A nonblocking access to a local file that spans no more bytes takes less time than handing it to a thread.
const SHORT_ACCESS: usize = 32 << 10;

/// Who takes part in an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Independent,
    Collective,
}

/// Where an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    At(u64),
    Individual,
    /// The accesses of a collective call follow each other in the order of the ranks.
    Shared,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
}

/// What rank 0 tells the others about a file that it has opened.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Found {
    hints: Hints,
    size: u64,
    block_size: u64,
    is_local: u64,
}

/// What the threads of nonblocking accesses share with the file.
struct Core {
    team: Team,
    storage: Storage,
}

struct State {
    view: Arc<View>,
    pointer: u64,
    is_atomic: bool,
    domains: Arc<Domains>,
}

/// A rank's handle of a file. Any thread may call it, but a collective call overlaps no other collective call, and one
/// that changes the view or the mode overlaps no access.
///
/// A collective call that fails on one rank fails on all. Dropping a file waits for nobody, and reports no error.
pub struct File {
    core: Arc<Core>,
    mode: Mode,
    state: Mutex<State>,
    shared_pointer: SharedPointer,
    /// Independent accesses have a queue of their own, because a collective one may wait for a rank that waits for them.
    independent: Queue,
    collective: Queue,
}

/// The hosts of other jobs are not known, so among several jobs each rank counts as a host.
fn hosts_of(comm: &Comm) -> Vec<u32> {
    if comm.group().has_other_jobs() {
        return (0..comm.size() as u32).collect();
    }
    comm.group().iter().map(|rank| comm.engine().hosts()[rank.index()]).collect()
}

/// Opening and closing, and the calls that move no data.
impl File {
    /// Collective. A rank that has found an argument wrong passes the error, and all ranks fail.
    pub fn open(comm: &Comm, arguments: Result<(&Path, Mode, Hints)>) -> Result<Self> {
        ensure!(!comm.is_inter(), Communicator, "a file cannot be opened on an intercommunicator");
        let team = Team(comm.dup()?);
        let (path, mode, hints) = team.agree(arguments)?;
        ensure!(team.is_same(mode.code())?, Mismatch, "the ranks open {path:?} in different modes");
        let hosts = comm.engine().hosts();
        let is_one_host = !comm.group().has_other_jobs() && hosts.iter().all(|&host| host == hosts[0]);
        let open = |mode| Storage::open(path, mode, &hints, is_one_host);
        let open_first = || {
            let storage = open(mode)?;
            let is_local = (storage.file_system == FileSystem::Local).into();
            Ok((Found { hints, size: storage.size()?, block_size: storage.block_size()?, is_local }, storage))
        };
        // Rank 0 alone creates the file, before the others look for it.
        let first = team.agree((comm.rank() == 0).then(open_first).transpose())?;
        let found = team.broadcast(0, first.as_ref().map_or(Found::zeroed(), |(found, _)| *found))?;
        let storage =
            first.map_or_else(|| open(Mode { creation: Creation::Never, ..mode }), |(_, storage)| Ok(storage));
        let storage = team.agree(storage)?;
        let shared_pointer = SharedPointer::new(&team.0)?;
        let pointer = if mode.append { found.size } else { 0 };
        if pointer > 0 {
            team.on_first(|| shared_pointer.set(pointer))?;
        }
        let domains = Domains::new(found.hints, found.is_local != 0, found.block_size, &hosts_of(comm)).into();
        let state = Mutex::new(State { view: View::bytes().into(), pointer, is_atomic: false, domains });
        let [independent, collective] = [(); 2].map(|()| Queue::new(comm.job().clone()));
        Ok(Self { core: Arc::new(Core { team, storage }), mode, state, shared_pointer, independent, collective })
    }

    /// Completes the pending accesses, syncs and closes. Collective.
    pub fn close(self) -> Result<()> {
        self.drain();
        let Core { team, storage } = Arc::into_inner(self.core).expect("a task that has ended holds nothing");
        let path = storage.path().to_owned();
        let closed = team.agree(storage.close());
        let deleted = if self.mode.delete_on_close { team.on_first(|| storage::delete(&path)) } else { Ok(()) };
        closed.and(deleted).and(self.shared_pointer.free())
    }

    /// Waits for this rank's nonblocking accesses, and gives the team for a collective call.
    fn drain(&self) -> &Team {
        self.independent.drain();
        self.collective.drain();
        &self.core.team
    }

    pub fn engine(&self) -> &Arc<Engine> {
        self.core.team.0.engine()
    }

    pub fn group(&self) -> &Group {
        self.core.team.0.group()
    }

    pub fn path(&self) -> &Path {
        self.core.storage.path()
    }

    pub fn view(&self) -> Arc<View> {
        lock(&self.state).view.clone()
    }

    pub fn hints(&self) -> Hints {
        lock(&self.state).domains.effective_hints()
    }

    pub fn is_atomic(&self) -> bool {
        lock(&self.state).is_atomic
    }

    /// The bytes of the file.
    pub fn size(&self) -> Result<u64> {
        self.core.storage.size()
    }

    fn check_writable(&self) -> Result<()> {
        ensure!(self.mode.permission != Permission::Read, ReadOnly, "{:?} is open for reading only", self.path());
        Ok(())
    }

    fn check_random_access(&self) -> Result<()> {
        ensure!(!self.mode.sequential, Unsupported, "{:?} is open for sequential access only", self.path());
        Ok(())
    }

    /// Checks that all ranks pass the same size, and lets rank 0 `change` the file.
    fn resize(&self, size: Result<u64>, change: impl FnOnce(&Storage, u64) -> Result<()>) -> Result<()> {
        let team = self.drain();
        let size = team.agree(self.check_writable().and(self.check_random_access()).and(size))?;
        ensure!(team.is_same(size)?, Argument, "the ranks ask for different sizes of {:?}", self.path());
        ensure!(size <= OFFSET_LIMIT as u64, Argument, "a file cannot have {size} bytes");
        team.on_first(|| change(&self.core.storage, size))
    }

    /// Collective.
    pub fn set_size(&self, size: Result<u64>) -> Result<()> {
        self.resize(size, Storage::set_size)
    }

    /// Makes sure that the first `size` bytes have space on the device. Collective.
    pub fn preallocate(&self, size: Result<u64>) -> Result<()> {
        self.resize(size, |storage, size| if size == 0 { Ok(()) } else { storage.preallocate(size) })
    }

    /// Takes the writes of all ranks to the device, where all ranks then see them. Collective.
    pub fn sync(&self) -> Result<()> {
        let team = self.drain();
        team.agree(self.core.storage.sync())?;
        self.core.storage.revalidate();
        Ok(())
    }

    /// Collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        let team = self.drain();
        ensure!(
            team.is_same(is_atomic.into())?,
            Argument,
            "the ranks disagree on the atomic mode of {:?}",
            self.path()
        );
        if is_atomic {
            team.agree(self.core.storage.check_locks())?;
        }
        lock(&self.state).is_atomic = is_atomic;
        Ok(())
    }

    /// Takes the hints that are given, and keeps the others. Collective.
    pub fn set_hints(&self, hints: Hints) -> Result<()> {
        self.collective.drain();
        self.adopt(self.core.team.broadcast(0, hints)?);
        Ok(())
    }

    fn adopt(&self, hints: Hints) {
        let domains = &mut lock(&self.state).domains;
        let hints = hints.or(domains.hints);
        if hints != domains.hints {
            *domains = Domains::new(hints, domains.is_local, domains.block_size, &hosts_of(&self.core.team.0)).into();
        }
    }

    /// Sets the displacement, the etype and the filetype, and puts both pointers at 0. Collective.
    ///
    /// A displacement of `None` is the place of the shared pointer.
    pub fn set_view(&self, arguments: Result<(Option<u64>, Datatype, Datatype)>, hints: Hints) -> Result<()> {
        let (team, storage) = (self.drain(), &self.core.storage);
        let is_writable = self.mode.permission != Permission::Read;
        let mut view = team.agree(arguments.and_then(|(displacement, etype, filetype)| {
            let is_allowed = displacement.is_none() == self.mode.sequential;
            ensure!(
                is_allowed,
                Argument,
                "a view starts at the shared pointer if, and only if, the file is sequential"
            );
            View::new(displacement.unwrap_or(0), &etype, &filetype, is_writable)
        }))?;
        if self.mode.sequential {
            let current = self.shared_pointer.get().and_then(|pointer| self.view().byte_offset(pointer));
            view = team.agree(current.and_then(|displacement| view.moved_to(displacement)))?;
        }
        let is_first = team.0.rank() == 0;
        let reset = if is_first { self.shared_pointer.set(0) } else { Ok(()) };
        // One reduction is the barrier behind the reset, and brings rank 0's hints and whether any rank would sieve.
        let mut words = [0; 1 + size_of::<Hints>() / 8];
        words[0] = (is_writable && view.is_finer_than(FileSystem::Local.call_cost())).into();
        words[1..].copy_from_slice(bytemuck::cast_slice(&[if is_first { hints } else { Hints::default() }]));
        let [may_sieve, hints @ ..] = team.max(words)?;
        storage.allow_sieving(may_sieve != 0);
        self.adopt(bytemuck::cast(hints));
        let mut state = lock(&self.state);
        (state.view, state.pointer) = (view.into(), 0);
        reset
    }
}

/// The file pointers.
impl File {
    pub fn position(&self) -> Result<u64> {
        self.check_random_access().map(|()| lock(&self.state).pointer)
    }

    pub fn shared_position(&self) -> Result<u64> {
        self.shared_pointer.get()
    }

    fn target(&self, offset: i64, whence: Whence, current: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let base = match whence {
            Whence::Start => 0,
            Whence::Current => current()?,
            Whence::End => self.view().end_of_file(self.size()?),
        };
        let target = base.checked_add_signed(offset).filter(|&target| target <= OFFSET_LIMIT as u64);
        target.ok_or_else(|| error!(Argument, "a seek by {offset} from {base} leaves the view of {:?}", self.path()))
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.check_random_access()?;
        let target = self.target(offset, whence, || self.position())?;
        lock(&self.state).pointer = target;
        Ok(())
    }

    /// Collective.
    pub fn seek_shared(&self, arguments: Result<(i64, Whence)>) -> Result<()> {
        let team = self.drain();
        let (offset, whence) = team.agree(self.check_random_access().and(arguments))?;
        let is_same = team.is_same(offset as u64)? & team.is_same(whence as u64)?;
        ensure!(is_same, Argument, "the ranks move the shared pointer of {:?} to different places", self.path());
        team.on_first(|| self.shared_pointer.set(self.target(offset, whence, || self.shared_pointer.get())?))
    }

    /// Moves the shared pointer past the accesses of all ranks, and returns where this rank's starts. Collective.
    fn reserve_in_order(&self, etypes: u64) -> Result<u64> {
        self.collective.drain();
        let team = &self.core.team;
        let all = team.0.collectives().allgather_value(&etypes)?;
        let sum = |some: &[u64]| some.iter().fold(0, |sum: u64, &etypes| sum.saturating_add(etypes));
        let first = if team.0.rank() == 0 { self.shared_pointer.advance(sum(&all)) } else { Ok(0) };
        // If rank 0 has failed, the others get an offset that no view has.
        let start = team.broadcast(0, first.clone().unwrap_or(u64::MAX))?;
        first.map(|_| start.saturating_add(sum(&all[..team.0.rank()])))
    }
}

/// Reads and writes. A rank that has found an argument of a collective call wrong passes the error as `data`.
impl File {
    fn check(&self, position: Position, view: &View, data: Lent) -> Result<Lent> {
        let may_read = self.mode.permission != Permission::Write;
        ensure!(data.is_write() || may_read, PermissionDenied, "{:?} is open for writing only", self.path());
        data.is_write().then(|| self.check_writable()).transpose()?;
        (position != Position::Shared).then(|| self.check_random_access()).transpose()?;
        let (len, unit) = (data.len(), view.unit());
        ensure!(len.is_multiple_of(unit), Datatype, "{len} bytes are no whole number of etypes, which have {unit}");
        // An empty view is at its end, where a read gets nothing.
        Ok(if view.is_empty() && !data.is_write() { data.slice(0..0) } else { data })
    }

    /// Checks an access, and moves the pointer that it uses past it.
    fn prepare(&self, party: Party, position: Position, data: Result<Lent>) -> Result<Access> {
        let (view, is_atomic) = {
            let state = lock(&self.state);
            (state.view.clone(), state.is_atomic)
        };
        let data = data.and_then(|data| self.check(position, &view, data));
        let len = data.as_ref().map_or(0, Lent::len);
        let etypes = (len / view.unit()) as u64;
        let range = match (position, party) {
            (Position::At(offset), _) => view.range(offset, len),
            (Position::Individual, _) => {
                let pointer = &mut lock(&self.state).pointer;
                view.range(*pointer, len).inspect(|_| *pointer += etypes)
            }
            (Position::Shared, Party::Independent) if len == 0 => Ok(0..0),
            (Position::Shared, Party::Independent) => view.range(self.shared_pointer.advance(etypes)?, len),
            (Position::Shared, Party::Collective) => view.range(self.reserve_in_order(etypes)?, len),
        };
        Ok(Access { data: data?, range: range?, view, is_atomic })
    }

    /// Reads or writes. Returns the bytes moved, which are fewer than `data` has if a read meets the end of the file.
    pub fn transfer(&self, party: Party, position: Position, data: Result<Lent>) -> Result<usize> {
        let (Core { team, storage }, access) = (&*self.core, self.prepare(party, position, data));
        let asked = access.as_ref().map_or(0..0, |access| access.range.clone());
        let bytes = match party {
            Party::Independent => independent::run(storage, &access?),
            Party::Collective => {
                self.collective.drain();
                let domains = lock(&self.state).domains.clone();
                collective::run(team, storage, &domains, access)
            }
        }?;
        if bytes < asked.len() && position == Position::Individual {
            // The pointer stops at the end of the file, unless another thread has moved it on.
            let State { view, pointer, .. } = &mut *lock(&self.state);
            if *pointer == (asked.end / view.unit()) as u64 {
                *pointer = ((asked.start + bytes) / view.unit()) as u64;
            }
        }
        Ok(bytes)
    }

    /// Starts what [`File::transfer`] does. The request's status has the bytes. `owner` is kept until the access ends.
    pub fn start(
        &self,
        party: Party,
        position: Position,
        data: Result<Lent>,
        owner: impl Any + Send,
    ) -> Result<Request> {
        let (core, access) = (self.core.clone(), self.prepare(party, position, data));
        if party == Party::Collective {
            let (domains, refusal) = (lock(&self.state).domains.clone(), access.as_ref().err().cloned());
            let request = self.collective.push(move || {
                let _owner = owner;
                collective::run(&core.team, &core.storage, &domains, access)
            });
            return refusal.map_or(request, Err);
        }
        let access = access?;
        let is_quick = || core.storage.file_system == FileSystem::Local && !access.is_atomic;
        if access.range.is_empty() || is_quick() && access.view.span(&access.range).len() <= SHORT_ACCESS {
            return Ok(self.independent.finished(independent::run(&core.storage, &access)));
        }
        self.independent.push(move || {
            let _owner = owner;
            independent::run(&core.storage, &access)
        })
    }
}
