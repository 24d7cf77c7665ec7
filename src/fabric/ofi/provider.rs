//! Opening libfabric, and choosing a provider and an interface.

use super::environment::with_defaults;
use crate::{
    Result,
    config::{Settings, Transport},
    error::{ensure, error},
};
use partita_libfabric_sys as sys;
use serde::Serialize;
use std::{
    env,
    ffi::{CStr, CString, c_char},
    fmt, iter, mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ptr,
    sync::{Mutex, PoisonError},
};

/// The opened library.
pub struct Library(sys::Library);

impl std::ops::Deref for Library {
    type Target = sys::Library;

    fn deref(&self) -> &sys::Library {
        &self.0
    }
}

impl Library {
    /// Opens libfabric. A process has one: the first settings that lead to it stand.
    pub fn get(settings: &Settings) -> Result<&'static Self> {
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
        Ok(opened.insert(Box::leak(Box::new(library))))
    }

    fn version(&self) -> (u32, u32) {
        // SAFETY: the call has no precondition.
        let version = unsafe { (self.fi_version)() };
        (version >> 16, version & 0xffff)
    }

    /// The name of the TCP provider that needs no layer above it.
    fn native_tcp(&self) -> &'static str {
        if self.version() < (1, 18) { "net" } else { "tcp" }
    }

    /// The text of an error number of either sign.
    pub fn describe(&self, code: isize) -> String {
        // SAFETY: the call gives a static string for any number.
        unsafe { text((self.fi_strerror)(code.unsigned_abs() as i32)) }
    }

    /// What `provider`, or with `None` every provider, offers: reliable endpoints with ordered tagged messages.
    fn offers(&'static self, provider: Option<&str>) -> Result<Offers> {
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
            (self.fi_getinfo)(sys::API_VERSION, ptr::null(), ptr::null(), 0, &hints, &mut first)
        };
        let fine = code == 0 || code.unsigned_abs() == sys::FI_ENODATA;
        ensure!(fine, Transport, "libfabric cannot list its providers: {}", self.describe(code as isize));
        Ok(Offers { library: self, first })
    }
}

/// A list from `fi_getinfo`, which may be empty.
struct Offers {
    library: &'static Library,
    first: *mut sys::fi_info,
}

impl Offers {
    fn iter(&self) -> impl Iterator<Item = (*mut sys::fi_info, Provider)> {
        let some = |info: *mut sys::fi_info| (!info.is_null()).then_some(info);
        // SAFETY: the entries live as long as the list.
        iter::successors(some(self.first), move |&info| some(unsafe { (*info).next }))
            // SAFETY: as above.
            .map(|info| (info, unsafe { Provider::of(&*info) }))
    }
}

impl Drop for Offers {
    fn drop(&mut self) {
        // SAFETY: the list came from this library, which takes null too.
        unsafe { (self.library.fi_freeinfo)(self.first) };
    }
}

/// One provider on one interface or device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Provider {
    /// Such as `tcp` or `verbs;ofi_rxm`.
    pub name: String,
    /// The network interface or device.
    pub interface: String,
    /// Where it listens, if its addresses are IP addresses.
    pub address: Option<IpAddr>,
}

impl Provider {
    /// # Safety
    /// `info` came from `fi_getinfo`.
    unsafe fn of(info: &sys::fi_info) -> Self {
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
            Self { name: text((*info.fabric_attr).prov_name), interface: text((*info.domain_attr).name), address }
        }
    }

    /// Whether its traffic goes through the kernel's sockets, on any interface.
    pub(super) fn uses_sockets(&self) -> bool {
        ["tcp", "net", "sockets", "udp"].contains(&self.name.split(';').next().unwrap_or_default())
    }

    pub(super) fn uses_tcp(&self) -> bool {
        self.uses_sockets() && !self.name.starts_with("udp")
    }

    /// How well it serves, lowest first, or `None` if it must not be used. Among equals libfabric's order stands, which
    /// puts faster links first.
    pub(super) fn rank(&self, interface: &str, one_machine: bool) -> Option<[bool; 4]> {
        let loopback = self.address.is_some_and(|address| address.is_loopback());
        let named = self.interface == interface || self.address.is_some_and(|address| interface.parse() == Ok(address));
        let allowed = if one_machine && self.uses_sockets() { loopback } else { interface.is_empty() || named };
        let link_local = match self.address {
            Some(IpAddr::V4(address)) => address.is_link_local(),
            Some(IpAddr::V6(address)) => address.is_unicast_link_local(),
            None => false,
        };
        let containers =
            ["docker", "podman", "virbr", "br-", "cni"].iter().any(|name| self.interface.starts_with(name));
        allowed.then_some([link_local, loopback, containers, self.address.is_some_and(|address| address.is_ipv6())])
    }
}

/// The provider and interface for a job.
pub struct Choice {
    offers: Offers,
    /// An entry of `offers`.
    pub info: *mut sys::fi_info,
    pub provider: Provider,
}

