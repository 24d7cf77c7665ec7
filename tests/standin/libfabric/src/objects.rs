//! The calls that open, bind and close objects, and those on address vectors, queues and regions.

use crate::{
    must_fail,
    nic::{Nic, Region, RegionState, Span},
    number,
    profile::{Monitor, Profile, Target},
    report, transfers, wire,
};
use partita_libfabric_sys::*;
use std::{
    env,
    ffi::{CStr, c_int, c_void},
    mem::zeroed,
    os::fd::AsRawFd,
    ptr::{self, null_mut},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

/// efa's `FI_OPT_EFA_EMULATED_READ` and `FI_OPT_EFA_EMULATED_WRITE`.
const EMULATED: [c_int; 2] = [-(0xefa << 16) + 1, -(0xefa << 16) + 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Domain = 1,
    Addresses,
    Queue,
    Endpoint,
    Region,
}

/// What the objects of one domain share.
pub struct Domain {
    nic: Mutex<Nic>,
    pub capabilities: u32,
    device: String,
    is_thread_safe: bool,
    callers: AtomicUsize,
    /// The open objects other than regions, and those that are bound to the endpoint.
    open: Mutex<Vec<Class>>,
    bound: Mutex<Vec<Class>>,
}

/// An object as C sees it, followed by its domain.
#[repr(C)]
struct Object<T> {
    public: T,
    domain: Arc<Domain>,
}

/// The domain of an object that [`create`] has made with the same `T`.
pub unsafe fn domain_of<'a, T>(object: *mut T) -> &'a Arc<Domain> {
    &(*object.cast::<Object<T>>()).domain
}

impl Domain {
    /// Runs a call of the program.
    pub fn enter<R>(&self, call: impl FnOnce(&mut Nic) -> R) -> R {
        let others = self.callers.fetch_add(1, SeqCst);
        require!(others == 0 || self.is_thread_safe, "two threads are in a domain that is not FI_THREAD_SAFE");
        let result = call(&mut self.nic.lock().unwrap());
        self.callers.fetch_sub(1, SeqCst);
        result
    }

    fn has(&self, class: Class) -> bool {
        self.open.lock().unwrap().contains(&class)
    }
}

/// A table of functions. Tables are never freed.
pub fn table<T>(functions: T) -> *mut T {
    Box::into_raw(Box::new(functions))
}

unsafe fn create<T>(domain: &Arc<Domain>, class: Class, make: impl FnOnce(fid) -> T) -> *mut T {
    static OPERATIONS: fi_ops = fi_ops {
        size: size_of::<fi_ops>(),
        close: Some(close),
        bind: Some(bind),
        control: Some(control),
        ops_open: None,
        tostr: None,
        ops_set: None,
    };
    if class != Class::Region {
        require!(!domain.has(class), "the stand-in has one {class:?} for each domain");
        domain.open.lock().unwrap().push(class);
    }
    let public = make(fid { fclass: class as usize, context: null_mut(), ops: (&raw const OPERATIONS).cast_mut() });
    Box::into_raw(Box::new(Object { public, domain: domain.clone() })).cast()
}

unsafe fn identify<'a>(object: *mut fid) -> (Class, &'a Arc<Domain>) {
    match (*object).fclass {
        1 => (Class::Domain, domain_of(object.cast::<fid_domain>())),
        2 => (Class::Addresses, domain_of(object.cast::<fid_av>())),
        3 => (Class::Queue, domain_of(object.cast::<fid_cq>())),
        4 => (Class::Endpoint, domain_of(object.cast::<fid_ep>())),
        5 => (Class::Region, domain_of(object.cast::<fid_mr>())),
        _ => crate::violation(format_args!("an object is used after it was closed")),
    }
}

pub unsafe extern "C" fn open_fabric(_: *mut fi_fabric_attr, fabric: *mut *mut fid_fabric, _: *mut c_void) -> c_int {
    extern "C" fn close(_: *mut fid) -> c_int {
        0
    }
    let fid = fid { ops: table(fi_ops { close: Some(close), ..zeroed() }), ..zeroed() };
    *fabric =
        table(fid_fabric { fid, ops: table(fi_ops_fabric { domain: Some(open_domain), ..zeroed() }), ..zeroed() });
    0
}

