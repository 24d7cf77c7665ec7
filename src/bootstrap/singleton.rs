//! A program started with no launcher: a job of one rank.

use std::sync::OnceLock;

use super::{Launcher, Rejoin, abort_status, announce_abort, new_secret, streams};
use crate::{Rank, Result, error::error};

pub(super) struct Singleton {
    secret: u128,
    card: OnceLock<Vec<u8>>,
}

impl Singleton {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { secret: new_secret()?, card: OnceLock::new() })
    }
}

impl Launcher for Singleton {
    fn rank(&self) -> Rank {
        Rank(0)
    }

    fn hosts(&self) -> &[u32] {
        &[0]
    }

    fn secret(&self) -> u128 {
        self.secret
    }

    fn exchange(&self, card: &[u8]) -> Result<()> {
        self.card.get_or_init(|| card.to_vec());
        Ok(())
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        let card = self.card.get().filter(|_| peer == Rank(0));
        card.cloned().ok_or_else(|| error!(Launcher, "{peer} has published no address"))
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