impl Choice {
    pub fn new(settings: &Settings, one_machine: bool) -> Result<Self> {
        let library = Library::get(settings)?;
        let filter = env::var("FI_PROVIDER").unwrap_or_default();
        let named = settings.ofi.provider.as_deref().filter(|name| !name.is_empty());
        let unnamed = named.is_none() && filter.is_empty();
        let cure = "set ofi.provider or FI_PROVIDER to one that `partita info` lists";
        ensure!(
            !unnamed || settings.transport != Transport::Ofi,
            Settings,
            "the transport ofi needs a provider; {cure}"
        );
        let wanted = if unnamed || settings.transport == Transport::Tcp { Some(library.native_tcp()) } else { named };
        let interface = settings.ofi.interface.as_deref().unwrap_or_default();
        Self::among(library.offers(wanted)?, wanted.unwrap_or(&filter), interface, one_machine)
    }

    fn among(offers: Offers, wanted: &str, interface: &str, one_machine: bool) -> Result<Self> {
        let mut found: Vec<_> = offers.iter().collect();
        // A name also brings the providers that are layered over it.
        let exact = found.iter().find(|(_, provider)| provider.name.eq_ignore_ascii_case(wanted));
        let Some(name) = exact.or(found.first()).map(|(_, provider)| provider.name.clone()) else {
            let cure = match env::var("FI_PROVIDER") {
                Ok(filter) if filter != wanted => format!("FI_PROVIDER={filter} hides all others, so unset it"),
                _ => "`partita info` lists those that work here".into(),
            };
            return Err(error!(Transport, "libfabric has no usable provider `{wanted}` with an interface up; {cure}"));
        };
        found.retain(|(_, provider)| provider.name == name);
        let ranked = found.iter().filter_map(|entry| Some((entry.1.rank(interface, one_machine)?, entry)));
        if let Some((_, (info, provider))) = ranked.min_by_key(|(rank, _)| *rank) {
            return Ok(Self { info: *info, provider: provider.clone(), offers });
        }
        let mut interfaces: Vec<_> = found.iter().map(|(_, provider)| provider.interface.as_str()).collect();
        interfaces.sort_unstable();
        interfaces.dedup();
        let interfaces = interfaces.join(", ");
        Err(if one_machine && found[0].1.uses_sockets() {
            let cure = "a job on one machine listens nowhere else, so run `ip link set lo up`";
            error!(Transport, "the provider {name} offers {interfaces} and no loopback interface; {cure}")
        } else {
            error!(
                Transport,
                "the provider {name} has no interface `{interface}`; set ofi.interface to one of {interfaces}"
            )
        })
    }

    pub fn library(&self) -> &'static Library {
        self.offers.library
    }

    /// The address for rings: the provider's own if it has one, or else where TCP would listen.
    pub fn ring_address(&self, one_machine: bool) -> Result<IpAddr> {
        match self.provider.address {
            Some(address) if !one_machine || address.is_loopback() => Ok(address),
            _ if one_machine => Ok(Ipv4Addr::LOCALHOST.into()),
            _ => {
                let tcp = self.library().native_tcp();
                let tcp = Self::among(self.library().offers(Some(tcp))?, tcp, "", false)?;
                tcp.provider.address.ok_or_else(|| error!(Transport, "no interface has an IP address"))
            }
        }
    }
}

/// What libfabric offers on this host.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Probe {
    /// The library's version, if it opens.
    pub version: Option<String>,
    /// The providers that Partita can use.
    pub providers: Vec<Provider>,
    /// The one that a job on several hosts would use.
    pub chosen: Option<Provider>,
    /// What is wrong, each with its cure.
    pub diagnoses: Vec<String>,
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "libfabric {}", self.version.as_deref().unwrap_or("is missing"))?;
        for provider in &self.providers {
            let address = provider.address.map(|address| format!(" at {address}")).unwrap_or_default();
            let mark = if self.chosen.as_ref() == Some(provider) { " (chosen between hosts)" } else { "" };
            writeln!(f, "  {} on {}{address}{mark}", provider.name, provider.interface)?;
        }
        Ok(())
    }
}

/// Looks at libfabric without opening an endpoint.
pub fn probe(settings: &Settings) -> Probe {
    let mut probe = Probe::default();
    let look = || -> Result<()> {
        let library = Library::get(settings)?;
        let (major, minor) = library.version();
        probe.version = Some(format!("{major}.{minor}"));
        for (_, provider) in library.offers(None)?.iter() {
            if !probe.providers.contains(&provider) {
                probe.providers.push(provider);
            }
        }
        let chosen = Choice::new(settings, false)?.provider;
        if chosen.address.is_some_and(|address| address.is_loopback()) {
            let cure = "bring up another interface, or name it in ofi.interface";
            probe
                .diagnoses
                .push(format!("{} would listen on loopback, which no other host reaches; {cure}", chosen.name));
        }
        probe.chosen = Some(chosen);
        Ok(())
    };
    if let Err(error) = with_defaults(1, look) {
        probe.diagnoses.push(error.to_string());
    }
    probe
}

fn c_string(value: &str, setting: &str) -> Result<CString> {
    CString::new(value).map_err(|_| error!(Settings, "{setting} contains a NUL character"))
}

/// # Safety
/// `string` is null or ends in NUL.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { string.as_ref().map(|string| CStr::from_ptr(string).to_string_lossy().into_owned()) }.unwrap_or_default()
}
