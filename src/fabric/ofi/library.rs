//! Loads libfabric, and asks it what providers there are.

#![allow(unsafe_code)]

use super::{devices::ip_address, provider::Provider};
use crate::{
    Result,
    config::{Operations, Settings},
    error::{ensure, error},
};
use partita_libfabric_sys as sys;
use std::{
    ffi::{CStr, CString, c_char},
    mem, ptr,
    rc::Rc,
    sync::{Mutex, PoisonError},
};

/// The values that libfabric gets for these variables if the environment does not set them.
const DEFAULTS: &[(&str, usize)] = &[
    // A send must not complete while its bytes are still in the provider, because the engine then stops polling.
    ("FI_NET_STAGING_SBUF_SIZE", 0),
    ("FI_TCP_STAGING_SBUF_SIZE", 0),
    // A payload that arrives before its receive is posted waits in the socket instead of being copied aside.
    ("FI_NET_MAX_SAVED", 0),
    ("FI_TCP_MAX_SAVED", 0),
    // RxM's defaults cost over 100 MB, and 10 ms for each step of a connection.
    ("FI_OFI_RXM_MSG_RX_SIZE", 128),
    ("FI_OFI_RXM_MSG_TX_SIZE", 128),
    ("FI_OFI_RXM_CM_PROGRESS_INTERVAL", 500),
];

/// RxM's completion queue has 256 entries for each peer of `FI_UNIVERSE_SIZE`, and overruns with more peers. The upper
/// limit keeps it below 4 Mi entries.
const UNIVERSE: (usize, usize) = (16, 16383);

/// With an older API than 1.18, efa leaves RDMA off on some devices. The structures are those of 1.17.
const NEWEST_API: u32 = 1 << 16 | 18;

/// What a provider is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// Ordered tagged messages, from and into any memory.
    Packets,
    /// Writes and reads too, and perhaps delivery-complete writes and atomics. Any thread may register memory.
    Rma { delivery: bool, atomics: bool },
}

/// The opened library.
pub struct Library(pub sys::Library);

impl Library {
    /// Loads libfabric for a job of `ranks`. Once a call has succeeded, later calls return the same library.
    pub fn get(settings: &Settings, ranks: usize) -> Result<&'static Self> {
        static LIBRARY: Mutex<Option<&Library>> = Mutex::new(None);
        let mut opened = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = *opened {
            return Ok(library);
        }
        let path = &settings.ofi.library;
        let name = c_string(path, "ofi.library")?;
        // SAFETY: the user vouches for the path, and the symbols' versions are checked.
        let library = unsafe { sys::Library::open(&name) }.map_err(|cause| {
            let cure = "install libfabric 1.17 or later (Debian: libfabric1), or set ofi.library to its path";
            error!(Transport, "cannot open {path}: {cause}; {cure}")
        })?;
        let library = Self(library);
        let (major, minor) = library.version();
        ensure!((major, minor) >= (1, 17), Transport, "{path} is libfabric {major}.{minor}; install 1.17 or later");
        let universe = ("FI_UNIVERSE_SIZE", ranks.clamp(UNIVERSE.0, UNIVERSE.1));
        // With native operations the backend registers all memory itself. A provider's cache would only hook the allocator,
        // and keep a region open to peers after it has been deregistered.
        let cache = (settings.ofi.operations != Operations::Packets).then_some(("FI_MR_CACHE_MAX_COUNT", 0));
        let defaults = DEFAULTS.iter().copied().chain([universe]).chain(cache);
        if let Err(cause) = library.0.set_defaults(defaults.map(|(name, value)| (name, value.to_string()))) {
            log::warn!("cannot configure libfabric: {cause}; set the variables that docs/libfabric.md lists");
        }
        Ok(opened.insert(Box::leak(Box::new(library))))
    }

    pub fn version(&self) -> (u32, u32) {
        // SAFETY: the call has no precondition.
        let version = unsafe { (self.0.fi_version)() };
        (version >> 16, version & 0xffff)
    }

    /// The name of the TCP provider that needs no layer above it.
    pub fn native_tcp(&self) -> &'static str {
        if self.version() < (1, 18) { "net" } else { "tcp" }
    }

    /// The text of an error number of either sign.
    fn error_text(&self, code: isize) -> String {
        // SAFETY: the call gives a static string for any number.
        unsafe { text((self.0.fi_strerror)(code.unsigned_abs() as i32)) }
    }

    /// The text of an error number, and its cure if one is known.
    #[cold]
    pub fn failure(&self, code: isize) -> String {
        let cure = match code.unsigned_abs() as i32 {
            libc::EMFILE => "; each peer needs a descriptor, so raise the limit with `ulimit -n`",
            libc::ENOMEM => "; if the provider registers memory, raise the limit with `ulimit -l`",
            _ => "",
        };
        format!("{}{cure}", self.error_text(code))
    }

    /// Lists the reliable endpoints that one provider offers, or that all do.
    pub fn offers(&'static self, provider: Option<&str>, needs: Needs) -> Result<Vec<Offer>> {
        let mut caps = sys::FI_TAGGED | sys::FI_SEND | sys::FI_RECV;
        let mut memory = sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY | sys::FI_MR_ENDPOINT;
        let (mut threading, mut op_flags) = (sys::FI_THREAD_DOMAIN, 0);
        if let Needs::Rma { delivery, atomics } = needs {
            caps |= sys::FI_RMA | sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
            caps |= if atomics { sys::FI_ATOMIC } else { 0 };
            memory |= sys::FI_MR_LOCAL;
            threading = sys::FI_THREAD_SAFE;
            op_flags = if delivery { sys::FI_DELIVERY_COMPLETE.into() } else { 0 };
        }
        let provider = provider.map(|name| c_string(name, "ofi.provider")).transpose()?;
        let mut first = ptr::null_mut();
        // SAFETY: zero means "any" in each of these structures, and the call only reads them.
        let code = unsafe {
            let order = sys::FI_ORDER_SAS.into();
            let hints = sys::fi_info {
                caps: caps.into(),
                mode: sys::FI_CONTEXT | sys::FI_CONTEXT2,
                tx_attr: &mut sys::fi_tx_attr { msg_order: order, op_flags, ..mem::zeroed() },
                rx_attr: &mut sys::fi_rx_attr { msg_order: order, ..mem::zeroed() },
                ep_attr: &mut sys::fi_ep_attr { type_: sys::FI_EP_RDM, ..mem::zeroed() },
                domain_attr: &mut sys::fi_domain_attr {
                    threading,
                    control_progress: sys::FI_PROGRESS_MANUAL,
                    data_progress: sys::FI_PROGRESS_MANUAL,
                    resource_mgmt: sys::FI_RM_ENABLED,
                    mr_mode: memory as i32,
                    ..mem::zeroed()
                },
                fabric_attr: &mut sys::fi_fabric_attr {
                    prov_name: provider.as_ref().map_or(ptr::null_mut(), |name| name.as_ptr().cast_mut()),
                    ..mem::zeroed()
                },
                ..mem::zeroed()
            };
            let api = (self.0.fi_version)().min(NEWEST_API);
            (self.0.fi_getinfo)(api, ptr::null(), ptr::null(), 0, &hints, &mut first)
        };
        let fine = code == 0 || code.unsigned_abs() == sys::FI_ENODATA;
        ensure!(fine, Transport, "libfabric cannot list its providers: {}", self.error_text(code as isize));
        let (list, mut offers, mut info) = (Rc::new(List { library: self, first }), Vec::new(), first);
        // SAFETY: each entry is null or comes from `fi_getinfo`, and lives as long as the list.
        unsafe {
            while let Some(entry) = info.as_ref() {
                // The flag was asked for to learn that it works. As a default it would slow every send.
                (*entry.tx_attr).op_flags &= !op_flags;
                offers.push(Offer { provider: describe(entry), info, list: list.clone() });
                info = entry.next;
            }
        }
        Ok(offers)
    }
}

