//! A port that has been chosen, and how queue pairs are bound to it and connected.

use super::{
    device::{Choice, Limits, Port},
    failure::{Attempt, random},
    ibv::{Memory, QueuePair},
    wire::{MASK_24, PortAddress, QueuePairInfo},
};
use crate::config::sections::verbs::Verbs as Options;
use partita_ibverbs_sys::*;

/// The most outstanding reads and atomics on a queue pair.
const MAX_READS: u32 = 16;

/// A sender that finds the shared receive queue empty tries again after 0.64 ms, without limit.
const RNR_TIMER: u8 = 12;
const RNR_RETRY: u8 = 7;

pub struct Adapter {
    pub choice: Choice,
    pub limits: Limits,
    pub address: PortAddress,
    /// Whether packets need a global route header.
    is_global: bool,
    /// The most bytes in one work request.
    pub max_request: usize,
    ack_timeout: u8,
    retries: u8,
}

impl Adapter {
    pub fn new(choice: Choice, port: &Port, limits: Limits, options: &Options) -> Self {
        let most = (port.request_bytes as usize).min(1 << 30);
        Self {
            address: PortAddress { gid: choice.gid.address.octets(), lid: port.lid },
            choice,
            limits,
            is_global: port.global,
            max_request: if options.max_request.0 == 0 { most } else { options.max_request.0.min(most) },
            ack_timeout: options.ack_timeout as u8,
            retries: options.retries as u8,
        }
    }

    /// The port and the partition, which every queue pair gets on its move to INIT.
    pub fn binding(&self) -> ibv_qp_attr {
        ibv_qp_attr { pkey_index: self.choice.pkey_index, port_num: self.choice.port, ..Default::default() }
    }

    /// The path to a peer: by LID within an InfiniBand subnet, and by GID otherwise.
    pub fn path(&self, to: PortAddress) -> ibv_ah_attr {
        let same_subnet = to.gid[..8] == self.address.gid[..8];
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: to.gid },
                flow_label: 0,
                sgid_index: self.choice.gid.index,
                hop_limit: 64,
                traffic_class: self.choice.traffic_class,
            },
            dlid: to.lid,
            sl: self.choice.service_level,
            is_global: (self.is_global || !same_subnet).into(),
            port_num: self.choice.port,
            ..Default::default()
        }
    }

    /// Moves a new RC pair to INIT, and describes it together with `len` bytes of `memory` that the peer may reach.
    pub fn bind(&self, pair: &QueuePair, access: u32, memory: &Memory, len: usize) -> Attempt<QueuePairInfo> {
        let attributes = ibv_qp_attr { qp_access_flags: access, ..self.binding() };
        pair.modify(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, attributes)?;
        Ok(QueuePairInfo {
            ring: memory.sge(0..len).addr,
            rkey: memory.mr.rkey,
            ring_size: len as u32,
            qpn: pair.number,
            psn: random()? & MASK_24,
            mtu: self.choice.mtu,
            reads_in: self.limits.reads_in.min(MAX_READS),
        })
    }

    /// Moves an RC pair from INIT to RTR.
    pub fn start_receiving(
        &self,
        pair: &QueuePair,
        ours: &QueuePairInfo,
        to: PortAddress,
        theirs: &QueuePairInfo,
    ) -> Attempt<()> {
        let attributes = ibv_qp_attr {
            ah_attr: self.path(to),
            path_mtu: ours.mtu.min(theirs.mtu).ilog2() - 7,
            dest_qp_num: theirs.qpn,
            rq_psn: theirs.psn,
            max_dest_rd_atomic: ours.reads_in as u8,
            min_rnr_timer: RNR_TIMER,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        pair.modify(IBV_QPS_RTR, path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER, attributes)
    }

    /// Moves an RC pair from RTR to RTS.
    pub fn start_sending(&self, pair: &QueuePair, ours: &QueuePairInfo, theirs: &QueuePairInfo) -> Attempt<()> {
        let attributes = ibv_qp_attr {
            sq_psn: ours.psn,
            timeout: self.ack_timeout,
            retry_cnt: self.retries,
            rnr_retry: RNR_RETRY,
            max_rd_atomic: self.limits.reads_out.min(theirs.reads_in).min(MAX_READS) as u8,
            ..Default::default()
        };
        let mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        pair.modify(IBV_QPS_RTS, mask, attributes)
    }
}
