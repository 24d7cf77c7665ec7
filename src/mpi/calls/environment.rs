//! Start-up, queries, time and memory.

#![allow(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{LazyLock, Mutex, OnceLock},
    time::Instant,
};

use super::communicators;
use crate::{
    comm::Domain,
    mpi::{lifecycle, objects::info::InfoObject, prelude::*},
    topology::Resource,
};

pub fn init(argc: Out<i32>, argv: Out<Out<TextOut>>) -> Result {
    init_thread(argc, argv, MPI_THREAD_SINGLE, Out::to(&mut 0))
}

/// Every level behaves as `MPI_THREAD_MULTIPLE`, and the answer is the one asked for.
pub fn init_thread(_argc: Out<i32>, _argv: Out<Out<TextOut>>, required: i32, provided: Out<i32>) -> Result {
    let levels = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED];
    let level = levels.into_iter().find(|&level| level == required).unwrap_or(MPI_THREAD_MULTIPLE);
    lifecycle::initialize(level)?;
    provided.optional().map_or(Ok(()), |provided| provided.set(level))
}

pub fn finalize() -> Result {
    lifecycle::finalize()
}

pub fn initialized(flag: Out<i32>) -> Result {
    flag.set(lifecycle::started().is_some().into())
}

pub fn finalized(flag: Out<i32>) -> Result {
    flag.set(lifecycle::is_finalized().into())
}

pub fn query_thread(provided: Out<i32>) -> Result {
    provided.set(lifecycle::started().map_or(MPI_THREAD_MULTIPLE, |start| start.level))
}

pub fn is_thread_main(flag: Out<i32>) -> Result {
    flag.set(lifecycle::started().is_some_and(|start| start.thread == std::thread::current().id()).into())
}

/// Ends the whole job, whichever communicator is named.
pub fn abort(_comm: Comm, errorcode: i32) -> Result {
    crate::runtime::Runtime::abort(errorcode, "the program called MPI_Abort")
}

/// Level 0 pauses the built-in profiler, and any other resumes it.
pub fn pcontrol(level: i32) -> Result {
    crate::profile::resume(level != 0);
    Ok(())
}

pub fn get_version(version: Out<i32>, subversion: Out<i32>) -> Result {
    version.set(MPI_VERSION).and(subversion.set(MPI_SUBVERSION))
}

pub fn get_library_version(version: TextOut, resultlen: Out<i32>) -> Result {
    resultlen.set(version.set(concat!("Partita ", env!("CARGO_PKG_VERSION")), MPI_MAX_LIBRARY_VERSION_STRING)?)
}

pub fn get_processor_name(name: TextOut, resultlen: Out<i32>) -> Result {
    resultlen.set(name.set(rustix::system::uname().nodename().to_bytes(), MPI_MAX_PROCESSOR_NAME)?)
}

/// Says of each resource that `MPI_Comm_split_type` knows whether this process is bound within one instance.
pub fn get_hw_resource_info(hw_info: Out<Info>) -> Result {
    let within = Resource::ALL.map(|resource| (Domain::Within(resource), resource.own_instance().is_some()));
    let domains = [(Domain::Host, true)].into_iter().chain(within);
    hw_info.create(domains.map(|(domain, is_bound)| (communicators::domain_name(domain), is_bound)).collect())
}

pub fn wtime() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

pub fn wtick() -> f64 {
    let tick = rustix::time::clock_getres(rustix::time::ClockId::Monotonic);
    tick.tv_sec as f64 + tick.tv_nsec as f64 * 1e-9
}

/// The addresses that `MPI_Alloc_mem` has given out.
static ALLOCATIONS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The memory comes from the C allocator, so it costs what `malloc` does and is private after `fork`.
pub fn alloc_mem(size: isize, info: Info, baseptr: OpaqueOut) -> Result {
    let (size, baseptr) = (size.natural("the size")?, baseptr.required()?);
    let asked = info.hints()?.get("mpi_minimum_memory_alignment").and_then(|text| text.trim().parse::<usize>().ok());
    let least = align_of::<libc::max_align_t>();
    let alignment = asked.filter(|alignment| alignment.is_power_of_two()).unwrap_or(least).max(least);
    let mut base = std::ptr::null_mut();
    // SAFETY: it stores one pointer, to a local.
    let code = unsafe { libc::posix_memalign(&raw mut base, alignment, size.max(1)) };
    ensure!(code == 0, MPI_ERR_NO_MEM, "cannot allocate {size} bytes aligned to {alignment}: out of memory");
    lock(&ALLOCATIONS).insert(base.addr());
    baseptr.set(Buffer(base.cast()))
}

