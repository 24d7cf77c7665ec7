//! What stands in for a launcher when processes of several jobs open backends among themselves.

use std::{
    hash::{BuildHasher, Hash},
    sync::OnceLock,
};

use super::{
    hosts::Hosts,
    launcher::{JobInfo, Launcher},
};
use crate::{Rank, Result, config::Settings, error::error};

/// A number that is equal for two processes if they reach each other over loopback.
pub fn machine() -> u64 {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    rustc_hash::FxBuildHasher.hash_one(format!("{:?} {boot} {}", rustix::system::uname().nodename(), network.display()))
}

/// The members of a link. They exchange their addresses themselves.
pub struct Roster {
    job: JobInfo,
    addresses: OnceLock<Vec<Vec<u8>>>,
}

impl Roster {
    /// Members whose `hosts` are equal share memory.
    pub fn new(rank: Rank, hosts: &[impl Eq + Hash], one_machine: bool, secret: u128) -> Result<Self> {
        let (universe_size, hosts) = (hosts.len(), Hosts { one_machine, ..Hosts::new(hosts, &Settings::default())? });
        let job = JobInfo { rank, hosts, program_number: None, universe_size, secret: secret.into() };
        Ok(Self { job, addresses: OnceLock::new() })
    }

    pub fn set_addresses(&self, addresses: Vec<Vec<u8>>) {
        self.addresses.get_or_init(|| addresses);
    }
}

impl Launcher for Roster {
    fn job(&self) -> &JobInfo {
        &self.job
    }

    fn exchange(&self, _address: &[u8]) -> Result<()> {
        self.barrier()
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        let address = self.addresses.get().and_then(|addresses| addresses.get(peer.index()));
        address.cloned().ok_or_else(|| error!(Internal, "{peer} has published no address"))
    }

    fn barrier(&self) -> Result<()> {
        Err(error!(Internal, "the members of a link have no launcher in common"))
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, _status: i32, reason: &str) -> ! {
        unreachable!("only a job is aborted: {reason}")
    }
}
