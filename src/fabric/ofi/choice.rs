//! The choice of a provider, an interface and a plan.

use super::{
    devices::{self, Device},
    family::Family,
    library::{Library, Needs, Offer},
    plan::{Order, Plan},
    provider::Provider,
    rma::{self, LONGEST_PIECE},
    wire::MAX_MESSAGE,
};
use crate::{
    Result,
    config::{Operations, Settings, Transport},
    error::{ensure, error},
    fabric::Capabilities,
};
use std::{
    env,
    net::{IpAddr, Ipv4Addr},
};

/// The length from which a payload is faster than a copy into a packet.
const ZERO_COPY_FROM: usize = 64 << 10;

/// What to open.
pub struct Choice {
    pub offer: Offer,
    /// Without one, every operation travels in packets. The open endpoint may still narrow it.
    pub plan: Option<Plan>,
}

/// Who is choosing.
#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    pub library: &'static Library,
    pub settings: &'a Settings,
    pub devices: &'a [Device],
    pub one_machine: bool,
    /// Ranks take equally near devices in turn.
    pub turn: usize,
}

/// The provider that the settings name, and the list in `FI_PROVIDER`.
fn names(settings: &Settings) -> (Option<&str>, String) {
    (settings.ofi.provider.as_deref().filter(|name| !name.is_empty()), env::var("FI_PROVIDER").unwrap_or_default())
}

/// The device and the provider that the transport `auto` tries before any other, if this host has such a device and the
/// user has not named another provider.
pub fn for_device<'a>(settings: &Settings, devices: &'a [Device]) -> Option<(&'a Device, &'static str)> {
    let (named, filter) = names(settings);
    let is_allowed = |provider: &str| match named {
        Some(named) => named == provider,
        None => filter.is_empty() || filter.split(',').any(|entry| entry == provider),
    };
    let mut known = devices.iter().filter_map(|device| Some((device, device.provider?)));
    known.find(|(_, provider)| settings.transport == Transport::Auto && is_allowed(provider))
}

impl Chooser<'_> {
    /// Picks the provider that the settings name, or else TCP.
    pub fn by_settings(self) -> Result<Choice> {
        let (transport, (named, filter)) = (self.settings.transport, names(self.settings));
        let unnamed = named.is_none() && filter.is_empty();
        let cure = "set ofi.provider or FI_PROVIDER to one that `partita info` lists";
        ensure!(!unnamed || transport != Transport::Ofi, Settings, "the transport ofi needs a provider; {cure}");
        self.by_name(if unnamed || transport == Transport::Tcp { Some(self.library.native_tcp()) } else { named })
    }

    /// Picks a provider on its best interface. Without a name, it is the first that `FI_PROVIDER` lets through.
    pub fn by_name(self, wanted: Option<&str>) -> Result<Choice> {
        let filter = names(self.settings).1;
        let offer = self.best_of(self.library.offers(wanted, Needs::Packets)?, wanted.unwrap_or(&filter))?;
        let (name, operations) = (&offer.provider.name, self.settings.ofi.operations);
        if operations == Operations::Packets || operations == Operations::Auto && !Family::of(name).prefers_native() {
            return Ok(Choice { offer, plan: None });
        }
        match self.with_rma(name)? {
            Some(choice) => Ok(choice),
            None if operations == Operations::Auto => {
                log::info!("the provider {name} has no writes that a signal can follow, so all travels in packets");
                Ok(Choice { offer, plan: None })
            }
            None => Err(error!(
                Settings,
                "the provider {name} has no writes that a signal can follow; unset ofi.operations"
            )),
        }
    }

    fn with_rma(self, name: &str) -> Result<Option<Choice>> {
        let family = Family::of(name);
        let (delivery, atomics) = (family.confirms_delivery(), family.has_nic_atomics());
        let mut offers = self.library.offers(Some(name), Needs::Rma { delivery, atomics })?;
        offers.retain(|offer| offer.provider.name == name);
        if offers.is_empty() {
            return Ok(None);
        }
        let offer = self.best_of(offers, name)?;
        let order = match offer.orders_writes(LONGEST_PIECE) && !atomics {
            true => Order::Granted,
            false if delivery => Order::ByDelivery,
            false => return Ok(None),
        };
        Ok(Some(Choice { offer, plan: Some(Plan { order, offload: family.has_nic_rma(), nic_atomics: atomics }) }))
    }

    fn best_of(self, mut offers: Vec<Offer>, wanted: &str) -> Result<Offer> {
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
        let interface = self.settings.ofi.interface.as_deref().unwrap_or_default();
        let preference = |offer: &Offer| offer.provider.preference(interface, self.one_machine);
        if let Some(best) = offers.iter().filter_map(preference).min() {
            offers.retain(|offer| preference(offer) == Some(best));
            let domains: Vec<_> = offers.iter().map(|offer| offer.provider.interface.as_str()).collect();
            let index = match Family::of(&name) {
                // The first domain of psm3 lets the provider choose.
                Family::Sockets | Family::Psm3 => 0,
                _ => devices::nearest(self.devices, &domains, self.turn),
            };
            return Ok(offers.swap_remove(index));
        }
        let interfaces = interface_names(offers.iter().map(|offer| &offer.provider));
        Err(if self.one_machine && offers[0].provider.uses_sockets() {
            let cure = "a job on one machine listens nowhere else, so run `ip link set lo up`";
            error!(Transport, "the provider {name} offers {interfaces} and no loopback interface; {cure}")
        } else {
            error!(
                Transport,
                "the provider {name} has no interface `{interface}`; set ofi.interface to one of {interfaces}"
            )
        })
    }
}

fn interface_names<'a>(providers: impl Iterator<Item = &'a Provider>) -> String {
    let mut names: Vec<_> = providers.map(|provider| provider.interface.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names.join(", ")
}

/// The IP address for wake-ups: the provider's own if it has one, or else that of the best interface.
pub fn wake_address(provider: &Provider, named: Option<&str>, one_machine: bool) -> Result<IpAddr> {
    match provider.address {
        Some(address) if !one_machine || address.is_loopback() => Ok(address),
        _ if one_machine => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => {
            let interfaces = devices::interfaces();
            let preference = |it: &Provider| Some((it.preference(named.unwrap_or_default(), false)?, it.address?));
            let best = interfaces.iter().filter_map(preference).min_by_key(|&(preference, _)| preference);
            best.map(|(_, address)| address).ok_or_else(|| {
                let names = interface_names(interfaces.iter());
                error!(Transport, "wake-ups need an IP interface; set ofi.wake_interface to one of {names}")
            })
        }
    }
}

/// Without a plan, the length from which writes and reads are not copied into packets.
pub fn zero_copy_from(provider: &Provider, settings: &Settings) -> usize {
    let default = if Family::of(&provider.name).sends_any_memory() { ZERO_COPY_FROM } else { usize::MAX };
    settings.ofi.zero_copy_from.map_or(default, |len| len.0)
}

pub fn capabilities(plan: Option<Plan>, zero_copy_from: usize) -> Capabilities {
    match plan {
        None => Capabilities::software(MAX_MESSAGE, Some(zero_copy_from.max(1))),
        Some(Plan { offload: false, .. }) => Capabilities::software(rma::MAX_FRAME, None),
        Some(Plan { nic_atomics, .. }) => Capabilities { nic_atomics, ..Capabilities::offloaded(rma::MAX_FRAME) },
    }
}
