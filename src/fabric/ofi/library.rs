//! Loads libfabric, and asks it what providers there are.

#![allow(unsafe_code)]

use super::provider::Provider;
use crate::{
    Result,
    config::Settings,
    error::{ensure, error},
};
use partita_libfabric_sys as sys;
use std::{
    ffi::{CStr, CString, c_char},
    mem,
    net::{Ipv4Addr, Ipv6Addr},
    ptr,
    rc::Rc,
    sync::{Mutex, PoisonError},
};

/// The values that libfabric gets for these variables if the environment does not set them.
const DEFAULTS: &[(&str, usize)] = &[
    // No registration is cached, so none can go stale.
    ("FI_MR_CACHE_MAX_COUNT", 0),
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
        // RxM sizes its completion queue by the universe, and the default is more than some devices allow.
        let numbers = DEFAULTS.iter().copied().chain([("FI_UNIVERSE_SIZE", ranks.clamp(16, 64))]);
        // A memory monitor would hook the allocator or start a thread.
        let monitor = ("FI_MR_CACHE_MONITOR", "disabled".into());
        if let Err(cause) =
            library.0.set_defaults(numbers.map(|(name, value)| (name, value.to_string())).chain([monitor]))
        {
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
    pub fn error_text(&self, code: isize) -> String {
        // SAFETY: the call gives a static string for any number.
        unsafe { text((self.0.fi_strerror)(code.unsigned_abs() as i32)) }
    }

    /// Lists the reliable endpoints with ordered tagged messages that one provider offers, or that all do.
    pub fn offers(&'static self, provider: Option<&str>) -> Result<Vec<Offer>> {
        let provider = provider.map(|name| c_string(name, "ofi.provider")).transpose()?;
        let mut first = ptr::null_mut();
        // SAFETY: zero means "any" in each of these structures, and the call only reads them.
        let code = unsafe {
            let order = sys::FI_ORDER_SAS.into();
            let memory = sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY | sys::FI_MR_ENDPOINT;
            let hints = sys::fi_info {
                caps: (sys::FI_TAGGED | sys::FI_SEND | sys::FI_RECV).into(),
                mode: sys::FI_CONTEXT | sys::FI_CONTEXT2,
                tx_attr: &mut sys::fi_tx_attr { msg_order: order, ..mem::zeroed() },
                rx_attr: &mut sys::fi_rx_attr { msg_order: order, ..mem::zeroed() },
                ep_attr: &mut sys::fi_ep_attr { type_: sys::FI_EP_RDM, ..mem::zeroed() },
                domain_attr: &mut sys::fi_domain_attr {
                    threading: sys::FI_THREAD_DOMAIN,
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
            (self.0.fi_getinfo)(sys::API_VERSION, ptr::null(), ptr::null(), 0, &hints, &mut first)
        };
        let fine = code == 0 || code.unsigned_abs() == sys::FI_ENODATA;
        ensure!(fine, Transport, "libfabric cannot list its providers: {}", self.error_text(code as isize));
        let (list, mut offers, mut info) = (Rc::new(List { library: self, first }), Vec::new(), first);
        // SAFETY: each entry is null or comes from `fi_getinfo`, and lives as long as the list.
        unsafe {
            while let Some(entry) = info.as_ref() {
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
        let address = match info.src_addr.cast::<libc::sockaddr>().as_ref().filter(|_| is_socket) {
            Some(address) if i32::from(address.sa_family) == libc::AF_INET => {
                Some(Ipv4Addr::from((*info.src_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_be()).into())
            }
            Some(address) if i32::from(address.sa_family) == libc::AF_INET6 => {
                Some(Ipv6Addr::from((*info.src_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr).into())
            }
            _ => None,
        };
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