unsafe extern "C" fn open_domain(
    _: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    _: *mut c_void,
) -> c_int {
    let (profile, attributes) = (Profile::chosen(), &*(*info).domain_attr);
    let mr_mode = attributes.mr_mode as u32;
    let needs_monitor = match profile.monitor {
        Monitor::Optional => false,
        Monitor::NeededWithoutLocalRegistration => mr_mode & FI_MR_LOCAL == 0,
        Monitor::Needed => true,
    };
    if needs_monitor && env::var("FI_MR_CACHE_MONITOR").is_ok_and(|monitor| monitor == "disabled") {
        return -libc::ENOSYS;
    }
    if must_fail("domain") {
        return -libc::EPERM;
    }
    let is_old = (*(*info).fabric_attr).api_version < (1 << 16 | 18);
    let target = if profile.target == Target::NicAfterHandshake && is_old { Target::Cpu } else { profile.target };
    let domain = Arc::new(Domain {
        nic: Mutex::new(Nic::new(profile, target, mr_mode)),
        capabilities: (*info).caps as u32,
        device: CStr::from_ptr(attributes.name).to_string_lossy().into_owned(),
        is_thread_safe: attributes.threading == FI_THREAD_SAFE,
        callers: AtomicUsize::new(0),
        open: Mutex::default(),
        bound: Mutex::default(),
    });
    let ops = table(fi_ops_domain {
        av_open: Some(open_addresses),
        cq_open: Some(open_queue),
        endpoint: Some(open_endpoint),
        query_atomic: Some(query_atomic),
        ..zeroed()
    });
    let mr = table(fi_ops_mr { reg: Some(register), ..zeroed() });
    *out = create(&domain, Class::Domain, |fid| fid_domain { fid, ops, mr });
    0
}

unsafe extern "C" fn query_atomic(
    domain: *mut fid_domain,
    datatype: fi_datatype,
    _: fi_op,
    attributes: *mut fi_atomic_attr,
    _: u64,
) -> c_int {
    *attributes = fi_atomic_attr { count: 1, size: 8 };
    if domain_of(domain).capabilities & FI_ATOMIC != 0 && datatype == FI_UINT64 { 0 } else { -libc::EOPNOTSUPP }
}

unsafe extern "C" fn open_addresses(
    domain: *mut fid_domain,
    _: *mut fi_av_attr,
    out: *mut *mut fid_av,
    _: *mut c_void,
) -> c_int {
    let ops = table(fi_ops_av { insert: Some(insert), ..zeroed() });
    *out = create(domain_of(domain), Class::Addresses, |fid| fid_av { fid, ops });
    0
}

unsafe extern "C" fn insert(
    addresses: *mut fid_av,
    name: *const c_void,
    count: usize,
    index: *mut fi_addr_t,
    _: u64,
    _: *mut c_void,
) -> c_int {
    require!(count == 1, "the stand-in inserts one address at a time");
    domain_of(addresses).enter(|nic| {
        let name = name.cast::<u64>().read_unaligned();
        require!(!nic.addresses.contains(&name), "an address is inserted twice");
        *index = nic.addresses.len() as fi_addr_t;
        nic.addresses.push(name);
    });
    1
}

unsafe extern "C" fn open_queue(
    domain: *mut fid_domain,
    attributes: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    _: *mut c_void,
) -> c_int {
    if (*attributes).format != FI_CQ_FORMAT_MSG || (*attributes).wait_obj != FI_WAIT_NONE {
        return -libc::ENOSYS;
    }
    let ops = table(fi_ops_cq { read: Some(read_queue), readerr: Some(read_error), ..zeroed() });
    *out = create(domain_of(domain), Class::Queue, |fid| fid_cq { fid, ops });
    0
}

unsafe extern "C" fn read_queue(queue: *mut fid_cq, entries: *mut c_void, room: usize) -> isize {
    domain_of(queue).enter(|nic| {
        nic.progress(true);
        let mut count = 0;
        while count < room
            && let Some(completion) = nic.completions.pop_front_if(|completion| completion.error == 0)
        {
            nic.contexts.remove(&completion.context);
            let entry =
                fi_cq_msg_entry { op_context: completion.context as *mut c_void, flags: 0, len: completion.len };
            entries.cast::<fi_cq_msg_entry>().add(count).write(entry);
            count += 1;
        }
        match count {
            0 if nic.completions.is_empty() => -(FI_EAGAIN as isize),
            0 => -(FI_EAVAIL as isize),
            _ => count as isize,
        }
    })
}

