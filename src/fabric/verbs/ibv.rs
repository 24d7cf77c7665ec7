//! Owners of libibverbs objects, and the calls on them.
//!
//! An object must be destroyed before those that it was made from. So it holds a reference to them, in a later field.

#![allow(unsafe_code)]

use super::failure::{Attempt, Failure, check};
use crate::{
    Result,
    error::{ensure, error},
};
use partita_ibverbs_sys::*;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::{
    ffi::{CStr, c_char, c_int},
    fmt::Display,
    io,
    ops::Range,
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    slice,
    sync::Arc,
};

/// An object that is destroyed on drop.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs lets any thread use or destroy an object.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: libibverbs lets several threads use an object at once.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that makes an object, or sets `errno` and returns null.
    ///
    /// # Safety
    /// `object` is null, or it is new and `destroy` ends it.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        action: impl Display,
    ) -> Attempt<Self> {
        let object = NonNull::new(object).ok_or_else(|| Failure::new(io::Error::last_os_error(), action))?;
        Ok(Self { object, destroy })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Copies a string that the library owns.
///
/// # Safety
/// `text` ends in a NUL.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: by this function's contract.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// The immediate data of a receive's completion.
#[inline]
pub fn immediate_data(completion: &ibv_wc) -> u32 {
    // SAFETY: both members of the union are plain words.
    u32::from_be(unsafe { completion.__bindgen_anon_1.imm_data })
}

/// An open device and its protection domain.
pub struct Domain {
    pub device: String,
    library: &'static Library,
    pd: Owned<ibv_pd>,
    context: Owned<ibv_context>,
}

impl Domain {
    pub fn new(library: &'static Library, device: String, context: Owned<ibv_context>) -> Attempt<Arc<Self>> {
        let action = "allocate a protection domain";
        // SAFETY: the context is open, and the domain is new.
        let pd = unsafe { Owned::new((library.ibv_alloc_pd)(context.as_ptr()), library.ibv_dealloc_pd, action) }?;
        Ok(Arc::new(Self { device, library, pd, context }))
    }

    /// Registers memory.
    ///
    /// # Safety
    /// The memory stays mapped while anything uses the registration.
    pub unsafe fn register(self: &Arc<Self>, base: *mut u8, len: usize, access: ibv_access_flags) -> Attempt<Mr> {
        // SAFETY: the domain is live, the caller vouches for the memory, and the region is new.
        unsafe {
            let mr = (self.library.ibv_reg_mr)(self.pd.as_ptr(), base.cast(), len, access as c_int);
            let owner = Owned::new(mr, self.library.ibv_dereg_mr, format_args!("register {} KiB", len.div_ceil(1024)))?;
            Ok(Mr { lkey: (*mr).lkey, rkey: (*mr).rkey, _owner: (owner, self.clone()) })
        }
    }

    /// Maps and registers zeroed pages.
    pub fn allocate(self: &Arc<Self>, len: usize, access: ibv_access_flags) -> Attempt<Memory> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let base = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, protection, MapFlags::PRIVATE) }
            .map_err(|cause| error!(Resources, "cannot map {len} bytes: {cause}"))?;
        let pages = Pages { base: base.cast(), len };
        // SAFETY: `Memory` drops the registration before the pages.
        Ok(Memory { mr: unsafe { self.register(pages.base, len, access) }?, pages })
    }

    pub fn address_handle(self: &Arc<Self>, mut path: ibv_ah_attr, peer: impl Display) -> Attempt<AddressHandle> {
        // SAFETY: the domain is live, and the handle is new.
        let ah = unsafe {
            let ah = (self.library.ibv_create_ah)(self.pd.as_ptr(), &mut path);
            Owned::new(ah, self.library.ibv_destroy_ah, format_args!("find a path to {peer}"))?
        };
        Ok(AddressHandle { ah, _domain: self.clone() })
    }

    pub fn describe_status(&self, status: ibv_wc_status) -> String {
        // SAFETY: the library returns a static string for any status.
        unsafe { string((self.library.ibv_wc_status_str)(status)) }
    }
}

/// A memory region.
pub struct Mr {
    pub lkey: u32,
    pub rkey: u32,
    _owner: (Owned<ibv_mr>, Arc<Domain>),
}

pub struct AddressHandle {
    ah: Owned<ibv_ah>,
    _domain: Arc<Domain>,
}

struct Pages {
    base: *mut u8,
    len: usize,
}

// SAFETY: the mapping belongs to this value alone.
unsafe impl Send for Pages {}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping belongs to this value alone.
        let _ = unsafe { mm::munmap(self.base.cast(), self.len) };
    }
}

/// Registered memory of the backend's own. Its owner does not look at a part that it has handed to the NIC, by a work
/// request or by credit to a peer, until the completion for that part has come.
pub struct Memory {
    pub mr: Mr,
    pages: Pages,
}

