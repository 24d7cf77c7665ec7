//! The host's NICs and IP interfaces, as the kernel lists them. Nothing here opens a device or asks libfabric.

#![allow(unsafe_code)]

use super::provider::Provider;
use crate::topology::own_cpus;
use serde::Serialize;
use std::{
    ffi::CStr,
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    ptr,
};

/// A NIC that a provider can use.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    pub name: String,
    /// The provider for a fabric that only libfabric serves well. Other RDMA devices have none.
    pub provider: Option<&'static str>,
    #[serde(skip)]
    folder: PathBuf,
}

impl Device {
    fn attribute(&self, path: &str) -> String {
        fs::read_to_string(self.folder.join(path)).unwrap_or_default()
    }

    /// Whether it is attached to the NUMA node of any of these CPUs.
    fn is_near(&self, cpus: &[usize]) -> bool {
        self.attribute("device/local_cpulist").trim().split(',').any(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let number = |text: &str| text.parse::<usize>().ok();
            number(first)
                .zip(number(last))
                .is_some_and(|(first, last)| cpus.iter().any(|cpu| (first..=last).contains(cpu)))
        })
    }
}

/// The Slingshot and RDMA devices under `sysfs`, by name.
pub fn devices(sysfs: &str) -> Vec<Device> {
    let mut devices = Vec::new();
    for class in ["cxi", "infiniband"] {
        for entry in fs::read_dir(Path::new(sysfs).join("class").join(class)).into_iter().flatten().flatten() {
            let (name, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            let driver = fs::read_link(folder.join("device/driver")).unwrap_or_default();
            let provider = match class {
                "cxi" => Some("cxi"),
                _ if driver.ends_with("efa") => Some("efa"),
                _ if driver.ends_with("hfi1") => Some("opx"),
                _ => None,
            };
            devices.push(Device { name, provider, folder });
        }
    }
    devices.sort_by(|a, b| a.name.cmp(&b.name));
    devices
}

/// The index of the domain whose device is nearest to this rank. Ranks take equally near ones in turn. A device of
/// another link layer than the first is on another network, and is never chosen.
pub fn nearest(devices: &[Device], domains: &[&str], turn: usize) -> usize {
    nearest_to(&own_cpus(), devices, domains, turn)
}

fn nearest_to(cpus: &[usize], devices: &[Device], domains: &[&str], turn: usize) -> usize {
    let mut known: Vec<(usize, &Device)> = Vec::new();
    let link_layer = |device: &Device| device.attribute("ports/1/link_layer");
    for (index, domain) in domains.iter().enumerate() {
        // efa appends the endpoint's type to the device's name.
        let name = domain.strip_suffix("-rdm").unwrap_or(domain);
        if let Some(device) = devices.iter().find(|device| device.name == name)
            && known.iter().all(|(_, other)| other.name != name)
            && known.first().is_none_or(|(_, first)| link_layer(first) == link_layer(device))
        {
            known.push((index, device));
        }
    }
    if known.iter().any(|(_, device)| device.is_near(cpus)) {
        known.retain(|(_, device)| device.is_near(cpus));
    }
    turn.checked_rem(known.len()).map_or(0, |place| known[place].0)
}

/// Each address of each interface that is up, described as the UDP provider would.
pub fn interfaces() -> Vec<Provider> {
    let (mut first, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list is valid until it is freed, and each entry has a name.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return found;
        }
        let mut next = first;
        while let Some(entry) = next.as_ref() {
            let address = ip_address(entry.ifa_addr).filter(|_| entry.ifa_flags & libc::IFF_RUNNING as u32 != 0);
            let interface = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
            found.extend(address.is_some().then(|| Provider { name: "udp".into(), interface, address }));
            next = entry.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    found
}

/// # Safety
/// `address` is null, or as long as its family says.
pub unsafe fn ip_address(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: by this function's contract.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                Some(Ipv4Addr::from((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_be()).into())
            }
            libc::AF_INET6 => Some(Ipv6Addr::from((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr).into()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_turns_on_the_nearest_devices_of_one_network() {
        let sysfs = tempfile::tempdir().unwrap();
        let nics = [("a", "0-3,8", "InfiniBand"), ("b", "4-7", "InfiniBand"), ("c", "4-7", "InfiniBand")];
        for (name, cpus, link_layer) in nics.into_iter().chain([("d", "4-7", "Ethernet")]) {
            let folder = sysfs.path().join("class/infiniband").join(name);
            for (file, text) in [("device/local_cpulist", cpus), ("ports/1/link_layer", link_layer)] {
                fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
                fs::write(folder.join(file), format!("{text}\n")).unwrap();
            }
        }
        let devices = devices(sysfs.path().to_str().unwrap());
        let domains = ["unknown", "a-rdm", "b", "b", "c", "d"];
        let turns = |cpus: &[usize]| [0, 1, 2].map(|turn| domains[nearest_to(cpus, &devices, &domains, turn)]);
        assert_eq!(turns(&[8]), ["a-rdm"; 3]);
        assert_eq!(turns(&[5]), ["b", "c", "b"]);
        assert_eq!(turns(&[9]), ["a-rdm", "b", "c"]);
        assert_eq!(nearest_to(&[5], &[], &domains, 1), 0);
    }
}
