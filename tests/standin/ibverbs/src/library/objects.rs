//! Creating, changing and destroying objects. The `handle` of each is its [`Id`].

use super::{
    Context, errno, object,
    pins::{self, Pin},
    status,
};
use crate::{
    completions::{Ring, WorkQueue},
    protocol::{Attributes, Blueprint, Id, PairBlueprint, Path, Request, local_key, remote_key},
};
use partita_ibverbs_sys::*;
use rustix::{
    fs::{MemfdFlags, ftruncate, memfd_create},
    pipe::{PipeFlags, pipe_with},
};
use std::{
    ffi::{c_int, c_void},
    os::fd::{AsRawFd, OwnedFd},
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

#[repr(C)]
struct Region {
    raw: ibv_mr,
    _pin: Option<Pin>,
}

#[repr(C)]
struct Channel {
    raw: ibv_comp_channel,
    pipe: (OwnedFd, OwnedFd),
}

#[repr(C)]
pub struct CompletionQueue {
    pub raw: ibv_cq,
    pub ring: Ring,
    /// Events that were taken and not acknowledged.
    unacknowledged: AtomicI64,
}

#[repr(C)]
pub struct SharedQueue {
    pub raw: ibv_srq,
    pub sges: u32,
}

#[repr(C)]
pub struct Pair {
    pub raw: ibv_qp,
    pub cap: ibv_qp_cap,
    pub signals_all: bool,
}

unsafe fn path(attributes: &ibv_ah_attr) -> Path {
    let ibv_ah_attr { grh, dlid, sl, is_global, port_num, .. } = *attributes;
    Path {
        port: port_num,
        lid: dlid,
        service_level: sl,
        is_global: is_global != 0,
        gid: grh.dgid.raw,
        gid_index: grh.sgid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
    }
}

/// Destroys an object and its work queues, unless the NIC refuses.
unsafe fn destroy<T>(context: *mut ibv_context, id: Id, object: *mut T) -> c_int {
    let context = Context::of(context);
    status(context.call(Request::Destroy(id)).map(|()| {
        let mut room = context.room.lock().unwrap();
        room.remove(&WorkQueue::Send(id));
        room.remove(&WorkQueue::Receive(id));
        drop(Box::from_raw(object));
    }))
}

export! {
    "1.1" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
        object(|| Ok(Box::new(ibv_pd { context, handle: Context::of(context).create(Blueprint::Domain)?.id })))
    }

    "1.1" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
        destroy((*pd).context, (*pd).handle, pd)
    }

    "1.1" fn ibv_reg_mr(pd: *mut ibv_pd, addr: *mut c_void, length: usize, access: c_int) -> *mut ibv_mr {
        object(|| {
            let (ibv_pd { context, handle: domain }, access) = (*pd, access as u32);
            let (pinning, _pin) = pins::pin(addr, length, access & IBV_ACCESS_LOCAL_WRITE != 0);
            let region = Blueprint::Region { domain, address: addr as u64, len: length as u64, access, pinning };
            let handle = Context::of(context).create(region)?.id;
            let raw = ibv_mr { context, pd, addr, length, handle, lkey: local_key(handle), rkey: remote_key(handle) };
            Ok(Box::new(Region { raw, _pin }))
        })
    }

    "1.1" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
        destroy((*mr).context, (*mr).handle, mr.cast::<Region>())
    }

    "1.0" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
        object(|| {
            let pipe = pipe_with(PipeFlags::CLOEXEC).map_err(errno)?;
            Ok(Box::new(Channel { raw: ibv_comp_channel { context, fd: pipe.0.as_raw_fd(), refcnt: 0 }, pipe }))
        })
    }

    "1.0" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
        if (*channel).refcnt > 0 {
            Context::of((*channel).context).violation("a completion channel is destroyed before its queue");
            return libc::EBUSY;
        }
        drop(Box::from_raw(channel.cast::<Channel>()));
        0
    }

    "1.1" fn ibv_create_cq(
        context: *mut ibv_context, cqe: c_int, cq_context: *mut c_void, channel: *mut ibv_comp_channel, vector: c_int
    ) -> *mut ibv_cq {
        object(|| {
            let depth = u32::try_from(cqe).map_err(|_| libc::EINVAL)?;
            let file = memfd_create("completions", MemfdFlags::CLOEXEC).map_err(errno)?;
            ftruncate(&file, Ring::bytes(depth) as u64).map_err(errno)?;
            let ring = Ring::map(&file, depth).map_err(|_| libc::ENOMEM)?;
            let raw = ibv_cq { context, channel, cq_context, cqe, ..Default::default() };
            let mut queue = Box::new(CompletionQueue { raw, ring, unacknowledged: 0.into() });
            let channel = channel.cast::<Channel>().as_mut();
            let blueprint = Blueprint::CompletionQueue {
                depth,
                vector: vector as u32,
                ring: file.as_raw_fd(),
                channel: channel.as_ref().map(|channel| channel.pipe.1.as_raw_fd()),
                cookie: &raw mut *queue as u64,
            };
            queue.raw.handle = Context::of(context).create(blueprint)?.id;
            channel.into_iter().for_each(|channel| channel.raw.refcnt += 1);
            Ok(queue)
        })
    }

    "1.1" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
        let (queue, channel) = (cq.cast::<CompletionQueue>(), (*cq).channel);
        if (*queue).unacknowledged.load(Relaxed) != 0 {
            Context::of((*cq).context).violation("ibv_destroy_cq would wait for ever for an event's acknowledgement");
        }
        let status = destroy((*cq).context, (*cq).handle, queue);
        if status == 0 && !channel.is_null() {
            (*channel).refcnt -= 1;
        }
        status
    }

    "1.1" fn ibv_get_cq_event(channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, user: *mut *mut c_void) -> c_int {
        if libc::read((*channel).fd, cq.cast(), 8) != 8 {
            return -1;
        }
        *user = (**cq).cq_context;
        (*(*cq).cast::<CompletionQueue>()).unacknowledged.fetch_add(1, Relaxed);
        0
    }

    "1.1" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32) {
        (*cq.cast::<CompletionQueue>()).unacknowledged.fetch_sub(count.into(), Relaxed);
    }

    "1.1" fn ibv_create_srq(pd: *mut ibv_pd, attributes: *mut ibv_srq_init_attr) -> *mut ibv_srq {
        object(|| {
            let (ibv_srq_init_attr { srq_context, attr }, context) = (*attributes, (*pd).context);
            let (domain, depth, sges) = ((*pd).handle, attr.max_wr, attr.max_sge);
            let raw = ibv_srq { context, srq_context, pd, ..Default::default() };
            let (mut queue, context) = (Box::new(SharedQueue { raw, sges }), Context::of(context));
            let cookie = &raw mut *queue as u64;
            queue.raw.handle = context.create(Blueprint::SharedQueue { domain, depth, sges, cookie })?.id;
            context.room.lock().unwrap().insert(WorkQueue::Receive(queue.raw.handle), depth);
            Ok(queue)
        })
    }

    "1.1" fn ibv_modify_srq(srq: *mut ibv_srq, attributes: *mut ibv_srq_attr, mask: c_int) -> c_int {
        if mask as u32 != IBV_SRQ_LIMIT {
            return libc::EINVAL;
        }
        let request = Request::ArmLimit { queue: (*srq).handle, limit: (*attributes).srq_limit };
        status(Context::of((*srq).context).call(request))
    }

    "1.1" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
        destroy((*srq).context, (*srq).handle, srq.cast::<SharedQueue>())
    }

    "1.1" fn ibv_create_qp(pd: *mut ibv_pd, attributes: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        object(|| {
            let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *attributes;
            let context = (*pd).context;
            let raw = ibv_qp { context, qp_context, pd, send_cq, recv_cq, srq, qp_type, ..Default::default() };
            let (mut pair, context) = (Box::new(Pair { raw, cap, signals_all: sq_sig_all != 0 }), Context::of(context));
            let created = context.create(Blueprint::Pair(PairBlueprint {
                domain: (*pd).handle,
                kind: qp_type,
                send_cq: send_cq.as_ref().ok_or(libc::EINVAL)?.handle,
                receive_cq: recv_cq.as_ref().ok_or(libc::EINVAL)?.handle,
                shared_queue: srq.as_ref().map(|srq| srq.handle),
                send_depth: cap.max_send_wr,
                receive_depth: cap.max_recv_wr,
                sges: cap.max_send_sge.max(cap.max_recv_sge),
                inline: cap.max_inline_data,
                cookie: &raw mut *pair as u64,
            }))?;
            (pair.raw.handle, pair.raw.qp_num) = (created.id, created.number);
            let queues = [(WorkQueue::Send(created.id), cap.max_send_wr), (WorkQueue::Receive(created.id), cap.max_recv_wr)];
            context.room.lock().unwrap().extend(queues);
            Ok(pair)
        })
    }

    "1.1" fn ibv_modify_qp(qp: *mut ibv_qp, new: *mut ibv_qp_attr, mask: c_int) -> c_int {
        let (new, mask) = (&*new, mask as u32);
        let attributes = Attributes {
            state: new.qp_state,
            access: new.qp_access_flags,
            pkey_index: new.pkey_index,
            port: new.port_num,
            qkey: new.qkey,
            path: path(&new.ah_attr),
            mtu: new.path_mtu,
            timeout: new.timeout,
            retries: new.retry_cnt,
            rnr_retries: new.rnr_retry,
            rnr_timer: new.min_rnr_timer,
            receive_psn: new.rq_psn,
            send_psn: new.sq_psn,
            reads_out: new.max_rd_atomic,
            reads_in: new.max_dest_rd_atomic,
            destination: new.dest_qp_num,
        };
        let answer = Context::of((*qp).context).call(Request::Modify { pair: (*qp).handle, mask, attributes });
        if answer.is_ok() && mask & IBV_QP_STATE != 0 {
            (*qp).state = new.qp_state;
        }
        status(answer)
    }

    "1.1" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
        destroy((*qp).context, (*qp).handle, qp.cast::<Pair>())
    }

    "1.1" fn ibv_create_ah(pd: *mut ibv_pd, attributes: *mut ibv_ah_attr) -> *mut ibv_ah {
        object(|| {
            let ibv_pd { context, handle: domain } = *pd;
            let handle = Context::of(context).create(Blueprint::AddressHandle { domain, path: path(&*attributes) })?.id;
            Ok(Box::new(ibv_ah { context, pd, handle }))
        })
    }

    "1.1" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
        destroy((*ah).context, (*ah).handle, ah)
    }
}
