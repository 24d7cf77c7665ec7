//! Which rank a failed job is blamed on.
//!
//! A rank that loses a peer often fails faster than the peer finishes dying. So ranks say whom they lost, and the
//! blame follows those reports from the first failure to a rank that failed on its own.

use std::{fmt, os::unix::process::ExitStatusExt, process::ExitStatus};

use partita::raw::bootstrap::abort_status;

use super::signals;

/// Where a rank is in its use of the library.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    /// It has not joined, or has closed its last session. It may exit.
    #[default]
    Idle,
    /// It is between Init and Finalize, or has a session open.
    Active,
    Finalized,
}

/// What a rank has told the launcher.
#[derive(Clone, Default)]
pub struct Conduct {
    pub phase: Phase,
    /// It has opened a session after Finalize, so it may be waiting for ranks that have finalized.
    pub has_rejoined: bool,
    /// The first peer that it lost.
    pub lost: Option<usize>,
}

/// How a rank failed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Signalled(i32),
    Exited(u8),
    Aborted {
        code: i32,
        reason: String,
    },
    NoFinalize,
    /// It exited with status 0 without joining, while other ranks wait for it in the barrier.
    Absent,
    Protocol(String),
    /// A job that it spawned has failed with this status.
    Spawned(u8),
}

impl Cause {
    /// The failure, if it is one, of a rank that ended with `status`.
    pub fn of(status: ExitStatus, conduct: &Conduct) -> Option<Self> {
        match status.code() {
            None => status.signal().map(Self::Signalled),
            Some(0) => (conduct.phase == Phase::Active).then_some(Self::NoFinalize),
            Some(code) => Some(Self::Exited(code as u8)),
        }
    }

    /// The status that the job ends with.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Signalled(signal) => 128 + signal as u8,
            Self::Exited(status) | Self::Spawned(status) => status,
            Self::Aborted { code, .. } => abort_status(code),
            Self::NoFinalize | Self::Absent | Self::Protocol(_) => 1,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signalled(signal) => write!(f, "was killed by {}", signals::describe(*signal)),
            Self::Exited(101) => write!(f, "exited with status 101, as a Rust program does when it panics"),
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Aborted { code, reason } if reason.is_empty() => write!(f, "aborted the job with code {code}"),
            Self::Aborted { code, reason } => write!(f, "aborted the job with code {code}: {reason}"),
            Self::NoFinalize => write!(f, "exited without calling Finalize"),
            Self::Absent => write!(f, "exited without calling Init, while other ranks wait for it"),
            Self::Spawned(status) => write!(f, "spawned a job that failed with status {status}"),
            Self::Protocol(what) => write!(f, "broke the launcher's protocol: {what}"),
        }
    }
}

/// The failures of a job, in the order that they were seen.
#[derive(Default)]
pub struct Failures(Vec<(usize, Cause)>);

/// The rank that is blamed.
pub struct Verdict<'a> {
    pub rank: usize,
    pub cause: &'a Cause,
    /// False while the rank has lost a peer whose end has not been seen.
    pub certain: bool,
}

impl Failures {
    /// Records a failure, unless the rank has one.
    pub fn add(&mut self, rank: usize, cause: Cause) {
        if self.of(rank).is_none() {
            self.0.push((rank, cause));
        }
    }

    fn of(&self, rank: usize) -> Option<&Cause> {
        self.0.iter().find_map(|(failed, cause)| (*failed == rank).then_some(cause))
    }

    pub fn verdict(&self, conduct: &[Conduct]) -> Option<Verdict<'_>> {
        let (rank, cause) = self.0.first()?;
        let mut verdict = Verdict { rank: *rank, cause, certain: true };
        let mut seen = vec![*rank];
        // The reports can form a cycle: two ranks on either side of a cut cable have lost each other.
        while let Some(peer) = conduct[verdict.rank].lost.filter(|peer| !seen.contains(peer)) {
            let Some(cause) = self.of(peer) else { return Some(Verdict { certain: false, ..verdict }) };
            verdict = Verdict { rank: peer, cause, certain: true };
            seen.push(peer);
        }
        Some(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blame_passes_from_bystanders_to_the_rank_that_they_lost() {
        let conduct = [Some(1), Some(2), None].map(|lost| Conduct { lost, ..Conduct::default() });
        let mut failures = Failures::default();
        for (rank, certain) in [(0, false), (1, false), (2, true)] {
            failures.add(rank, Cause::Exited(10 + rank as u8));
            let verdict = failures.verdict(&conduct).unwrap();
            assert_eq!((verdict.rank, verdict.cause.status(), verdict.certain), (rank, 10 + rank as u8, certain));
        }
    }
}
