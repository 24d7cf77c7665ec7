//! The open port, and what all connections share.
//!
//! There is one completion queue, and it must never overflow. It has room for every receive that is posted, for the
//! datagrams, and for a budget of work requests. Unsignalled requests count too, since a failing queue pair reports them.

use super::{
    device::{self, Choice, Limits, Port},
    failure::{Attempt, Failure, with_retries},
    ibv::{Domain, QueuePair, Queues},
    registry::Registry,
    ring::MAX_FRAME,
    staging::Staging,
    survey,
    wire::Address,
};
use crate::{Rank, Result, config::sections::verbs::Verbs as Options, error::ensure, fabric::Identity};
use partita_ibverbs_sys::*;
use std::sync::Arc;

/// The most outstanding work requests to all peers.
const MAX_BUDGET: u32 = 4096;

/// Receives are posted in chains of this many.
const RECEIVE_CHAIN: u32 = 32;

/// The depths of the UD queue pair.
pub const DATAGRAM_SENDS: u32 = 128;
pub const DATAGRAM_RECEIVES: u32 = 256;

/// What the `wr_id` of a work request and of its completion stands for.
pub enum RequestId {
    /// A request on a connection. Its successful completion retires `count` requests.
    Chain {
        peer: Rank,
        count: u16,
    },
    SharedReceive,
    DatagramSend,
    /// The receive into a slot.
    DatagramReceive(usize),
}

impl RequestId {
    const DATAGRAM_RECEIVE: u64 = 1 << 63;
    const DATAGRAM_SEND: u64 = u64::MAX - 1;
    const SHARED_RECEIVE: u64 = u64::MAX;

    #[inline]
    pub fn encode(self) -> u64 {
        match self {
            Self::Chain { peer, count } => u64::from(peer.0) << 16 | u64::from(count),
            Self::SharedReceive => Self::SHARED_RECEIVE,
            Self::DatagramSend => Self::DATAGRAM_SEND,
            Self::DatagramReceive(slot) => Self::DATAGRAM_RECEIVE | slot as u64,
        }
    }

    #[inline]
    pub fn decode(id: u64) -> Self {
        match id {
            Self::SHARED_RECEIVE => Self::SharedReceive,
            Self::DATAGRAM_SEND => Self::DatagramSend,
            Self::DATAGRAM_RECEIVE.. => Self::DatagramReceive((id - Self::DATAGRAM_RECEIVE) as usize),
            _ => Self::Chain { peer: Rank((id >> 16) as u32), count: id as u16 },
        }
    }
}

/// What the backend has asked of the NIC since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Work requests on connections, except wake-ups.
    pub work_requests: u64,
    /// Calls that handed a chain of them to the NIC.
    pub doorbells: u64,
    /// Work requests that asked for a completion.
    pub signalled: u64,
    /// Work requests that were fenced behind an earlier atomic.
    pub fenced: u64,
    /// Work requests that carried a frame.
    pub frames: u64,
    /// Work requests that returned credit for frames.
    pub credits: u64,
    /// Wake-ups on connections, each one work request and one doorbell.
    pub wake_ups: u64,
    /// Datagrams, for set-up or as wake-ups.
    pub datagrams: u64,
    /// Regions that could not be registered, and are reached by copying.
    pub refused_registrations: u64,
    /// Queue pairs made for peers.
    pub connections: u64,
}

pub struct Nic {
    pub staging: Staging,
    pub queues: Arc<Queues>,
    pub registry: Arc<Registry>,
    pub options: Options,
    pub choice: Choice,
    pub port: Port,
    pub limits: Limits,
    /// This field and the next four hold the settings, lowered to what the device allows.
    pub atomics: bool,
    pub inline: usize,
    pub max_request: usize,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub budget: u32,
    /// Work requests that count against the budget.
    pub outstanding: u32,
    /// Receives that have completed and have not been posted again.
    pub consumed_receives: u32,
    pub counts: Counts,
}

