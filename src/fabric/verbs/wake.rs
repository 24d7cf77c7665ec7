//! What wakes the progress thread: a solicited completion, a failed one, or the shared receive queue running low.

use super::{ibv::Queues, nic::Nic};
use crate::{Result, error::error, fabric::WakeSource};
use partita_ibverbs_sys::*;
use rustix::{event::epoll, io::ioctl_fionbio};
use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

/// The device's events. A failure to arm one is ignored: it only loses a wake-up, and every sleep has a timeout.
pub struct DeviceEvents {
    /// An epoll set of the device's two event descriptors, which do not block.
    epoll: OwnedFd,
    queues: Arc<Queues>,
    receive_limit: u32,
}

impl DeviceEvents {
    pub fn new(nic: &Nic) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).and_then(|set| {
            for source in nic.queues.event_descriptors() {
                ioctl_fionbio(source, true)?;
                epoll::add(&set, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
            Ok(set)
        });
        let epoll = epoll.map_err(|cause| error!(Resources, "cannot watch the device: {cause}; raise `ulimit -n`"))?;
        let receive_limit = nic.receive_depth / 4;
        nic.queues.arm_completions();
        nic.queues.arm_receive_limit(receive_limit);
        Ok(Self { epoll, queues: nic.queues.clone(), receive_limit })
    }
}

impl WakeSource for DeviceEvents {
    fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn clear(&mut self) {
        self.queues.arm_completions();
        while let Some((event, what)) = self.queues.take_event() {
            match event {
                IBV_EVENT_SRQ_LIMIT_REACHED => self.queues.arm_receive_limit(self.receive_limit),
                IBV_EVENT_PORT_ERR | IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => {
                    log::warn!("the RDMA device reports: {what}; check the link and `dmesg`");
                }
                _ => log::debug!("the RDMA device reports: {what}"),
            }
        }
    }
}
