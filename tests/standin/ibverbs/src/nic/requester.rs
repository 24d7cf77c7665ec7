//! A send queue: when its requests leave, when reads and atomics take effect, and their completions.
//!
//! The NIC takes every liberty that InfiniBand's ordering rules leave:
//!
//! - A request may leave late, and its source is read only then.
//! - A plain write completes before all of it has landed, and writes land in any order (see `responder`).
//! - A read or an atomic takes effect late. Any later request overtakes it, unless that is fenced or is a read.
//!
//! Requests leave in order and complete in order.

use super::{Nic, pair::Pair};
use crate::{
    Call,
    completions::{Entry, WorkQueue},
    protocol::{Id, Target, Work},
};
use partita_ibverbs_sys::*;
use std::{
    rc::Rc,
    time::{Duration, Instant},
};

pub struct Posted {
    work: Rc<Work>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It leaves at this time, if those before it have.
    Queued(Instant),
    /// It is a read or an atomic that this responder carries out at this time.
    Accepted(Id, Instant),
    Done(ibv_wc_status),
}

/// Why a request was not carried out.
pub enum Refusal {
    /// Nobody acknowledges it.
    Silence,
    /// The responder has no receive.
    NotReady,
    Error(ibv_wc_status),
}

/// The pause after a responder had no receive.
const RNR_PAUSE: Duration = Duration::from_micros(640);

pub fn is_fetch(opcode: ibv_wr_opcode) -> bool {
    matches!(opcode, IBV_WR_RDMA_READ | IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD)
}

impl Nic {
    /// Mostly now, and one time in 16 up to 200 µs later.
    fn sometime(&mut self) -> Instant {
        Instant::now() + Duration::from_micros(if self.random.u8(..16) == 0 { self.random.u64(..200) } else { 0 })
    }

    pub(super) fn post_send(&mut self, id: Id, chain: Vec<Work>) {
        let Pair { context, device, attributes, blueprint, .. } = self.pairs[&id];
        let ends = [Some(device), self.device_at(device, &attributes.path)];
        let delay = ends.into_iter().flatten().map(|end| self.setup.devices[end].delay_us).max().unwrap_or(0);
        let stage = Stage::Queued(self.sometime() + Duration::from_micros(delay));
        let counts = &mut self.report(context).counts;
        if blueprint.kind == IBV_QPT_UD {
            counts.datagrams += chain.len() as u64;
        } else if !chain.is_empty() {
            counts.doorbells += 1;
            for work in &chain {
                counts.work_requests += 1;
                counts.bytes += work.len();
                counts.solicited += u64::from(work.flags & IBV_SEND_SOLICITED != 0);
                *match work.opcode {
                    IBV_WR_RDMA_WRITE => &mut counts.write,
                    IBV_WR_RDMA_WRITE_WITH_IMM => &mut counts.write_imm,
                    IBV_WR_RDMA_READ => &mut counts.read,
                    IBV_WR_ATOMIC_CMP_AND_SWP => &mut counts.cmp_swap,
                    IBV_WR_ATOMIC_FETCH_AND_ADD => &mut counts.fetch_add,
                    _ => &mut counts.send,
                } += 1;
            }
        }
        self.pair(id).requests.extend(chain.into_iter().map(|work| Posted { work: Rc::new(work), stage }));
        self.active.insert(id);
    }

    /// Does all that is due, and returns when more will be.
    pub(super) fn advance(&mut self) -> Option<Instant> {
        let mut active: Vec<_> = self.active.iter().copied().collect();
        self.random.shuffle(&mut active);
        for id in active {
            while self.send_next(id) {}
            let now = Instant::now();
            self.carry_out(id, |due| due <= now);
            self.pair(id).land(|write| write.due <= now);
            self.complete_requests(id);
        }
        self.active.retain(|id| !(self.pairs[id].requests.is_empty() && self.pairs[id].in_flight.is_empty()));
        let times = self.active.iter().map(|id| &self.pairs[id]).flat_map(|pair| {
            let requests = pair.requests.iter().take(pair.sent + 1).filter_map(|request| match request.stage {
                _ if pair.attributes.state != IBV_QPS_RTS => Some(Instant::now()),
                Stage::Queued(due) | Stage::Accepted(_, due) => Some(due),
                Stage::Done(_) => None,
            });
            requests.chain(pair.in_flight.iter().map(|write| write.due))
        });
        times.min()
    }

