//! What `partita info` shows of libfabric.

use super::{
    choice::{self, Choice, Chooser},
    devices::{self, Device},
    library::{Library, Needs},
    provider::Provider,
};
use crate::{Result, config::Settings, fabric::Capabilities};
use serde::Serialize;
use std::fmt;

/// The providers that are listed on any host, and on one with an RDMA device.
const ANYWHERE: [&str; 3] = ["tcp;ofi_rxm", "udp;ofi_rxd", "shm"];
const ON_RDMA: [&str; 2] = ["verbs;ofi_rxm", "psm3"];

/// What libfabric offers on this host.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Probe {
    /// The library's version, if it opens.
    pub version: Option<String>,
    pub devices: Vec<Device>,
    /// The providers that Partita can use. None is asked for unless its device is present.
    pub providers: Vec<Provider>,
    /// The one that a job on several hosts would use.
    pub chosen: Option<Provider>,
    /// Whether the transport `auto` takes it before verbs.
    pub is_preferred: bool,
    /// How operations would travel on it.
    pub operations: Option<String>,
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
        self.operations.iter().try_for_each(|operations| writeln!(f, "  operations: {operations}"))
    }
}

/// Looks at libfabric without opening an endpoint.
pub fn probe(settings: &Settings) -> Probe {
    let devices = devices::devices(&settings.ofi.sysfs);
    let mut probe = Probe::default();
    if let Err(error) = probe.look(settings, &devices) {
        probe.diagnoses.push(error.to_string());
    }
    Probe { devices, ..probe }
}

impl Probe {
    fn look(&mut self, settings: &Settings, devices: &[Device]) -> Result<()> {
        let library = Library::get(settings, 1)?;
        let (major, minor) = library.version();
        self.version = Some(format!("{major}.{minor}"));
        let mut names = Vec::new();
        for device in devices {
            names.extend_from_slice(device.provider.as_ref().map_or(&ON_RDMA, std::slice::from_ref));
        }
        names.sort_unstable();
        names.dedup();
        for name in names.into_iter().chain([library.native_tcp()]).chain(ANYWHERE) {
            library.offers(Some(name), Needs::Packets)?.into_iter().for_each(|offer| self.list(offer.provider));
        }

        let chooser = Chooser { library, settings, devices, one_machine: false, turn: 0 };
        let preferred = choice::for_device(settings, devices).and_then(|(device, provider)| {
            let explain = |cause| self.diagnoses.push(format!("{} cannot be used: {cause}", device.name));
            chooser.by_name(Some(provider)).map_err(explain).ok()
        });
        self.is_preferred = preferred.is_some();
        let Choice { offer, plan } = preferred.map_or_else(|| chooser.by_settings(), Ok)?;
        let chosen = offer.provider;
        if choice::wake_address(&chosen, settings.ofi.wake_interface.as_deref(), false)?.is_loopback() {
            let setting = if chosen.address.is_some() { "ofi.interface" } else { "ofi.wake_interface" };
            let cure = format!("bring up another interface, or name it in {setting}");
            self.diagnoses
                .push(format!("{} would listen on loopback, which no other host reaches; {cure}", chosen.name));
        }
        self.operations = Some(plan.map_or("in packets, which the target's CPU applies".into(), |it| it.to_string()));
        self.capabilities = Some(choice::capabilities(plan, choice::zero_copy_from(&chosen, settings)));
        self.list(chosen.clone());
        self.chosen = Some(chosen);
        Ok(())
    }

    fn list(&mut self, provider: Provider) {
        if !self.providers.contains(&provider) {
            self.providers.push(provider);
        }
    }
}
