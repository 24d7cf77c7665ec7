//! Stall reports: a rank that has waited too long asks its peers how far they have got.
//!
//! In a small communicator it asks everyone. In a large one it asks the ranks that it waits for, then the ranks that
//! those wait for, and so finds a cause in a few steps. If a peer is in another call, the error names both calls.

use super::{
    members::Members,
    signature::{CallId, Signature, mismatch},
    wire::{Header, Packet},
};
use crate::{
    Rank, Result,
    engine::{Stall, Worker},
    rank::JobId,
};
use std::sync::Arc;

/// The most peers that are asked about one call.
const MOST_PEERS: usize = 64;
/// The most calls that are asked about.
const MOST_CALLS: usize = 4;
/// The most ranks that one line of a report names.
const MOST_NAMED: usize = 8;

/// A call that this rank has entered and not left.
pub(super) struct Pending {
    pub call: CallId,
    pub signature: Signature,
    pub members: Arc<Members>,
    pub awaited: Vec<Rank>,
}

/// How far a rank has got with a call.
pub(super) enum Progress {
    NotEntered,
    /// It has entered a call with this signature, and waits for these ranks.
    Entered(Signature, Vec<Rank>),
    /// It left the call so long ago that it has forgotten the signature.
    Forgotten,
}

/// The codes of [`Progress`] in a packet.
const NOT_ENTERED: u32 = 0;
const ENTERED: u32 = 1;
const FORGOTTEN: u32 = 2;

impl Progress {
    pub fn send(self, worker: &mut Worker, to: Rank, call: CallId) {
        let (code, signature, mut awaited) = match self {
            Self::NotEntered => (NOT_ENTERED, Signature::default(), Vec::new()),
            Self::Entered(signature, awaited) => (ENTERED, signature, awaited),
            Self::Forgotten => (FORGOTTEN, Signature::default(), Vec::new()),
        };
        awaited.truncate(MOST_NAMED);
        worker.send(to, &Header::new(Packet::Status, call, signature, code), bytemuck::cast_slice(&awaited));
    }
}

struct Inquiry {
    call: CallId,
    asked: Vec<Rank>,
    replies: usize,
    absent: Vec<Rank>,
}

impl Inquiry {
    fn ask(&mut self, worker: &mut Worker, peers: impl Iterator<Item = Rank>) {
        for peer in peers {
            let is_new = peer != worker.rank() && !self.asked.contains(&peer);
            if is_new && self.asked.len() < MOST_PEERS && worker.check(peer).is_ok() {
                self.asked.push(peer);
                worker.send(peer, &Header::new(Packet::Query, self.call, Signature::default(), 0), &[]);
            }
        }
    }
}

/// "rank 1", or "ranks 1, 2, 5".
fn list(mut ranks: Vec<Rank>) -> String {
    ranks.sort_unstable();
    ranks.dedup();
    let numbers: Vec<_> = ranks.iter().take(MOST_NAMED).map(|rank| rank.to_string().replace("rank ", "")).collect();
    match ranks.len() {
        1 => ranks[0].to_string(),
        ..=MOST_NAMED => format!("ranks {}", numbers.join(", ")),
        count => format!("ranks {} and {} more", numbers.join(", "), count - MOST_NAMED),
    }
}

/// The inquiries of the latest stall that still wait for replies.
#[derive(Default)]
pub(super) struct Inquiries(Vec<Inquiry>);

impl Inquiries {
    /// Describes the pending calls, and asks about the oldest one of a few communicators.
    pub fn start(worker: &mut Worker, mut pending: Vec<Pending>, stall: &mut Stall) -> Self {
        let mut inquiries: Vec<Inquiry> = Vec::new();
        pending.sort_unstable_by_key(|pending| pending.call);
        for Pending { call, signature, members, awaited } in pending {
            let whom = if awaited.is_empty() { "an earlier one".into() } else { list(awaited.clone()) };
            stall.waits(format!("{signature}, call {} on {members}, waits for {whom}", call.sequence + 1));
            let is_oldest = inquiries.iter().all(|inquiry| inquiry.call.context != call.context);
            if is_oldest && inquiries.len() < MOST_CALLS && worker.health().is_reporter() {
                let mut inquiry = Inquiry { call, asked: Vec::new(), replies: 0, absent: Vec::new() };
                inquiry.ask(worker, awaited.into_iter());
                if members.everyone().nth(MOST_PEERS).is_none() {
                    inquiry.ask(worker, members.everyone());
                }
                inquiries.push(inquiry);
            }
        }
        Self(inquiries)
    }

    /// Takes a peer's reply about a call, which may no longer be `pending`. An error fails the call.
    pub fn receive(
        &mut self,
        worker: &mut Worker,
        pending: Option<Pending>,
        from: Rank,
        header: &Header,
        body: &[u8],
    ) -> Result<()> {
        let Some(index) = self.0.iter().position(|inquiry| inquiry.call == header.call) else { return Ok(()) };
        let mut inquiry = self.0.swap_remove(index);
        let Some(Pending { call, signature, members, .. }) = pending else { return Ok(()) };
        if header.index == ENTERED && header.signature.differs_from(signature, members.remote.is_some()) {
            let error = mismatch(call, (worker.rank(), signature), (from, header.signature));
            worker.health().report(&error.to_string());
            header.abort(worker, from, &error);
            return Err(error);
        }
        inquiry.replies += 1;
        inquiry.absent.extend((header.index == NOT_ENTERED).then_some(from));
        let awaited = body.chunks_exact(size_of::<Rank>()).map(bytemuck::pod_read_unaligned::<Rank>);
        // Each process has its own numbers for other jobs.
        let is_understood = |peer: Rank| peer.job() == JobId::OWN && from.job() == JobId::OWN;
        inquiry.ask(worker, awaited.filter(|&peer| is_understood(peer) && members.contains(peer)));
        if inquiry.replies < inquiry.asked.len() {
            self.0.push(inquiry);
        } else if !inquiry.absent.is_empty() {
            let (verb, number) = (if inquiry.absent.len() == 1 { "has" } else { "have" }, call.sequence + 1);
            let absent = list(inquiry.absent);
            worker.health().report(&format!("{absent} {verb} not entered {signature}, call {number} on {members}"));
        }
        Ok(())
    }
}