    /// Sends the next request if it is due, and returns whether it has arrived.
    fn send_next(&mut self, id: Id) -> bool {
        let pair = &self.pairs[&id];
        let Some(Posted { work, stage: Stage::Queued(due) }) = pair.requests.get(pair.sent) else { return false };
        let (work, due, Pair { context, attributes, sent, .. }) = (work.clone(), *due, pair);
        let (context, attributes, sent) = (*context, *attributes, *sent);
        if attributes.state != IBV_QPS_RTS || due > Instant::now() {
            return false;
        }
        let accepted = || pair.requests.iter().take(sent).filter(|it| matches!(it.stage, Stage::Accepted(..))).count();
        if work.flags & IBV_SEND_FENCE != 0
            || work.opcode == IBV_WR_RDMA_READ
            || is_fetch(work.opcode) && accepted() >= attributes.reads_out.into()
        {
            self.carry_out(id, |_| true);
        }
        // An earlier request may have failed just now.
        let Pair { requests, attributes: now, .. } = &self.pairs[&id];
        if now.state != IBV_QPS_RTS || requests.front().is_some_and(|it| matches!(it.stage, Stage::Done(1..))) {
            return false;
        }
        let outcome = match work.target {
            Target::Datagram { .. } => self.deliver_datagram(id, &work).map(|()| Stage::Done(IBV_WC_SUCCESS)),
            _ if self.fail_on_demand(context, Call::WorkRequest).is_err() => Err(Refusal::Error(IBV_WC_GENERAL_ERR)),
            _ => self.deliver(id, &work).map(|responder| match is_fetch(work.opcode) {
                true => Stage::Accepted(responder, self.sometime()),
                false => Stage::Done(IBV_WC_SUCCESS),
            }),
        };
        let pair = self.pair(id);
        let stage = match outcome {
            Ok(stage) => stage,
            Err(Refusal::Silence) if pair.timeouts > attributes.retries => Stage::Done(IBV_WC_RETRY_EXC_ERR),
            Err(Refusal::Silence) => {
                // A timeout of 0 means that the NIC waits for ever.
                let exponent = if attributes.timeout == 0 { 31 } else { attributes.timeout };
                pair.timeouts += 1;
                self.report(context).counts.retransmissions += 1;
                Stage::Queued(Instant::now() + Duration::from_nanos(4096 << exponent))
            }
            Err(Refusal::NotReady) if pair.not_ready >= attributes.rnr_retries => Stage::Done(IBV_WC_RNR_RETRY_EXC_ERR),
            Err(Refusal::NotReady) => {
                pair.not_ready += u8::from(attributes.rnr_retries < 7);
                Stage::Queued(Instant::now() + RNR_PAUSE)
            }
            Err(Refusal::Error(status)) => Stage::Done(status),
        };
        let pair = self.pair(id);
        pair.requests[sent].stage = stage;
        if !matches!(stage, Stage::Queued(_)) {
            (pair.sent, pair.timeouts, pair.not_ready) = (sent + 1, 0, 0);
        }
        if let Stage::Done(1..) = stage {
            self.carry_out(id, |_| true);
            self.halt(id);
        }
        matches!(stage, Stage::Accepted(..) | Stage::Done(IBV_WC_SUCCESS))
    }

    /// After a failed request, a connection is broken. A datagram pair only stops sending.
    fn halt(&mut self, id: Id) {
        match self.pair(id) {
            pair if pair.blueprint.kind == IBV_QPT_UD => pair.attributes.state = IBV_QPS_SQE,
            _ => self.break_pair(id),
        }
    }

    /// Carries out the accepted reads and atomics whose time `is_due`, in any order.
    fn carry_out(&mut self, id: Id, is_due: impl Fn(Instant) -> bool) {
        let pair = &self.pairs[&id];
        let due = pair.requests.iter().take(pair.sent).enumerate().filter_map(|(index, request)| match request.stage {
            Stage::Accepted(responder, due) if is_due(due) => Some((index, responder, request.work.clone())),
            _ => None,
        });
        let mut due: Vec<_> = due.collect();
        self.random.shuffle(&mut due);
        for (index, responder, work) in due {
            if self.pairs[&id].attributes.state != IBV_QPS_RTS {
                return;
            }
            let status = match self.fetch(id, responder, &work) {
                Ok(()) => IBV_WC_SUCCESS,
                Err(Refusal::Error(status)) => status,
                Err(_) => IBV_WC_RETRY_EXC_ERR,
            };
            self.pair(id).requests[index].stage = Stage::Done(status);
            if status != IBV_WC_SUCCESS {
                self.halt(id);
            }
        }
    }

    /// Completes requests in order. Every failed one gets an entry, and only the first has a status of its own.
    fn complete_requests(&mut self, id: Id) {
        let pair = &self.pairs[&id];
        let is_halted = pair.attributes.state != IBV_QPS_RTS;
        let cause = pair.requests.iter().filter(|_| is_halted).find_map(|request| match request.stage {
            Stage::Done(status @ 1..) => Some(status),
            _ => None,
        });
        let mut has_failed = false;
        while let Some(request) = self.pairs[&id].requests.front() {
            let status = match request.stage {
                _ if has_failed => IBV_WC_WR_FLUSH_ERR,
                Stage::Done(status) => status,
                _ if is_halted => cause.unwrap_or(IBV_WC_WR_FLUSH_ERR),
                _ => return,
            };
            has_failed = status != IBV_WC_SUCCESS;
            let pair = self.pair(id);
            let work = pair.requests.pop_front().unwrap().work;
            pair.sent = pair.sent.saturating_sub(1);
            pair.unsignalled += 1;
            if has_failed || work.flags & IBV_SEND_SIGNALED != 0 {
                let opcode = match work.opcode {
                    IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => IBV_WC_RDMA_WRITE,
                    IBV_WR_RDMA_READ => IBV_WC_RDMA_READ,
                    IBV_WR_ATOMIC_CMP_AND_SWP => IBV_WC_COMP_SWAP,
                    IBV_WR_ATOMIC_FETCH_AND_ADD => IBV_WC_FETCH_ADD,
                    _ => IBV_WC_SEND,
                };
                let completion = ibv_wc { wr_id: work.id, status, opcode, qp_num: pair.number, ..Default::default() };
                let (queue, freed) = (pair.blueprint.send_cq, std::mem::take(&mut pair.unsignalled));
                self.complete(queue, Entry { completion, pair: id, queue: WorkQueue::Send(id), freed }, false);
            }
        }
    }
}