impl Memory {
    #[inline]
    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.pages.len);
        self.pages.base.wrapping_add(range.start)
    }

    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range lies in the mapping, and the NIC is not writing it (see the type).
        unsafe { slice::from_raw_parts(self.start_of(&range), range.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the range lies in the mapping, and the NIC is not using it (see the type).
        unsafe { slice::from_raw_parts_mut(self.start_of(&range), range.len()) }
    }

    /// The scatter-gather entry for a range.
    #[inline]
    pub fn sge(&self, range: Range<usize>) -> ibv_sge {
        ibv_sge { addr: self.start_of(&range) as u64, length: range.len() as u32, lkey: self.mr.lkey }
    }
}

/// The shared receive queue and the completion queue, which serve all queue pairs.
pub struct Queues {
    /// The driver's data-path calls. The five that are used are present.
    ops: ibv_context_ops,
    srq: Owned<ibv_srq>,
    cq: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    pub domain: Arc<Domain>,
}

impl Queues {
    /// `vector` chooses the interrupt for completion events, modulo the number that the device has.
    pub fn new(domain: Arc<Domain>, completions: u32, receives: u32, vector: u32) -> Attempt<Arc<Self>> {
        let (library, context) = (domain.library, domain.context.as_ptr());
        // SAFETY: the domain is live. Each object is new, and is dropped before those that it is made from.
        let (ops, channel, cq, srq) = unsafe {
            let channel = (library.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, library.ibv_destroy_comp_channel, "create a completion channel")?;
            let vector = (vector % (*context).num_comp_vectors.max(1) as u32) as c_int;
            let cq = (library.ibv_create_cq)(context, completions as c_int, ptr::null_mut(), channel.as_ptr(), vector);
            let cq = Owned::new(cq, library.ibv_destroy_cq, "create a completion queue")?;
            let attr = ibv_srq_attr { max_wr: receives, max_sge: 1, srq_limit: 0 };
            let mut attributes = ibv_srq_init_attr { attr, ..Default::default() };
            let srq = (library.ibv_create_srq)(domain.pd.as_ptr(), &mut attributes);
            ((*context).ops, channel, cq, Owned::new(srq, library.ibv_destroy_srq, "create a shared receive queue")?)
        };
        if ops.post_send.and(ops.poll_cq).and(ops.post_recv).and(ops.post_srq_recv).and(ops.req_notify_cq).is_none() {
            return Err(error!(Transport, "the driver of {} lacks a data-path call", domain.device).into());
        }
        Ok(Arc::new(Self { ops, srq, cq, channel, domain }))
    }

    /// Creates a queue pair. An RC pair takes its receives from the shared queue.
    pub fn queue_pair(self: &Arc<Self>, qp_type: ibv_qp_type, cap: ibv_qp_cap) -> Attempt<QueuePair> {
        let (library, cq) = (self.domain.library, self.cq.as_ptr());
        let srq = if qp_type == IBV_QPT_RC { self.srq.as_ptr() } else { ptr::null_mut() };
        let mut attributes = ibv_qp_init_attr { send_cq: cq, recv_cq: cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: the queues are live, and the new pair keeps them so.
        unsafe {
            let qp = (library.ibv_create_qp)(self.domain.pd.as_ptr(), &mut attributes);
            let qp = Owned::new(qp, library.ibv_destroy_qp, "create a queue pair")?;
            Ok(QueuePair { number: (*qp.as_ptr()).qp_num, qp, queues: self.clone() })
        }
    }

    /// Posts `N` receives without buffers to the shared queue, as one chain.
    pub fn post_receives<const N: usize>(&self, wr_id: u64) -> Result<()> {
        let mut chain = [ibv_recv_wr { wr_id, ..Default::default() }; N];
        let first = chain.as_mut_ptr();
        // SAFETY: the entries lie in the array, the queue is live, and `new` has checked that the call exists.
        let status = unsafe {
            (1..N).for_each(|next| (*first.add(next - 1)).next = first.add(next));
            self.ops.post_srq_recv.unwrap_unchecked()(self.srq.as_ptr(), first, &mut ptr::null_mut())
        };
        check(status, "post receives").map_err(Failure::into_error)
    }

    /// Appends every completion that has come. The loop ends because nothing is posted meanwhile.
    #[inline]
    pub fn drain(&self, completions: &mut Vec<ibv_wc>) -> Result<()> {
        const BATCH: usize = 32;
        loop {
            completions.reserve(BATCH);
            let spare = completions.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: there is room for a batch, and `new` has checked that the call exists.
            let count = unsafe { self.ops.poll_cq.unwrap_unchecked()(self.cq.as_ptr(), BATCH as c_int, spare) };
            ensure!(count >= 0, Transport, "the completion queue of the RDMA device failed; see `dmesg`");
            // SAFETY: the driver has filled that many.
            unsafe { completions.set_len(completions.len() + count as usize) };
            if (count as usize) < BATCH {
                return Ok(());
            }
        }
    }

    /// The descriptors for completion events and for asynchronous events.
    pub fn event_descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: both objects are live, and so are their descriptors.
        unsafe {
            [(*self.channel.as_ptr()).fd, (*self.domain.context.as_ptr()).async_fd].map(|fd| BorrowedFd::borrow_raw(fd))
        }
    }

