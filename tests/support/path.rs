//! The ways that a job's data can travel.

/// A transport, with the settings that choose one of its variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// `shm`
    Shm,
    /// `shm-ring`: shared memory where cross-memory attach is forbidden.
    ShmRing,
    /// `tcp`
    Tcp,
    /// `rxm`: libfabric's `tcp;ofi_rxm`.
    Rxm,
    /// `mixed`: two pretend hosts, with shared memory inside each and the network between them.
    Mixed,
    /// `verbs`: on the stand-in for libibverbs, or in the guest on Soft-RoCE.
    Verbs,
    /// `verbs-rxm`: libfabric's `verbs;ofi_rxm`, in the guest.
    VerbsRxm,
    /// `verbs-mixed`: two pretend hosts, with verbs between them.
    VerbsMixed,
    /// `ofi`: one of the [`providers`](super::providers). Every job that runs on both `shm` and `tcp` runs on it too.
    Ofi,
}

use Path::*;

impl Path {
    pub const ALL: [Self; 9] = [Shm, ShmRing, Tcp, Rxm, Mixed, Verbs, VerbsRxm, VerbsMixed, Ofi];
    /// One for each backend, and shared memory's second way to copy.
    pub const MAIN: [Self; 4] = [Shm, ShmRing, Tcp, Verbs];

    pub fn name(self) -> &'static str {
        ["shm", "shm-ring", "tcp", "rxm", "mixed", "verbs", "verbs-rxm", "verbs-mixed", "ofi"][self as usize]
    }

    pub fn variables(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Shm => &[("PARTITA_TRANSPORT", "shm")],
            ShmRing => &[("PARTITA_TRANSPORT", "shm"), ("PARTITA_SHM_CROSS_MEMORY", "false")],
            Tcp => &[("PARTITA_TRANSPORT", "tcp")],
            Rxm => &[("PARTITA_TRANSPORT", "ofi"), ("FI_PROVIDER", "tcp;ofi_rxm")],
            Mixed | VerbsMixed => &[("PARTITA_TRANSPORT", "auto"), ("PARTITA_PRETEND_HOSTS", "2")],
            Verbs => &[("PARTITA_TRANSPORT", "verbs")],
            VerbsRxm => &[("PARTITA_TRANSPORT", "ofi"), ("FI_PROVIDER", "verbs;ofi_rxm")],
            Ofi => &[],
        }
    }

    /// The paths of a job that names these.
    pub fn implied_by(paths: &[Self]) -> Vec<Self> {
        let is_general = paths.contains(&Shm) && paths.contains(&Tcp) && !paths.contains(&Ofi);
        paths.iter().copied().chain(is_general.then_some(Ofi)).collect()
    }

    /// Whether `PARTITA_TEST_TRANSPORTS` lists this path.
    pub fn enabled(self) -> bool {
        let list = std::env::var("PARTITA_TEST_TRANSPORTS").unwrap_or_else(|_| "shm,tcp".into());
        let find = |name| {
            Self::ALL
                .into_iter()
                .find(|path| path.name() == name)
                .unwrap_or_else(|| panic!("PARTITA_TEST_TRANSPORTS: no `{name}` among {:?}", Self::ALL.map(Self::name)))
        };
        list.split(',').map(find).filter(|&path| path == self).count() > 0
    }

    /// The path of this rank's job.
    pub fn current() -> Self {
        let name = std::env::var("PARTITA_TEST_PATH").expect("only a rank has a path");
        Self::ALL.into_iter().find(|path| path.name() == name).unwrap()
    }

    /// Whether this is the run in the Soft-RoCE guest, where everything takes about 20 times as long.
    pub fn in_guest() -> bool {
        rustix::system::uname().nodename() == c"softroce"
    }

    /// Whether a job on this path runs on the stand-in for libibverbs.
    pub fn is_on_standin(self) -> bool {
        matches!(self, Verbs | VerbsMixed) && super::ibverbs::is_used()
    }
}