unsafe extern "C" fn read_error(queue: *mut fid_cq, entry: *mut fi_cq_err_entry, _: u64) -> isize {
    require!((*entry).err_data_size == 0 || !(*entry).err_data.is_null(), "an error entry is not initialized");
    domain_of(queue).enter(|nic| {
        let place = nic.completions.iter().position(|completion| completion.error != 0);
        let Some(failure) = place.and_then(|place| nic.completions.remove(place)) else { return -(FI_EAGAIN as isize) };
        nic.contexts.remove(&failure.context);
        entry.write(fi_cq_err_entry { op_context: failure.context as *mut c_void, err: failure.error, ..zeroed() });
        1
    })
}

unsafe extern "C" fn open_endpoint(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    _: *mut c_void,
) -> c_int {
    let by_default = (*(*info).tx_attr).op_flags;
    require!(by_default & u64::from(FI_DELIVERY_COMPLETE) == 0, "the stand-in's sends are never delivery-complete");
    if must_fail("endpoint") {
        return -libc::EBUSY;
    }
    let ops = table(fi_ops_ep { cancel: Some(transfers::cancel), getopt: Some(get_option), ..zeroed() });
    let cm = table(fi_ops_cm { getname: Some(get_name), ..zeroed() });
    let (tagged, rma, atomic) = transfers::tables();
    *out = create(domain_of(domain), Class::Endpoint, |fid| fid_ep { fid, ops, cm, tagged, rma, atomic, ..zeroed() });
    0
}

unsafe extern "C" fn get_option(
    endpoint: fid_t,
    _: c_int,
    option: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    identify(endpoint).1.enter(|nic| {
        if nic.profile.name != c"efa" || !EMULATED.contains(&option) || *len != size_of::<bool>() {
            return -libc::ENOPROTOOPT;
        }
        value.cast::<bool>().write(nic.target == Target::Cpu);
        0
    })
}

unsafe extern "C" fn get_name(endpoint: fid_t, name: *mut c_void, len: *mut usize) -> c_int {
    identify(endpoint).1.enter(|nic| {
        require!(nic.socket.is_some(), "an endpoint has no name before it is enabled");
        if len.replace(nic.profile.address_len) < *len {
            return -(FI_ETOOSMALL as c_int);
        }
        name.write_bytes(0xad, *len);
        name.cast::<u64>().write_unaligned(nic.name);
        0
    })
}

unsafe extern "C" fn register(
    domain: *mut fid,
    base: *const c_void,
    len: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    _: *mut c_void,
) -> c_int {
    require!(len > 0 && offset == 0 && flags == 0, "a region is empty, or has an offset or flags");
    let (domain, memory) = (identify(domain).1, Span { start: base as usize, len });
    domain.enter(|nic| {
        let lead = memory.start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let is_mapped = libc::msync(base.byte_sub(lead).cast_mut(), lead + len, libc::MS_ASYNC) == 0;
        require!(is_mapped || nic.mr_mode & FI_MR_ALLOCATED == 0, "FI_MR_ALLOCATED needs memory that is mapped");
        let locked: usize = nic.regions.values().map(|region| region.memory.len).sum();
        if number("STANDIN_MEMLOCK").is_some_and(|limit| (locked + len) as u64 > limit) {
            return -libc::ENOMEM;
        }
        let largest = u64::MAX >> (64 - 8 * nic.profile.key_size);
        let key = match nic.mr_mode & FI_MR_PROV_KEY {
            0 => requested_key,
            _ => (nic.counts.registrations + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) & largest,
        };
        require!(key <= largest, "a requested key is longer than mr_key_size");
        if nic.regions.values().any(|region| region.key == key) {
            return -(FI_ENOKEY as c_int);
        }
        nic.counts.registrations += 1;
        // Under FI_MR_ENDPOINT the key is known only once the region is enabled.
        let (state, shown) = match nic.mr_mode & FI_MR_ENDPOINT {
            0 => (RegionState::Enabled, key),
            _ => (RegionState::Unbound, u64::MAX),
        };
        let descriptor = nic.counts.registrations as usize;
        nic.regions.insert(descriptor, Region { memory, access: access as u32, key, state });
        let mem_desc = ptr::without_provenance_mut(descriptor);
        *out = create(domain, Class::Region, |fid| fid_mr { fid, mem_desc, key: shown });
        0
    })
}

