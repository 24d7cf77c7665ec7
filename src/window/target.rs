//! One member of a window, as an origin sees it.

#![allow(unsafe_code)]

use super::{control::Control, epoch::EpochCell, method::Method, wire::Address};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

pub(super) struct Target {
    /// Where its part and its control words are mapped. Each is null before the first use, and if it cannot be mapped.
    data: AtomicPtr<u8>,
    control: AtomicPtr<u8>,
    /// Its [`Method`], or 0 before the first use.
    method: AtomicU8,
    pub epoch: EpochCell,
    pub address: Address,
}

impl Target {
    pub fn new(address: Address) -> Self {
        let (data, control, method, epoch) = Default::default();
        Self { data, control, method, epoch, address }
    }

    /// Threads that race to the first use all store the same values. The stores pair with the loads below.
    pub fn set(&self, data: Option<*mut u8>, control: Option<*mut u8>, offload: bool) {
        self.data.store(data.unwrap_or_default(), Ordering::Release);
        self.control.store(control.unwrap_or_default(), Ordering::Release);
        let method = match data {
            Some(_) => Method::Mapped,
            None if offload && control.is_none() => Method::Nic,
            None => Method::Messages,
        };
        self.method.store(method as u8, Ordering::Release);
    }

    /// Whether its address is known. Only then may its epoch change, or a connection be made.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.address.unit != 0
    }

    #[inline]
    pub fn has_method(&self) -> bool {
        self.method.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub fn uses(&self, method: Method) -> bool {
        self.method.load(Ordering::Acquire) == method as u8
    }

    /// The first byte of its part, if the method is [`Method::Mapped`].
    #[inline(always)]
    pub fn data(&self) -> Option<*mut u8> {
        Some(self.data.load(Ordering::Acquire)).filter(|data| !data.is_null())
    }

    #[inline]
    pub fn control(&self) -> Option<Control> {
        let base = self.control.load(Ordering::Acquire);
        // SAFETY: the engine keeps its mappings, and the target its words until all members have freed the window.
        (!base.is_null()).then(|| unsafe { Control::new(base) })
    }
}
