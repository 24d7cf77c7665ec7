//! The open port, and what all connections share.
//!
//! There is one completion queue, and it must never overflow. It has room for every receive that is posted, for the
//! datagrams, and for a budget of work requests. Unsignalled requests count too, since a failing queue pair reports them.

use super::{
    adapter::Adapter,
    device::{self, Candidate},
    failure::{Attempt, Failure, with_retries},
    ibv::{Domain, QueuePair, Queues},
    rail::Rail,
    registry::Registry,
    ring::MAX_FRAME,
    staging::Staging,
    survey,
};
use crate::{Rank, Result, config::sections::verbs::Verbs as Options, error::ensure, fabric::Identity, topology};
use partita_ibverbs_sys::*;
use std::sync::Arc;

/// The most outstanding work requests to all peers. Drivers round a completion queue up to a power of two, and with this
/// budget and the default receives it stays within 8,192 entries.
const MAX_BUDGET: u32 = 3584;

/// The smallest budget of connections: one for a request of this rank, and one for a peer's.
pub const MIN_CONNECTIONS: usize = 2;

/// The most queue pairs that the ranks of a host use on one device. Devices fail well below the limit that they report.
const HOST_QUEUE_PAIRS: usize = 96 << 10;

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
    /// No request has these two. They mark the completions of a queue pair that has been destroyed.
    StaleChain,
    StaleReceive,
}

impl RequestId {
    const DATAGRAM_RECEIVE: u64 = 1 << 63;
    const STALE_CHAIN: u64 = u64::MAX - 3;
    const STALE_RECEIVE: u64 = u64::MAX - 2;
    const DATAGRAM_SEND: u64 = u64::MAX - 1;
    const SHARED_RECEIVE: u64 = u64::MAX;

    #[inline]
    pub fn encode(self) -> u64 {
        match self {
            Self::Chain { peer, count } => u64::from(peer.0) << 16 | u64::from(count),
            Self::SharedReceive => Self::SHARED_RECEIVE,
            Self::DatagramSend => Self::DATAGRAM_SEND,
            Self::StaleChain => Self::STALE_CHAIN,
            Self::StaleReceive => Self::STALE_RECEIVE,
            Self::DatagramReceive(slot) => Self::DATAGRAM_RECEIVE | slot as u64,
        }
    }

    #[inline]
    pub fn decode(id: u64) -> Self {
        match id {
            Self::SHARED_RECEIVE => Self::SharedReceive,
            Self::DATAGRAM_SEND => Self::DatagramSend,
            Self::STALE_CHAIN => Self::StaleChain,
            Self::STALE_RECEIVE => Self::StaleReceive,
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
    /// Connections that were made.
    pub connections: u64,
    /// Connections that were closed to make room for others, here or at the peer.
    pub closed_connections: u64,
    /// Writes and reads that were striped over two NICs.
    pub striped: u64,
}

pub struct Nic {
    pub staging: Staging,
    pub queues: Arc<Queues>,
    pub registry: Arc<Registry>,
    pub options: Options,
    pub adapter: Adapter,
    pub is_ethernet: bool,
    /// The flags of a request that must not overtake an atomic.
    pub fence: u32,
    pub rail: Option<Rail>,
    /// The length from which transfers are striped. Without a rail, no transfer is as long.
    pub stripe_from: usize,
    pub max_connections: usize,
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
        let mut contexts: Vec<_> = devices.iter().map(|device| &device.name).zip(contexts).collect();
        let mut open = |(device, port, choice): Candidate<'_>| {
            let index = contexts.iter().position(|(name, _)| **name == device.name).expect("each is opened once");
            let domain = Domain::new(library, device.name.clone(), contexts.swap_remove(index).1)?;
            Attempt::Ok((Adapter::new(choice, port, device.limits, options), domain))
        };
        let (first, second) = device::choose(&devices, options, identity.local)?;
        let (device, port) = (first.0, first.1);
        let (adapter, domain) = open(first).map_err(Failure::into_error)?;

        let (limits, atomics) = (device.limits, device.atomics && options.atomics);
        let fence = if device.is_soft_roce { 0 } else { IBV_SEND_FENCE };
        let datagrams = DATAGRAM_SENDS + DATAGRAM_RECEIVES;
        let room = limits.completion_depth.saturating_sub(datagrams);
        let receive_depth = options.receive_depth.min(limits.shared_receive_depth).min(room / 2);
        let budget = MAX_BUDGET.min(room / 2);
        ensure!(
            receive_depth >= 2 * RECEIVE_CHAIN
                && port.request_bytes as usize >= MAX_FRAME
                && limits.reads_in.min(limits.reads_out) > 0,
            Transport,
            "the queues of {} are too small ({limits:?}); reach it with `--transport ofi`",
            device.name
        );

        let cpus = topology::own_cpus();
        let cpu = identity.local.index.checked_rem(cpus.len()).map_or(0, |turn| cpus[turn]);
        let vector = options.completion_vector.unwrap_or(cpu as u32);
        let queues = Queues::new(domain.clone(), receive_depth + budget + datagrams, receive_depth, vector);
        let rail = second.and_then(|second| {
            let rail = open(second).and_then(|(adapter, domain)| Rail::new(adapter, domain));
            rail.inspect_err(|failure| log::warn!("only one NIC is used: {}", failure.error)).ok()
        });
        let mut registry = Registry::new(domain.clone(), identity, options, limits.registration_bytes, atomics);
        let mut queue_pairs = limits.queue_pairs;
        if let Some(rail) = &rail {
            registry.add_rail(rail.queues.domain.clone(), options.stripe_from.0);
            queue_pairs = queue_pairs.min(rail.adapter.limits.queue_pairs);
        }
        let share = connection_share(queue_pairs, identity.local.count);
        let mut nic = Self {
            queues: queues.map_err(Failure::into_error)?,
            staging: Staging::new(&domain)?,
            registry: registry.into(),
            options: options.clone(),
            max_request: adapter.max_request,
            adapter,
            is_ethernet: port.ethernet,
            stripe_from: if rail.is_some() { options.stripe_from.0 } else { usize::MAX },
            rail,
            max_connections: options.max_connections.map_or(share, |asked| asked as usize),
            atomics,
            fence,
            inline: options.inline.0,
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

/// A rank's share of a device's queue pairs, less the one for datagrams.
fn connection_share(queue_pairs: u32, local_ranks: usize) -> usize {
    ((queue_pairs as usize).min(HOST_QUEUE_PAIRS) / local_ranks).saturating_sub(1).max(MIN_CONNECTIONS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_of_a_host_stay_within_the_device_and_below_100_000_queue_pairs() {
        assert_eq!(
            [
                connection_share(262_144, 128),
                connection_share(8192, 128),
                connection_share(28, 7),
                connection_share(4, 7)
            ],
            [767, 63, 3, 2]
        );
        assert!((1..=512).all(|ranks| (connection_share(262_144, ranks) + 1) * ranks < 100_000));
    }
}