unsafe fn descriptor(region: *mut fid) -> usize {
    (*region.cast::<fid_mr>()).mem_desc as usize
}

unsafe extern "C" fn bind(object: *mut fid, other: *mut fid, flags: u64) -> c_int {
    let ((class, domain), (other, _)) = (identify(object), identify(other));
    domain.enter(|nic| match (class, other) {
        (Class::Endpoint, Class::Addresses | Class::Queue) => {
            require!(nic.socket.is_none(), "an enabled endpoint cannot be bound");
            require!(
                other != Class::Queue || flags == (FI_SEND | FI_RECV).into(),
                "the stand-in has one queue for all"
            );
            domain.bound.lock().unwrap().push(other);
        }
        (Class::Region, Class::Endpoint) => {
            require!(nic.socket.is_some() && flags == 0, "a region is bound with flags, or to a disabled endpoint");
            let region = nic.regions.get_mut(&descriptor(object)).unwrap();
            require!(region.state == RegionState::Unbound, "a region is bound twice, or without FI_MR_ENDPOINT");
            region.state = RegionState::Bound;
        }
        _ => crate::violation(format_args!("{class:?} cannot be bound to {other:?}")),
    });
    0
}

unsafe extern "C" fn control(object: *mut fid, command: c_int, _: *mut c_void) -> c_int {
    let (class, domain) = identify(object);
    if command != FI_ENABLE as c_int {
        return -libc::ENOSYS;
    }
    domain.enter(|nic| match class {
        Class::Region => {
            let region = nic.regions.get_mut(&descriptor(object)).unwrap();
            require!(region.state == RegionState::Bound, "a region is enabled before it is bound");
            (region.state, (*object.cast::<fid_mr>()).key) = (RegionState::Enabled, region.key);
            0
        }
        Class::Endpoint if must_fail("enable") => -libc::ENOSPC,
        Class::Endpoint => {
            require!(domain.bound.lock().unwrap().len() == 2, "an endpoint is enabled before it is bound");
            nic.socket = Some(wire::listen(nic.name));
            if nic.target != Target::Cpu {
                let domain = domain.clone();
                thread::spawn(move || run_hardware(&domain));
            }
            0
        }
        _ => -libc::ENOSYS,
    })
}

/// Plays the NIC's own processor, until the endpoint is closed.
fn run_hardware(domain: &Domain) {
    loop {
        let mut nic = domain.nic.lock().unwrap();
        nic.progress(false);
        let Some(fd) = nic.socket.as_ref().map(AsRawFd::as_raw_fd) else { return };
        let milliseconds = if nic.is_busy() { 1 } else { 10 };
        drop(nic);
        // SAFETY: polling is harmless even if the descriptor has been closed meanwhile.
        unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, milliseconds) };
    }
}

unsafe extern "C" fn close(object: *mut fid) -> c_int {
    let (class, domain) = identify(object);
    domain.enter(|nic| match class {
        Class::Region => {
            // Where regions close before their endpoint, nothing else can stop a transfer.
            let is_free = !nic.is_in_use(descriptor(object)) || nic.mr_mode & FI_MR_ENDPOINT != 0;
            require!(is_free, "a region is closed while a transfer uses it");
            nic.regions.remove(&descriptor(object));
        }
        Class::Endpoint => {
            let is_free = nic.mr_mode & FI_MR_ENDPOINT == 0 || nic.regions.is_empty();
            require!(is_free, "an endpoint is closed before the regions that are bound to it");
            report(format_args!("{} {:?}", domain.device, nic.counts));
            nic.stop();
        }
        Class::Addresses | Class::Queue => {
            require!(!domain.has(Class::Endpoint), "{class:?} closes before its endpoint")
        }
        Class::Domain => {
            let is_free = nic.regions.is_empty() && domain.open.lock().unwrap().len() == 1;
            require!(is_free, "a domain is closed before its objects");
        }
    });
    domain.open.lock().unwrap().retain(|&open| open != class);
    // The object is kept, so that a later use is caught.
    (*object).fclass = 0;
    0
}
