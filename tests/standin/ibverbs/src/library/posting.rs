//! The data path: posting work requests, and polling for completions.
//!
//! A place in a work queue is free again only once a completion at or behind it has been polled.

use super::{
    Context,
    objects::{CompletionQueue, Pair, SharedQueue},
    status,
};
use crate::{
    Call,
    completions::WorkQueue,
    protocol::{Answer, Id, Receive, Request, Sge, Target, Work},
};
use partita_ibverbs_sys::*;
use std::{ffi::c_int, slice};

pub fn operations() -> ibv_context_ops {
    ibv_context_ops {
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        post_srq_recv: Some(post_srq_recv),
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        ..Default::default()
    }
}

impl Context {
    fn take_place(&self, queue: WorkQueue) -> Answer<()> {
        let mut room = self.room.lock().unwrap();
        let room = room.get_mut(&queue).ok_or(libc::EINVAL)?;
        *room = room.checked_sub(1).ok_or(libc::ENOMEM)?;
        Ok(())
    }

    unsafe fn sges(&self, list: *mut ibv_sge, count: c_int, most: u32) -> Answer<Vec<Sge>> {
        if count as u32 > most {
            return Err(libc::EINVAL);
        }
        let sges = (0..count as usize).map(|index| *list.add(index));
        if sges.clone().any(|sge| sge.length == 0) {
            self.violation("a scatter-gather entry is empty, which some NICs take for 2 GiB");
        }
        Ok(sges.map(|sge| Sge { address: sge.addr, len: sge.length, key: sge.lkey }).collect())
    }

    fn fail_on_demand(&self) -> Answer<()> {
        for (fault, calls) in self.faults.lock().unwrap().iter_mut() {
            if fault.strikes(Call::PostSend, calls) {
                return self.send(Request::Injected).and(Err(fault.errno));
            }
        }
        Ok(())
    }

    unsafe fn work(&self, pair: &Pair, request: &ibv_send_wr) -> Answer<Work> {
        let ibv_send_wr { wr_id: id, opcode, send_flags, wr, .. } = *request;
        let is_atomic = matches!(opcode, IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD);
        let target = match (pair.raw.qp_type, opcode) {
            (IBV_QPT_UD, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM) => {
                let handle = wr.ud.ah.as_ref().ok_or(libc::EINVAL)?.handle;
                Target::Datagram { handle, number: wr.ud.remote_qpn, qkey: wr.ud.remote_qkey }
            }
            (IBV_QPT_RC, _) if is_atomic && self.device.atomics => {
                let (address, key) = (wr.atomic.remote_addr, wr.atomic.rkey);
                Target::Memory { address, key, compare_add: wr.atomic.compare_add, swap: wr.atomic.swap }
            }
            (IBV_QPT_RC, ..=IBV_WR_RDMA_READ) => {
                Target::Memory { address: wr.rdma.remote_addr, key: wr.rdma.rkey, compare_add: 0, swap: 0 }
            }
            _ => return Err(libc::EINVAL),
        };
        let sges = self.sges(request.sg_list, request.num_sge, pair.cap.max_send_sge)?;
        let flags = send_flags | if pair.signals_all { IBV_SEND_SIGNALED } else { 0 };
        let immediate = request.__bindgen_anon_1.imm_data;
        let mut work = Work { id, opcode, flags, immediate, sges, inline: None, target };
        if flags & IBV_SEND_INLINE != 0 {
            if is_atomic || opcode == IBV_WR_RDMA_READ || work.len() > pair.cap.max_inline_data.into() {
                return Err(libc::EINVAL);
            }
            let bytes = |sge: &Sge| slice::from_raw_parts(sge.address as *const u8, sge.len as usize);
            work.inline = Some(work.sges.iter().map(bytes).collect::<Vec<_>>().concat());
        }
        if pair.raw.state < IBV_QPS_RTS {
            return Err(libc::EINVAL);
        }
        self.take_place(WorkQueue::Send(pair.raw.handle)).map(|()| work)
    }

    unsafe fn post_receives(&self, queue: Id, most: u32, first: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int {
        let (mut chain, mut next, mut outcome) = (Vec::new(), first, Ok(()));
        while let (Some(request), Ok(())) = (next.as_ref(), outcome) {
            outcome = self.sges(request.sg_list, request.num_sge, most).and_then(|sges| {
                self.take_place(WorkQueue::Receive(queue))?;
                chain.push(Receive { id: request.wr_id, sges });
                next = request.next;
                Ok(())
            });
        }
        *bad = next;
        status(self.send(Request::PostReceive { queue, chain }).and(outcome))
    }
}

/// The requests before a bad one are posted.
unsafe extern "C" fn post_send(qp: *mut ibv_qp, first: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int {
    let (context, pair) = (Context::of((*qp).context), &*qp.cast::<Pair>());
    let (mut chain, mut next) = (Vec::new(), first);
    let mut outcome = if pair.raw.qp_type == IBV_QPT_RC { context.fail_on_demand() } else { Ok(()) };
    while let (Some(request), Ok(())) = (next.as_ref(), outcome) {
        outcome = context.work(pair, request).map(|work| {
            chain.push(work);
            next = request.next;
        });
    }
    *bad = next;
    status(context.send(Request::PostSend { pair: pair.raw.handle, chain }).and(outcome))
}

unsafe extern "C" fn post_recv(qp: *mut ibv_qp, first: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int {
    let Pair { raw, cap, .. } = &*qp.cast::<Pair>();
    if raw.state == IBV_QPS_RESET || !raw.srq.is_null() {
        *bad = first;
        return libc::EINVAL;
    }
    Context::of(raw.context).post_receives(raw.handle, cap.max_recv_sge, first, bad)
}

unsafe extern "C" fn post_srq_recv(srq: *mut ibv_srq, first: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int {
    let SharedQueue { raw, sges } = &*srq.cast::<SharedQueue>();
    Context::of(raw.context).post_receives(raw.handle, *sges, first, bad)
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: c_int, into: *mut ibv_wc) -> c_int {
    let (context, ring) = (Context::of((*cq).context), &(*cq.cast::<CompletionQueue>()).ring);
    if ring.is_empty() {
        return 0;
    }
    let (mut room, mut count) = (context.room.lock().unwrap(), 0);
    while let Some(entry) = (count < most).then(|| ring.pop()).flatten() {
        room.entry(entry.queue).and_modify(|room| *room += entry.freed);
        if !context.device.erases_completions || room.contains_key(&WorkQueue::Send(entry.pair)) {
            into.add(count as usize).write(entry.completion);
            count += 1;
        }
    }
    count
}

unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    (*cq.cast::<CompletionQueue>()).ring.arm(solicited_only != 0);
    0
}
