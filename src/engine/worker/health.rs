//! The record of lost peers, and the way to tell the user of trouble.

use crate::{Error, ErrorKind, Rank, engine::Platform, rank::JobId};
use std::sync::Arc;

/// The most ranks of a job that print what they wait for.
const REPORTERS: usize = 16;

/// Why the protocols have to hear of a lost peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LossNotice {
    /// The peer has just been lost, and the other peers are told too.
    News,
    /// Something was posted to a lost peer, or this rank is leaving the job or keeps its losses private.
    Reminder,
}

/// What a rank knows of the job's health.
pub struct Health {
    platform: Arc<dyn Platform>,
    is_reporter: bool,
    first_loss: Option<Error>,
    first_loss_in_job: Option<Error>,
    /// Set once this rank has left the job. Every operation then ends with it.
    pub(super) closed: Option<Error>,
    /// Whether the other peers are told of a loss.
    pub(super) spreads_losses: bool,
    /// The losses that the protocols have yet to hear of.
    pub(in crate::engine) notices: Vec<(Rank, LossNotice)>,
    /// The peer of the latest message or completion, until the watch takes it.
    pub(in crate::engine) last_heard: Option<Rank>,
    checks: u32,
}

impl Health {
    pub(super) fn new(platform: Arc<dyn Platform>, rank: Rank, size: usize) -> Self {
        let is_reporter = rank.index().is_multiple_of(size.div_ceil(REPORTERS));
        Self {
            platform,
            is_reporter,
            first_loss: None,
            first_loss_in_job: None,
            closed: None,
            spreads_losses: true,
            notices: Vec::new(),
            last_heard: None,
            checks: 0,
        }
    }

    /// The error of the first peer that was lost, if any was.
    #[inline]
    pub fn first_loss(&self) -> Option<&Error> {
        self.first_loss.as_ref()
    }

    /// As [`Health::first_loss`], among the ranks of the own job.
    pub fn first_loss_in_job(&self) -> Option<&Error> {
        self.first_loss_in_job.as_ref()
    }

    /// Adds the job's first loss to the error of a later one, since ranks that learn of a loss often end too.
    pub(super) fn with_first_loss(&self, error: Error) -> Error {
        const AFTER: &str = ", after an earlier loss: ";
        let is_plain_loss = |error: &Error| error.kind() == ErrorKind::PeerLost && !error.to_string().contains(AFTER);
        match &self.first_loss_in_job {
            Some(first) if is_plain_loss(first) && is_plain_loss(&error) => {
                Error::new(error.kind(), format_args!("{error}{AFTER}{first}"))
            }
            _ => error,
        }
    }

    /// A number that rises about once a second, when the peers are checked. Protocols use it in place of a clock.
    #[inline]
    pub fn checks(&self) -> u32 {
        self.checks
    }

    /// Shows the user one line, tagged with this rank.
    pub fn report(&self, line: &str) {
        self.platform.report(line);
    }

    /// Whether this is one of the few ranks that print what they wait for.
    pub fn is_reporter(&self) -> bool {
        self.is_reporter
    }

    pub(in crate::engine) fn count_check(&mut self) {
        self.checks = self.checks.wrapping_add(1);
    }

    pub(super) fn record_loss(&mut self, peer: Rank, error: Error) {
        if peer.job() == JobId::OWN {
            self.first_loss_in_job.get_or_insert_with(|| error.clone());
            if error.kind() == ErrorKind::PeerLost {
                self.platform.blame(peer);
            }
        }
        let is_news = self.closed.is_none() && self.spreads_losses;
        self.notices.push((peer, if is_news { LossNotice::News } else { LossNotice::Reminder }));
        self.first_loss.get_or_insert(error);
    }

    pub(super) fn remind_of_loss(&mut self, peer: Rank) {
        if !self.notices.iter().any(|(lost, _)| *lost == peer) {
            self.notices.push((peer, LossNotice::Reminder));
        }
    }
}
