//! The choice of a provider and an interface, and what `partita info` shows of it.

use super::{
    library::{Library, Offer},
    provider::Provider,
    wire::MAX_MESSAGE,
};
use crate::{
    Result,
    config::{Settings, Transport},
    error::{ensure, error},
    fabric::Capabilities,
};
use serde::Serialize;
use std::{
    env, fmt,
    net::{IpAddr, Ipv4Addr},
};

/// The length from which a payload is faster over sockets than a copy into a packet.
const ZERO_COPY_FROM: usize = 64 << 10;

/// Picks the provider that the settings name, on its best interface.
pub fn choose(library: &'static Library, settings: &Settings, one_machine: bool) -> Result<Offer> {
    let filter = env::var("FI_PROVIDER").unwrap_or_default();
    let named = settings.ofi.provider.as_deref().filter(|name| !name.is_empty());
    let unnamed = named.is_none() && filter.is_empty();
    let cure = "set ofi.provider or FI_PROVIDER to one that `partita info` lists";
    ensure!(!unnamed || settings.transport != Transport::Ofi, Settings, "the transport ofi needs a provider; {cure}");
    let wanted = if unnamed || settings.transport == Transport::Tcp { Some(library.native_tcp()) } else { named };
    let interface = settings.ofi.interface.as_deref().unwrap_or_default();
    best_of(library.offers(wanted)?, wanted.unwrap_or(&filter), interface, one_machine)
}

fn best_of(mut offers: Vec<Offer>, wanted: &str, interface: &str, one_machine: bool) -> Result<Offer> {
    // libfabric also lists the providers that are layered over the one that was asked for.
    let exact = offers.iter().find(|offer| offer.provider.name.eq_ignore_ascii_case(wanted));
    let Some(name) = exact.or(offers.first()).map(|offer| offer.provider.name.clone()) else {
        let cure = match env::var("FI_PROVIDER") {
            Ok(filter) if filter != wanted => format!("FI_PROVIDER={filter} hides all others, so unset it"),
            _ => "`partita info` lists those that work here".into(),
        };
        return Err(error!(Transport, "libfabric has no usable provider `{wanted}` with an interface up; {cure}"));
    };
    offers.retain(|offer| offer.provider.name == name);
    let preferences = offers.iter().map(|offer| offer.provider.preference(interface, one_machine));
    if let Some((_, index)) = preferences.enumerate().filter_map(|(index, it)| Some((it?, index))).min() {
        return Ok(offers.swap_remove(index));
    }
    let mut interfaces: Vec<_> = offers.iter().map(|offer| offer.provider.interface.as_str()).collect();
    interfaces.sort_unstable();
    interfaces.dedup();
    let interfaces = interfaces.join(", ");
    Err(if one_machine && offers[0].provider.uses_sockets() {
        let cure = "a job on one machine listens nowhere else, so run `ip link set lo up`";
        error!(Transport, "the provider {name} offers {interfaces} and no loopback interface; {cure}")
    } else {
        error!(
            Transport,
            "the provider {name} has no interface `{interface}`; set ofi.interface to one of {interfaces}"
        )
    })
}

/// The IP address for wake-ups: the chosen provider's own if it has one, or else the one where TCP would listen.
pub fn wake_address(chosen: &Offer, one_machine: bool) -> Result<IpAddr> {
    match chosen.provider.address {
        Some(address) if !one_machine || address.is_loopback() => Ok(address),
        _ if one_machine => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => {
            let tcp = chosen.library().native_tcp();
            let tcp = best_of(chosen.library().offers(Some(tcp))?, tcp, "", false)?;
            tcp.provider.address.ok_or_else(|| error!(Transport, "no interface has an IP address"))
        }
    }
}

/// The length from which writes and reads are not copied into packets.
pub fn zero_copy_from(provider: &Provider, settings: &Settings) -> usize {
    // A provider that registers memory fails a transfer in a mapped file or beyond the memlock limit, and cannot repeat it.
    let default = if provider.uses_sockets() { ZERO_COPY_FROM } else { usize::MAX };
    settings.ofi.zero_copy_from.map_or(default, |len| len.0)
}

pub fn capabilities(zero_copy_from: usize) -> Capabilities {
    Capabilities::software(MAX_MESSAGE, Some(zero_copy_from.max(1)))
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
    /// What an endpoint through it could do.
    #[serde(skip)]
    pub capabilities: Option<Capabilities>,
    /// What is wrong, and what to do about it.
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
    let mut look = || -> Result<()> {
        let library = Library::get(settings, 1)?;
        let (major, minor) = library.version();
        probe.version = Some(format!("{major}.{minor}"));
        for Offer { provider, .. } in library.offers(None)? {
            if !probe.providers.contains(&provider) {
                probe.providers.push(provider);
            }
        }
        let chosen = choose(library, settings, false)?.provider;
        if chosen.address.is_some_and(|address| address.is_loopback()) {
            let cure = "bring up another interface, or name it in ofi.interface";
            probe
                .diagnoses
                .push(format!("{} would listen on loopback, which no other host reaches; {cure}", chosen.name));
        }
        probe.capabilities = Some(capabilities(zero_copy_from(&chosen, settings)));
        probe.chosen = Some(chosen);
        Ok(())
    };
    if let Err(error) = look() {
        probe.diagnoses.push(error.to_string());
    }
    probe
}
