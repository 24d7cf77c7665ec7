//! The open port, and what all connections share.
//!
//! There is one completion queue. It has room for every receive that is posted, for the datagrams, and for a budget of
//! work requests that counts unsignalled ones too, since a failing queue pair reports them all.

use super::{
    datagram,
    objects::{Attempt, Domain, Owned, QueuePair, check, with_retries},
    pinning::{Allowance, Pinned},
    ring::MAX_FRAME,
    staging::Staging,
    survey::{self, Choice, Limits, Port},
    wire::Card,
};
use crate::{
    Result,
    config::sections::verbs::Verbs as Options,
    error::{ensure, error},
};
use partita_ibverbs_sys::*;
use std::{ffi::c_int, ptr};

/// The most work requests under way to all peers.
const MAX_BUDGET: u32 = 4096;

/// Receives are posted in chains of this many.
const REFILL: u32 = 32;

/// Completions are fetched this many at a time.
const BATCH: usize = 32;

/// The identifier of a receive from the shared queue. Those of send queues have their top bit clear.
pub const SHARED_RECEIVE: u64 = u64::MAX;

/// What the backend has asked of the NIC since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Work requests on connections, rings apart.
    pub work_requests: u64,
    /// Calls that handed a chain of them to the NIC.
    pub doorbells: u64,
    /// Those that asked for a completion.
    pub signalled: u64,
    /// Those that waited for an earlier atomic.
    pub fenced: u64,
    /// Those that carried a message or a software operation.
    pub frames: u64,
    /// Those that returned credit for frames.
    pub credits: u64,
    /// Wake-ups on connections, each one work request and one doorbell.
    pub rings: u64,
    /// Datagrams, for set-up or as wake-ups.
    pub datagrams: u64,
    /// Buffers registered for one operation.
    pub passing_registrations: u64,
    /// Regions that could not be registered, and are reached by copying.
    pub refused_registrations: u64,
    /// Queue pairs made for peers.
    pub connections: u64,
}

pub struct Nic {
    pub staging: Staging,
    pub srq: Owned<ibv_srq>,
    pub cq: Owned<ibv_cq>,
    pub channel: Owned<ibv_comp_channel>,
    pub domain: Domain,
    pub context: Owned<ibv_context>,

    pub options: Options,
    pub choice: Choice,
    pub port: Port,
    pub limits: Limits,
    pub atomics: bool,
    pub inline: usize,
    pub max_request: usize,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub budget: u32,
    /// Work requests that count against the budget.
    pub outstanding: u32,
    /// Receives to post again.
    pub consumed: u32,
    pub counts: Counts,

    allowance: Allowance,
    refill: Vec<ibv_recv_wr>,
    post_send: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
}

impl Nic {
    pub fn open(options: &Options, turn: usize, ranks: usize) -> Result<Self> {
        let library = survey::load()?;
        // Older kernels would leave registered pages with the child of a fork.
        // SAFETY: neither call takes an argument.
        if unsafe { (library.ibv_is_fork_initialized)() == IBV_FORK_DISABLED && (library.ibv_fork_init)() != 0 } {
            log::warn!("fork is unsafe, because other code registered memory first; set RDMAV_FORK_SAFE=1");
        }
        let (devices, contexts): (Vec<_>, Vec<_>) = survey::survey(library)?.into_iter().unzip();
        let (device, port, choice) = survey::choose(&devices, options, turn)?;
        let (context, _) = contexts.into_iter().zip(&devices).find(|(_, other)| other.name == device.name).unwrap();

        let limits = device.limits;
        let room = limits.completion_depth.saturating_sub(datagram::COMPLETIONS);
        let receive_depth = options.receive_depth.min(limits.shared_receive_depth).min(room / 2);
        let budget = MAX_BUDGET.min(room / 2);
        let request_bytes = (port.request_bytes as usize).min(1 << 30);
        ensure!(
            receive_depth >= 2 * REFILL && request_bytes >= MAX_FRAME && limits.reads_in.min(limits.reads_out) > 0,
            Transport,
            "the queues of {} are too small ({limits:?}); reach it with `--transport ofi`",
            device.name
        );

        // SAFETY: each object is new, and is dropped before those it is made from: here as locals, later as fields.
        let (domain, channel, cq, srq, ops) = unsafe {
            let raw = context.as_ptr();
            let pd = Owned::new((library.ibv_alloc_pd)(raw), library.ibv_dealloc_pd, "allocate a protection domain")?;
            let channel = (library.ibv_create_comp_channel)(raw);
            let channel = Owned::new(channel, library.ibv_destroy_comp_channel, "create a completion channel")?;
            let depth = receive_depth + budget + datagram::COMPLETIONS;
            let cq = (library.ibv_create_cq)(raw, depth as c_int, ptr::null_mut(), channel.as_ptr(), 0);
            let cq = Owned::new(cq, library.ibv_destroy_cq, "create a completion queue")?;
            let attr = ibv_srq_attr { max_wr: receive_depth, max_sge: 1, srq_limit: 0 };
            let srq = (library.ibv_create_srq)(pd.as_ptr(), &mut ibv_srq_init_attr { attr, ..Default::default() });
            let srq = Owned::new(srq, library.ibv_destroy_srq, "create a shared receive queue")?;
            (Domain { library, pd }, channel, cq, srq, (*raw).ops)
        };
        let (Some(post_send), Some(poll_cq), Some(_), Some(_), Some(_)) =
            (ops.post_send, ops.poll_cq, ops.post_recv, ops.post_srq_recv, ops.req_notify_cq)
        else {
            return Err(error!(Transport, "the driver of {} lacks a data-path call", device.name));
        };

        let mut refill = vec![ibv_recv_wr { wr_id: SHARED_RECEIVE, ..Default::default() }; REFILL as usize];
        let first = refill.as_mut_ptr();
        for next in 1..refill.len() {
            // SAFETY: both entries exist, and the vector never grows.
            unsafe { (*first.add(next - 1)).next = first.add(next) };
        }
        let mut nic = Self {
            staging: Staging::new(&domain)?,
            srq,
            cq,
            channel,
            domain,
            context,
            options: options.clone(),
            choice,
            port: port.clone(),
            limits,
            atomics: device.atomics && options.atomics,
            inline: options.inline.0,
            max_request: match options.max_request.0 {
                0 => request_bytes,
                asked => asked.min(request_bytes),
            },
            send_depth: options.send_depth.min(limits.queue_depth),
            receive_depth,
            budget,
            outstanding: 0,
            consumed: receive_depth,
            counts: Counts::default(),
            allowance: Allowance::new(ranks, options.ring_size.0),
            refill,
            post_send,
            poll_cq,
        };
        nic.refill()?;
        // No call tells how much inline data a device takes.
        while let Err(error) = with_retries(|| nic.connected_pair()) {
            if nic.inline == 0 {
                return Err(error);
            }
            nic.inline = (nic.inline - 1) / 32 * 32;
        }
        Ok(nic)
    }

