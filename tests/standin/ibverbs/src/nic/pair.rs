//! A queue pair, and its moves from state to state.

use super::{
    Nic,
    memory::Region,
    objects::{check_path, require},
    requester::Posted,
};
use crate::{
    Call, Route,
    completions::{Entry, WorkQueue},
    protocol::{Answer, Attributes, Id, PairBlueprint},
};
use libc::EINVAL;
use partita_ibverbs_sys::*;
use std::{collections::VecDeque, mem, rc::Rc, time::Instant};

pub struct Pair {
    pub context: Id,
    pub device: usize,
    pub number: u32,
    pub blueprint: PairBlueprint,
    pub attributes: Attributes,
    /// The requests that have not completed. The first `sent` of them have reached the responder.
    pub requests: VecDeque<Posted>,
    pub sent: usize,
    /// The requests that have completed without an entry since the last entry.
    pub unsignalled: u32,
    /// The tries of the next request that were not acknowledged, and those that found no receive.
    pub timeouts: u8,
    pub not_ready: u8,
    /// Its writes that have been acknowledged, and are still on their way into the responder's memory.
    pub in_flight: Vec<LateWrite>,
}

pub struct LateWrite {
    pub region: Rc<Region>,
    pub address: u64,
    pub bytes: Vec<u8>,
    pub due: Instant,
}

impl Pair {
    pub fn new(context: Id, device: usize, number: u32, blueprint: PairBlueprint) -> Self {
        let (attributes, requests, in_flight) = Default::default();
        Self {
            context,
            device,
            number,
            blueprint,
            attributes,
            requests,
            in_flight,
            sent: 0,
            unsignalled: 0,
            timeouts: 0,
            not_ready: 0,
        }
    }

    /// Lets some of its writes land, the latest first.
    pub fn land(&mut self, mut is_due: impl FnMut(&LateWrite) -> bool) {
        for write in self.in_flight.extract_if(.., |write| is_due(write)).collect::<Vec<_>>().into_iter().rev() {
            // If the pages have been unmapped since, the write goes to memory that nobody sees.
            let _ = write.region.write(write.address, &write.bytes);
        }
    }
}

/// The attributes that a move must set, and those that it may set besides.
fn masks(kind: ibv_qp_type, from: ibv_qp_state, to: ibv_qp_state) -> Option<(u32, u32)> {
    let binding = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    let responder = IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let requester = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    Some(match (kind, from, to) {
        (_, _, IBV_QPS_ERR) => (0, 0),
        (IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT) => (binding | IBV_QP_ACCESS_FLAGS, 0),
        (IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR) => {
            (IBV_QP_AV | IBV_QP_PATH_MTU | responder, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)
        }
        (IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS) => (requester, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER),
        (IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS) => (0, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER),
        (IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT) => (binding | IBV_QP_QKEY, 0),
        (IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR) => (0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY),
        (IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS) => (IBV_QP_SQ_PSN, IBV_QP_QKEY),
        (IBV_QPT_UD, IBV_QPS_RTS | IBV_QPS_SQE, IBV_QPS_RTS) => (0, IBV_QP_QKEY),
        _ => return None,
    })
}

impl Nic {
    pub(super) fn pair(&mut self, id: Id) -> &mut Pair {
        self.pairs.get_mut(&id).expect("the library knows the queue pair")
    }

    pub(super) fn modify(&mut self, id: Id, mask: u32, new: Attributes) -> Answer<()> {
        let Pair { context, device, blueprint, attributes: mut merged, .. } = self.pairs[&id];
        let device = &self.setup.devices[device];
        let state = if mask & IBV_QP_STATE != 0 { new.state } else { merged.state };
        let (required, optional) = masks(blueprint.kind, merged.state, state).ok_or(EINVAL)?;
        require(mask & required == required && mask & !(required | optional | IBV_QP_STATE) == 0, EINVAL)?;
        macro_rules! merge {
            ($($bit:ident $field:ident $(if $is_valid:expr)?,)*) => {$(
                if mask & $bit != 0 {
                    $(require($is_valid, EINVAL)?;)?
                    merged.$field = new.$field;
                }
            )*};
        }
        merge! {
            IBV_QP_STATE state,
            IBV_QP_ACCESS_FLAGS access if new.access < 16 && (device.atomics || new.access & IBV_ACCESS_REMOTE_ATOMIC == 0),
            IBV_QP_PKEY_INDEX pkey_index if device.pkeys.get(usize::from(new.pkey_index)).is_some_and(|key| key << 1 != 0),
            IBV_QP_PORT port if new.port == 1,
            IBV_QP_QKEY qkey if new.qkey >> 31 == 0,
            IBV_QP_AV path if check_path(device, &new.path).is_ok(),
            IBV_QP_PATH_MTU mtu if (IBV_MTU_256..=device.mtu.ilog2() - 7).contains(&new.mtu),
            IBV_QP_TIMEOUT timeout if new.timeout < 32,
            IBV_QP_RETRY_CNT retries if new.retries < 8,
            IBV_QP_RNR_RETRY rnr_retries if new.rnr_retries < 8,
            IBV_QP_MIN_RNR_TIMER rnr_timer if new.rnr_timer < 32,
            IBV_QP_RQ_PSN receive_psn if new.receive_psn >> 24 == 0,
            IBV_QP_SQ_PSN send_psn if new.send_psn >> 24 == 0,
            IBV_QP_MAX_QP_RD_ATOMIC reads_out if u32::from(new.reads_out) <= device.max_qp_rd_atom,
            IBV_QP_MAX_DEST_RD_ATOMIC reads_in if u32::from(new.reads_in) <= device.max_qp_rd_atom,
            IBV_QP_DEST_QPN destination if new.destination >> 24 == 0,
        }
        let pkey = device.pkeys.get(usize::from(merged.pkey_index)).copied().unwrap_or(0);
        self.fail_on_demand(context, Call::ModifyQp(state))?;
        self.pair(id).attributes = merged;
        if mask & IBV_QP_AV != 0 {
            let traffic_class = if merged.path.is_global { merged.path.traffic_class } else { 0 };
            self.report(context).routes.insert(Route { pkey, service_level: merged.path.service_level, traffic_class });
        }
        if state == IBV_QPS_ERR {
            self.break_pair(id);
        }
        Ok(())
    }

    /// Moves a pair to the error state, which flushes its own receives and its requests.
    pub(super) fn break_pair(&mut self, id: Id) {
        self.pair(id).attributes.state = IBV_QPS_ERR;
        let Pair { number: qp_num, blueprint, .. } = self.pairs[&id];
        for receive in mem::take(&mut self.receive_queues.get_mut(&id).unwrap().receives) {
            let completion = ibv_wc { wr_id: receive.id, status: IBV_WC_WR_FLUSH_ERR, qp_num, ..Default::default() };
            let entry = Entry { completion, pair: id, queue: WorkQueue::Receive(id), freed: 1 };
            self.complete(blueprint.receive_cq, entry, false);
        }
        self.active.insert(id);
    }
}