pub fn free_mem(base: Buffer) -> Result {
    let is_known = lock(&ALLOCATIONS).remove(&base.0.addr());
    ensure!(is_known || base == MPI_BOTTOM, MPI_ERR_BASE, "{:p} did not come from MPI_Alloc_mem", base.0);
    // SAFETY: it is null, or came from `posix_memalign` and has not been freed.
    unsafe { libc::free(base.0.cast()) };
    Ok(())
}

pub fn abi_get_version(abi_major: Out<i32>, abi_minor: Out<i32>) -> Result {
    abi_major.set(MPI_ABI_VERSION).and(abi_minor.set(MPI_ABI_SUBVERSION))
}

pub fn abi_get_info(info: Out<Info>) -> Result {
    let sizes = [
        ("mpi_aint_size", size_of::<isize>()),
        ("mpi_count_size", size_of::<i64>()),
        ("mpi_offset_size", size_of::<Offset>()),
    ];
    info.create(sizes.into_iter().collect())
}

/// What the Fortran bindings said about their compiler.
static FORTRAN_INFO: OnceLock<InfoObject> = OnceLock::new();

/// The bytes of `.TRUE.` and `.FALSE.`, by the size of the logical.
static FORTRAN_BOOLEANS: Mutex<BTreeMap<usize, [Vec<u8>; 2]>> = Mutex::new(BTreeMap::new());

/// Refuses a compiler whose default kinds are not those of the predefined datatypes.
pub fn abi_set_fortran_info(info: Info) -> Result {
    let info = info.get()?;
    let kinds = [
        ("logical", MPI_LOGICAL),
        ("integer", MPI_INTEGER),
        ("real", MPI_REAL),
        ("double_precision", MPI_DOUBLE_PRECISION),
    ];
    for (kind, datatype) in kinds {
        let (size, given) = (datatype.layout()?.size(), info.get(&format!("mpi_{kind}_size")));
        let given = given.unwrap_or_else(|| size.to_string());
        ensure!(
            given.trim().parse() == Ok(size),
            MPI_ERR_ABI,
            "Fortran's default {kind} must have {size} bytes, not {given}"
        );
    }
    FORTRAN_INFO.set(info.clone()).map_err(|_| failure!(MPI_ERR_ABI, "the Fortran information is already set"))
}

pub fn abi_get_fortran_info(info: Out<Info>) -> Result {
    FORTRAN_INFO.get().map_or_else(|| info.set(MPI_INFO_NULL), |set| info.create(set.clone()))
}

/// Refuses values that the logical reductions would not keep: they take zero as false, and give 1 for true.
pub fn abi_set_fortran_booleans(logical_size: i32, logical_true: Buffer, logical_false: Buffer) -> Result {
    let size = logical_size.natural("the size of a logical")?;
    let values = [logical_true.bytes(size)?.to_vec(), logical_false.bytes(size)?.to_vec()];
    let lowest = if cfg!(target_endian = "little") { 0 } else { size.saturating_sub(1) };
    let usual = (0..size).all(|byte| values[0][byte] == u8::from(byte == lowest) && values[1][byte] == 0);
    ensure!(usual, MPI_ERR_ABI, "Fortran's .TRUE. must be 1 and its .FALSE. 0");
    let before = lock(&FORTRAN_BOOLEANS).insert(size, values);
    ensure!(before.is_none(), MPI_ERR_ABI, "the values of a logical of {size} bytes are already set");
    Ok(())
}

pub fn abi_get_fortran_booleans(
    logical_size: i32,
    logical_true: Buffer,
    logical_false: Buffer,
    is_set: Out<i32>,
) -> Result {
    let size = logical_size.natural("the size of a logical")?;
    let values = lock(&FORTRAN_BOOLEANS).get(&size).cloned();
    for (value, out) in values.iter().flatten().zip([logical_true, logical_false]) {
        out.bytes_mut(size)?.copy_from_slice(value);
    }
    is_set.set(values.is_some().into())
}
