//! A program started with no launcher: a job of one rank.

use std::sync::OnceLock;

use super::{
    hosts::Hosts,
    launcher::{JobInfo, Launcher, Rejoin, abort_status, announce_abort, new_secret},
    streams,
};
use crate::{Rank, Result, error::error};

pub(super) struct Singleton {
    job: JobInfo,
    address: OnceLock<Vec<u8>>,
}

impl Singleton {
    pub(super) fn new() -> Result<Self> {
        let (hosts, secret) = (Hosts::single(), new_secret()?.into());
        let job = JobInfo { rank: Rank(0), hosts, program_number: None, universe_size: 1, secret };
        Ok(Self { job, address: OnceLock::new() })
    }
}

impl Launcher for Singleton {
    fn job(&self) -> &JobInfo {
        &self.job
    }

    fn exchange(&self, address: &[u8]) -> Result<()> {
        self.address.get_or_init(|| address.to_vec());
        Ok(())
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        let address = self.address.get().filter(|_| peer == Rank(0));
        address.cloned().ok_or_else(|| error!(Launcher, "{peer} has published no address"))
    }

    fn barrier(&self) -> Result<()> {
        Ok(())
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn rejoin(&self) -> Option<&dyn Rejoin> {
        Some(self)
    }

    fn abort(&self, status: i32, reason: &str) -> ! {
        streams::flush_and_end(|| announce_abort(status, reason), || (), abort_status(status))
    }
}

impl Rejoin for Singleton {
    fn set_active(&self) -> Result<()> {
        Ok(())
    }

    fn set_idle(&self) -> Result<()> {
        Ok(())
    }

    fn exit_barrier(&self) -> Result<()> {
        Ok(())
    }
}