impl Nic {
    pub fn open(options: &Options, identity: &Identity) -> Result<Self> {
        let library = survey::load()?;
        survey::make_fork_safe(library);
        let (devices, contexts): (Vec<_>, Vec<_>) = survey::survey(library)?.into_iter().unzip();
        let (device, port, choice) = device::choose(&devices, options, identity.rank.index())?;
        let (context, _) = contexts.into_iter().zip(&devices).find(|(_, other)| other.name == device.name).unwrap();

        let (limits, atomics) = (device.limits, device.atomics && options.atomics);
        let datagrams = DATAGRAM_SENDS + DATAGRAM_RECEIVES;
        let room = limits.completion_depth.saturating_sub(datagrams);
        let receive_depth = options.receive_depth.min(limits.shared_receive_depth).min(room / 2);
        let budget = MAX_BUDGET.min(room / 2);
        let request_bytes = (port.request_bytes as usize).min(1 << 30);
        ensure!(
            receive_depth >= 2 * RECEIVE_CHAIN
                && request_bytes >= MAX_FRAME
                && limits.reads_in.min(limits.reads_out) > 0,
            Transport,
            "the queues of {} are too small ({limits:?}); reach it with `--transport ofi`",
            device.name
        );

        let domain = Domain::new(library, device.name.clone(), context).map_err(Failure::into_error)?;
        let queues = Queues::new(domain.clone(), receive_depth + budget + datagrams, receive_depth);
        let mut nic = Self {
            queues: queues.map_err(Failure::into_error)?,
            staging: Staging::new(&domain)?,
            registry: Registry::new(domain, identity, options, limits.registration_bytes, atomics).into(),
            options: options.clone(),
            choice,
            port: port.clone(),
            limits,
            atomics,
            inline: options.inline.0,
            max_request: match options.max_request.0 {
                0 => request_bytes,
                asked => asked.min(request_bytes),
            },
            send_depth: options.send_depth.min(limits.queue_depth),
            receive_depth,
            budget,
            outstanding: 0,
            consumed_receives: receive_depth,
            counts: Counts::default(),
        };
        nic.repost_receives()?;
        // No query tells how much inline data a device supports, so ask for less until a queue pair can be created.
        while let Err(error) = with_retries(|| nic.reliable_pair()) {
            if nic.inline == 0 {
                return Err(error);
            }
            nic.inline = (nic.inline - 1) / 32 * 32;
        }
        Ok(nic)
    }

    pub fn reliable_pair(&self) -> Attempt<QueuePair> {
        let cap = ibv_qp_cap {
            max_send_wr: self.send_depth,
            max_send_sge: 1,
            max_inline_data: self.inline as u32,
            ..Default::default()
        };
        self.queues.queue_pair(IBV_QPT_RC, cap)
    }

    /// The port and the partition, which every queue pair gets on its move to INIT.
    pub fn binding(&self) -> ibv_qp_attr {
        ibv_qp_attr { pkey_index: self.choice.pkey_index, port_num: self.choice.port, ..Default::default() }
    }

    /// The path to a peer: by LID within an InfiniBand subnet, and by GID otherwise.
    pub fn path(&self, to: &Address) -> ibv_ah_attr {
        let same_subnet = to.gid[..8] == self.choice.gid.address.octets()[..8];
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: ibv_gid { raw: to.gid },
                flow_label: 0,
                sgid_index: self.choice.gid.index,
                hop_limit: 64,
                traffic_class: self.options.traffic_class as u8,
            },
            dlid: to.lid,
            sl: self.options.service_level as u8,
            is_global: (self.port.global || !same_subnet).into(),
            port_num: self.choice.port,
            ..Default::default()
        }
    }

    /// Posts the consumed receives again. They need no buffers, since a write with immediate data names its own target.
    #[inline]
    pub fn repost_receives(&mut self) -> Result<()> {
        while self.consumed_receives >= RECEIVE_CHAIN {
            self.queues.post_receives::<{ RECEIVE_CHAIN as usize }>(RequestId::SharedReceive.encode())?;
            self.consumed_receives -= RECEIVE_CHAIN;
        }
        Ok(())
    }
}
