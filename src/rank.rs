//! The name of a process: its job, and its world rank in that job.

use std::fmt;

/// The low bits of a [`Rank`], which hold the world rank. The others hold the job.
const RANK_BITS: u32 = 22;

/// This process's number for a job. Two jobs that are connected each call themselves [`JobId::OWN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId(u32);

impl JobId {
    /// The job that this process was started in.
    pub const OWN: Self = Self(0);
    /// The most ranks that a job can have.
    pub const MAX_RANKS: usize = 1 << RANK_BITS;

    /// The job with this number, if a [`Rank`] has room for it.
    pub fn new(index: usize) -> Option<Self> {
        (index < 1 << (u32::BITS - RANK_BITS)).then_some(Self(index as u32))
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A process. For the own job, the number is the world rank. A rank in a group or communicator is a plain `usize`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Rank(pub u32);

impl Rank {
    /// The process that has `world_rank` in `job`.
    pub const fn of(job: JobId, world_rank: usize) -> Self {
        assert!(world_rank < JobId::MAX_RANKS);
        Self(job.0 << RANK_BITS | world_rank as u32)
    }

    #[inline]
    pub const fn job(self) -> JobId {
        JobId(self.0 >> RANK_BITS)
    }

    /// The world rank that the process has in its own job.
    #[inline]
    pub const fn in_job(self) -> usize {
        self.index() % JobId::MAX_RANKS
    }

    /// An index into a table of the own job. A process of another job lies past the end of every such table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.job() {
            JobId::OWN => write!(f, "rank {}", self.0),
            JobId(job) => write!(f, "rank {} of job {job}", self.in_job()),
        }
    }
}