/// An entry of libfabric's list: a provider on an interface, with all that is needed to open it.
pub struct Offer {
    pub provider: Provider,
    info: *mut sys::fi_info,
    list: Rc<List>,
}

impl Offer {
    pub fn library(&self) -> &'static Library {
        self.list.library
    }

    /// Whether sends and reads stay behind writes of up to `len` bytes, or of the provider's longest.
    pub fn orders_writes(&self, len: usize) -> bool {
        // SAFETY: the offer keeps its entry alive.
        let (order, limits) = unsafe { ((*(*self.info).tx_attr).msg_order, &*(*self.info).ep_attr) };
        let needed = u64::from(sys::FI_ORDER_SAW | sys::FI_ORDER_RAW);
        order & needed == needed && limits.max_order_raw_size >= len.min(limits.max_msg_size)
    }

    /// The entry, which lives as long as the offer.
    pub fn info(&self) -> *mut sys::fi_info {
        self.info
    }
}

/// A list from `fi_getinfo`, which may be empty.
struct List {
    library: &'static Library,
    first: *mut sys::fi_info,
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the list came from this library, which takes null too.
        unsafe { (self.library.0.fi_freeinfo)(self.first) };
    }
}

/// # Safety
/// `info` came from `fi_getinfo`.
unsafe fn describe(info: &sys::fi_info) -> Provider {
    let is_socket = [sys::FI_SOCKADDR, sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6].contains(&info.addr_format);
    // SAFETY: the attributes are filled in, and an address in these formats is as long as its family says.
    unsafe {
        let address = if is_socket { ip_address(info.src_addr.cast()) } else { None };
        Provider { name: text((*info.fabric_attr).prov_name), interface: text((*info.domain_attr).name), address }
    }
}

fn c_string(value: &str, setting: &str) -> Result<CString> {
    CString::new(value).map_err(|_| error!(Settings, "{setting} contains a NUL character"))
}

/// # Safety
/// `string` is null or ends in NUL.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: by this function's contract.
    unsafe { string.as_ref().map(|string| CStr::from_ptr(string).to_string_lossy().into_owned()) }.unwrap_or_default()
}
