//! Collectives that go through the launcher, and so work however broken the network is. Every rank makes each call.

use anyhow::{Context, Result};
use partita::raw::{Rank, runtime::Runtime};
use serde::{Serialize, de::DeserializeOwned};

pub struct Board {
    runtime: &'static Runtime,
    /// The number of calls so far, which keeps their keys apart.
    step: u32,
}

impl Board {
    pub fn new() -> Result<Self> {
        Ok(Self { runtime: Runtime::get().context("the process is in no job")?, step: 0 })
    }

    pub fn barrier(&self) -> Result<()> {
        Ok(self.runtime.launcher_barrier()?)
    }

    /// Gives rank 0 the value of every rank.
    pub fn gather<T: DeserializeOwned>(&mut self, value: &impl Serialize) -> Result<Option<Vec<T>>> {
        self.step += 1;
        let (launcher, key) = (self.runtime.launcher(), format!("check{}", self.step));
        launcher.post(&key, &serde_json::to_vec(value)?)?;
        self.barrier()?;
        let read = |rank| Ok(serde_json::from_slice(&launcher.read(Rank(rank as u32), &key)?)?);
        (launcher.rank() == Rank(0)).then(|| (0..launcher.hosts().len()).map(read).collect()).transpose()
    }

    /// Gives each rank its one of the `values`, which rank 0 passes.
    pub fn scatter<T: Serialize + DeserializeOwned>(&mut self, values: Option<Vec<T>>) -> Result<T> {
        self.step += 1;
        let (launcher, key) = (self.runtime.launcher(), |rank: usize| format!("check{}for{rank}", self.step));
        for (rank, value) in values.iter().flatten().enumerate() {
            launcher.post(&key(rank), &serde_json::to_vec(value)?)?;
        }
        self.barrier()?;
        Ok(serde_json::from_slice(&launcher.read(Rank(0), &key(launcher.rank().index()))?)?)
    }

    /// Leaves the job, whether or not peers have been lost.
    pub fn leave(self) -> Result<()> {
        Ok(self.runtime.leave_despite_losses()?)
    }
}
