//! The description of a provider on an interface.

use super::family::Family;
use serde::Serialize;
use std::net::IpAddr;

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
    /// Whether its traffic goes through the kernel's sockets, on any interface.
    pub fn uses_sockets(&self) -> bool {
        Family::of(&self.name) == Family::Sockets
    }

    pub(super) fn uses_tcp(&self) -> bool {
        self.uses_sockets() && !self.name.starts_with("udp")
    }

    /// Lower is better, and `None` means that it must not be used. Ties are broken by libfabric's order, which puts faster
    /// links first.
    pub(crate) fn preference(&self, interface: &str, one_machine: bool) -> Option<[bool; 4]> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interface_is_a_real_link_unless_the_job_is_on_one_machine() {
        let offers = [
            ("lo", "::1"),
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("ib0", "fe80::1"),
            ("ib0", "2001:db8::1"),
            ("ib0", "192.0.2.1"),
            ("eth0", "198.51.100.1"),
        ];
        let choose = |interface, one_machine| {
            let preference = |&(name, address): &(&str, &str)| {
                Provider { name: "tcp".into(), interface: name.into(), address: address.parse().ok() }
                    .preference(interface, one_machine)
            };
            offers
                .iter()
                .filter(|offer| preference(offer).is_some())
                .min_by_key(|offer| preference(offer))
                .map(|offer| offer.1)
        };
        assert_eq!(choose("", false), Some("192.0.2.1"));
        assert_eq!(choose("eth0", false), Some("198.51.100.1"));
        assert_eq!(choose("2001:db8::1", false), Some("2001:db8::1"));
        assert_eq!(choose("eth1", false), None);
        assert_eq!(choose("eth0", true), Some("127.0.0.1"));
    }
}