    /// A new reliable queue pair. It is dropped before the `Nic`.
    pub fn connected_pair(&self) -> Attempt<QueuePair> {
        let cap = ibv_qp_cap {
            max_send_wr: self.send_depth,
            max_send_sge: 1,
            max_inline_data: self.inline as u32,
            ..Default::default()
        };
        self.queue_pair(IBV_QPT_RC, cap, self.srq.as_ptr())
    }

    pub fn queue_pair(&self, qp_type: ibv_qp_type, cap: ibv_qp_cap, srq: *mut ibv_srq) -> Attempt<QueuePair> {
        let cq = self.cq.as_ptr();
        let attributes = ibv_qp_init_attr { send_cq: cq, recv_cq: cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: `Verbs` drops its queue pairs before its `Nic`.
        unsafe { QueuePair::new(&self.domain, attributes) }
    }

    /// Registers memory that is not the backend's own.
    ///
    /// # Safety
    /// The memory stays mapped while the registration lives.
    pub unsafe fn pin(&self, base: *mut u8, len: usize, access: ibv_access_flags) -> Result<Pinned> {
        let (device, most) = (&self.choice.device, self.limits.registration_bytes);
        ensure!(
            len as u64 <= most,
            Resources,
            "cannot register {len} bytes: {device} takes at most {most} in one piece"
        );
        // SAFETY: the caller's promise.
        unsafe { self.allowance.pin(&self.domain, base, len, access) }
    }

    /// The attributes with which every queue pair starts.
    pub fn binding(&self) -> ibv_qp_attr {
        ibv_qp_attr { pkey_index: self.choice.pkey_index, port_num: self.choice.port, ..Default::default() }
    }

    /// What peers may do to memory that is open to them.
    pub fn remote_access(&self) -> ibv_access_flags {
        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | if self.atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 }
    }

    /// The path to a peer: by LID within an InfiniBand subnet, and by GID otherwise.
    pub fn path(&self, to: &Card) -> ibv_ah_attr {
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

    /// Hands a chain of work requests to the NIC.
    ///
    /// # Safety
    /// The chain is well formed, and the memory it names stays valid until it completes.
    #[inline]
    pub unsafe fn post(&self, pair: &QueuePair, first: *mut ibv_send_wr) -> Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { (self.post_send)(pair.qp.as_ptr(), first, &mut ptr::null_mut()) }, "post a work request")
    }

    /// Appends every completion that has come. Nothing is posted meanwhile, so that ends.
    #[inline]
    pub fn drain(&self, completions: &mut Vec<ibv_wc>) -> Result<()> {
        loop {
            completions.reserve(BATCH);
            let spare = completions.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: there is room for a batch.
            let count = unsafe { (self.poll_cq)(self.cq.as_ptr(), BATCH as c_int, spare) };
            ensure!(count >= 0, Transport, "the completion queue of {} failed; see `dmesg`", self.choice.device);
            // SAFETY: the driver filled that many.
            unsafe { completions.set_len(completions.len() + count as usize) };
            if (count as usize) < BATCH {
                return Ok(());
            }
        }
    }

    /// Posts the consumed receives again. They have no buffer: a frame brings its own address.
    #[inline]
    pub fn refill(&mut self) -> Result<()> {
        while self.consumed >= REFILL {
            // SAFETY: the queue is live and has room, and `open` saw that the call exists.
            let status = unsafe {
                let post = (*self.context.as_ptr()).ops.post_srq_recv.unwrap_unchecked();
                post(self.srq.as_ptr(), self.refill.as_mut_ptr(), &mut ptr::null_mut())
            };
            check(status, "post receives")?;
            self.consumed -= REFILL;
        }
        Ok(())
    }
}
