//! A job's addresses and secret in the key-value store of PMI-1 or PMI-2.
//!
//! Each rank puts its address under `address-RANK-PIECE`, in hexadecimal; every piece but the last ends in `+`. Rank 0 adds
//! the job's secret. A barrier publishes them.
//!
//! If the launcher does not say which ranks share a machine, each rank first puts its machine's identity in the same way.
//! Rank 0 numbers them and publishes the list.

use super::{
    hosts::Hosts,
    launcher::{JobInfo, new_secret},
    streams,
};
use crate::{
    Rank, Result,
    config::Settings,
    error::{ensure, error},
};

/// A text that is equal for two ranks exactly if they can share memory.
fn machine_identity() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let processes = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{:?} {} {}", rustix::system::uname().nodename(), boot.trim(), processes.display())
}

pub(super) trait Store {
    /// How many bytes of an address fit in one value.
    fn piece(&self) -> usize;

    fn put(&self, key: &str, value: &str) -> Result<()>;

    fn value(&self, key: &str) -> Result<String>;

    /// Waits until every rank has called it. All that was put before can then be read.
    fn publish(&self) -> Result<()>;

    fn put_bytes(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let pieces = bytes.len().div_ceil(self.piece()).max(1);
        for index in 0..pieces {
            let piece = bytes.chunks(self.piece()).nth(index).unwrap_or_default();
            let end = if index + 1 < pieces { '+' } else { '.' };
            self.put(&format!("{name}-{index}"), &format!("{}{end}", hex::encode(piece)))?;
        }
        Ok(())
    }

    fn get_bytes(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for index in 0.. {
            let value = self.value(&format!("{name}-{index}"))?;
            let piece = hex::decode(value.trim_end_matches(['+', '.']));
            bytes.extend(piece.map_err(|cause| error!(Launcher, "the launcher's copy of {name} is damaged: {cause}"))?);
            if !value.ends_with('+') {
                break;
            }
        }
        Ok(bytes)
    }

    /// The machine of each rank, from the launcher's process mapping if it has one. Every rank calls it.
    fn machines(&self, mapping: Result<String>, rank: Rank, size: usize) -> Result<Vec<u32>> {
        match mapping.and_then(|mapping| Hosts::parse_mapping(&mapping, size)) {
            Ok(machines) => return Ok(machines),
            Err(cause) => log::debug!("the ranks compare their machines: {cause}"),
        }
        self.put_bytes(&format!("machine-{}", rank.0), machine_identity().as_bytes())?;
        self.publish()?;
        if rank == Rank(0) {
            let identities = (0..size).map(|rank| self.get_bytes(&format!("machine-{rank}")));
            let machines = Hosts::new(&identities.collect::<Result<Vec<_>>>()?, &Settings::default())?.of_rank;
            self.put_bytes("machines", &machines.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>())?;
        }
        self.publish()?;
        let list = self.get_bytes("machines")?;
        ensure!(list.len() == 4 * size, Launcher, "the list of the job's machines is damaged");
        Ok(list.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    /// See [`super::Launcher::exchange`].
    fn exchange_addresses(&self, job: &JobInfo, address: &[u8]) -> Result<()> {
        self.put_bytes(&format!("address-{}", job.rank.0), address)?;
        if job.rank == Rank(0) {
            self.put("secret", &new_secret()?.to_string())?;
        }
        self.publish()?;
        let secret = self.value("secret")?.parse().map_err(|_| error!(Launcher, "the job's secret is damaged"))?;
        job.secret.get_or_init(|| secret);
        Ok(())
    }

    fn address_of(&self, peer: Rank) -> Result<Vec<u8>> {
        // A connection follows, and the program may have closed a standard descriptor since it joined.
        streams::reserve_standard_descriptors();
        self.get_bytes(&format!("address-{}", peer.0))
    }
}