    /// Takes the completion events that have come, and asks for one at the next solicited or failed completion.
    pub fn arm_completions(&self) {
        let (library, cq) = (self.domain.library, self.cq.as_ptr());
        // SAFETY: the objects are live, each event is acknowledged once, and `new` has checked that the call exists.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel.as_ptr(), &mut ptr::null_mut(), &mut ptr::null_mut()) == 0 {
                (library.ibv_ack_cq_events)(cq, 1);
            }
            self.ops.req_notify_cq.unwrap_unchecked()(cq, 1);
        }
    }

    /// Asks for an asynchronous event once fewer than `srq_limit` receives are posted.
    pub fn arm_receive_limit(&self, srq_limit: u32) {
        let mut attributes = ibv_srq_attr { srq_limit, ..Default::default() };
        // SAFETY: the queue is live.
        unsafe { (self.domain.library.ibv_modify_srq)(self.srq.as_ptr(), &mut attributes, IBV_SRQ_LIMIT as c_int) };
    }

    /// Takes an asynchronous event, and returns its type and its description.
    pub fn take_event(&self) -> Option<(ibv_event_type, String)> {
        let (library, mut event) = (self.domain.library, ibv_async_event::default());
        // SAFETY: the context is live, the event is acknowledged once, and every type has a static string.
        unsafe {
            ((library.ibv_get_async_event)(self.domain.context.as_ptr(), &mut event) == 0).then(|| {
                (library.ibv_ack_async_event)(&mut event);
                (event.event_type, string((library.ibv_event_type_str)(event.event_type)))
            })
        }
    }
}

pub struct QueuePair {
    pub number: u32,
    qp: Owned<ibv_qp>,
    queues: Arc<Queues>,
}

impl QueuePair {
    /// Moves to `state`, and sets the attributes that `mask` names.
    pub fn modify(&self, state: ibv_qp_state, mask: ibv_qp_attr_mask, mut attributes: ibv_qp_attr) -> Attempt<()> {
        attributes.qp_state = state;
        let (library, mask) = (self.queues.domain.library, (mask | IBV_QP_STATE) as c_int);
        // SAFETY: the queue pair is live, and the attributes hold no pointer.
        check(unsafe { (library.ibv_modify_qp)(self.qp.as_ptr(), &mut attributes, mask) }, "set up a queue pair")
    }

    /// `ibv_post_send`: hands a chain of work requests to the NIC.
    ///
    /// # Safety
    /// The chain is well formed, and the memory that it names stays valid until it completes.
    #[inline]
    pub unsafe fn post_send(&self, first: *mut ibv_send_wr) -> Result<()> {
        // SAFETY: the caller vouches for the chain, and `Queues::new` has checked that the call exists.
        let status =
            unsafe { self.queues.ops.post_send.unwrap_unchecked()(self.qp.as_ptr(), first, &mut ptr::null_mut()) };
        check(status, "post a work request").map_err(Failure::into_error)
    }

    /// Sends a range of `memory` as a solicited datagram, to a path, a queue pair number and a key.
    pub fn send_datagram(
        &self,
        wr_id: u64,
        memory: &Memory,
        range: Range<usize>,
        (path, qpn, qkey): (&AddressHandle, u32, u32),
    ) -> Result<()> {
        let (opcode, send_flags, mut sge) = (IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_SOLICITED, memory.sge(range));
        let mut request =
            ibv_send_wr { wr_id, sg_list: &mut sge, num_sge: 1, opcode, send_flags, ..Default::default() };
        (request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) = (path.ah.as_ptr(), qpn, qkey);
        // SAFETY: the request is complete, and the NIC loses its access to `Memory` before that is unmapped.
        unsafe { self.post_send(&mut request) }
    }

    /// Posts a receive that scatters into two ranges of `memory`.
    pub fn post_receive(&self, wr_id: u64, memory: &Memory, ranges: [Range<usize>; 2]) -> Result<()> {
        let mut sges = ranges.map(|range| memory.sge(range));
        let mut request = ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: sges.as_mut_ptr(), num_sge: 2 };
        // SAFETY: as for `send_datagram`, and `Queues::new` has checked that the call exists.
        let status = unsafe {
            self.queues.ops.post_recv.unwrap_unchecked()(self.qp.as_ptr(), &mut request, &mut ptr::null_mut())
        };
        check(status, "post a receive").map_err(Failure::into_error)
    }
}
