//! What the progress thread sleeps on: solicited completions, failed ones, and the shared receive queue running low.

use super::{nic::Nic, objects::string};
use crate::{Result, error::error, fabric::WakeSource};
use partita_ibverbs_sys::*;
use rustix::{event::epoll, io::ioctl_fionbio};
use std::{
    ffi::c_int,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr,
};

/// It borrows the objects of a [`Nic`], which outlives it.
pub struct Bell {
    either: OwnedFd,
    library: &'static Library,
    context: *mut ibv_context,
    channel: *mut ibv_comp_channel,
    cq: *mut ibv_cq,
    srq: *mut ibv_srq,
    low: u32,
}

// SAFETY: libibverbs lets any thread make these calls, also while another posts or polls.
unsafe impl Send for Bell {}

impl Bell {
    pub fn new(nic: &Nic) -> Result<Self> {
        let (context, channel) = (nic.context.as_ptr(), nic.channel.as_ptr());
        // SAFETY: both objects are live, and so are their descriptors.
        let sources = unsafe { [(*channel).fd, (*context).async_fd].map(|fd| BorrowedFd::borrow_raw(fd)) };
        let either = epoll::create(epoll::CreateFlags::CLOEXEC).and_then(|either| {
            for source in sources {
                ioctl_fionbio(source, true)?;
                epoll::add(&either, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
            Ok(either)
        });
        let bell = Self {
            either: either.map_err(|cause| error!(Resources, "cannot watch the device: {cause}; raise `ulimit -n`"))?,
            library: nic.domain.library,
            context,
            channel,
            cq: nic.cq.as_ptr(),
            srq: nic.srq.as_ptr(),
            low: nic.receive_depth / 4,
        };
        bell.watch_completions();
        bell.watch_receives();
        Ok(bell)
    }

    /// Arming that fails, here or below, only loses wake-ups.
    fn watch_completions(&self) {
        // SAFETY: the queue is live, and `Nic::open` saw that the call exists.
        unsafe { (*self.context).ops.req_notify_cq.unwrap_unchecked()(self.cq, 1) };
    }

    fn watch_receives(&self) {
        let mut attributes = ibv_srq_attr { srq_limit: self.low, ..Default::default() };
        // SAFETY: the queue is live.
        unsafe { (self.library.ibv_modify_srq)(self.srq, &mut attributes, IBV_SRQ_LIMIT as c_int) };
    }
}

impl WakeSource for Bell {
    fn fd(&self) -> BorrowedFd<'_> {
        self.either.as_fd()
    }

    fn clear(&mut self) {
        let library = self.library;
        // SAFETY: the objects are live, neither descriptor blocks, and every event is acknowledged once.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel, &mut ptr::null_mut(), &mut ptr::null_mut()) == 0 {
                (library.ibv_ack_cq_events)(self.cq, 1);
            }
            self.watch_completions();
            let mut event = ibv_async_event::default();
            while (library.ibv_get_async_event)(self.context, &mut event) == 0 {
                (library.ibv_ack_async_event)(&mut event);
                let what = || string((library.ibv_event_type_str)(event.event_type));
                match event.event_type {
                    IBV_EVENT_SRQ_LIMIT_REACHED => self.watch_receives(),
                    IBV_EVENT_PORT_ERR | IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => {
                        log::warn!("the RDMA device reports: {}; check the link and `dmesg`", what());
                    }
                    _ => log::debug!("the RDMA device reports: {}", what()),
                }
            }
        }
    }
}
