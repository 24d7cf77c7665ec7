//! One reliable endpoint with tagged messages: all calls into libfabric's objects.

#![allow(unsafe_code)]

use super::{
    library::{Library, Offer},
    packet::Packet,
    transfer::{Payload, Transfer},
};
use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::Local,
};
use partita_libfabric_sys as sys;
use slab::Slab;
use std::{
    mem::{self, MaybeUninit},
    ptr::{NonNull, null_mut},
};

/// The longest name of an endpoint.
const MAX_NAME: usize = 256;

/// Calls a function from one of an object's tables. It answers "not implemented" if the provider left it out.
macro_rules! call {
    ($table:expr => $function:ident($($argument:expr),*)) => {
        match (*$table).$function {
            Some(function) => function($($argument),*) as isize,
            None => -(libc::ENOSYS as isize),
        }
    };
}

/// A peer's entry in the address vector.
#[derive(Clone, Copy)]
pub struct AvIndex(sys::fi_addr_t);

/// The scratch space that a provider may use for one transfer, and the transfer's index in the table.
#[repr(C)]
struct Context {
    provider: MaybeUninit<sys::fi_context2>,
    index: usize,
}

/// An endpoint, and the transfers that its provider holds.
pub struct Endpoint {
    library: &'static Library,
    /// Every open object, oldest first. Empty once the endpoint is closed.
    objects: Vec<*mut sys::fid>,
    endpoint: *mut sys::fid_ep,
    addresses: *mut sys::fid_av,
    queue: *mut sys::fid_cq,
    transfers: Slab<Transfer>,
    /// One for each index that `transfers` has ever used.
    contexts: Vec<NonNull<Context>>,
    /// The longest transfer.
    pub max_transfer: usize,
    /// The bits of a tag that the provider carries.
    pub tag_mask: u64,
}

// SAFETY: a domain may be used from any thread, by one at a time.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(offer: &Offer, ranks: usize) -> Result<Self> {
        let (library, info) = (offer.library(), offer.info());
        // SAFETY: the offer keeps its entry alive.
        let limits = unsafe { &*(*info).ep_attr };
        let mut this = Self {
            library,
            objects: Vec::new(),
            endpoint: null_mut(),
            addresses: null_mut(),
            queue: null_mut(),
            transfers: Slab::new(),
            contexts: Vec::new(),
            max_transfer: limits.max_msg_size,
            tag_mask: u64::MAX.checked_shr(limits.mem_tag_format.leading_zeros()).unwrap_or(u64::MAX >> 1),
        };
        let check = |code: isize, step: &str| -> Result<()> {
            let (name, interface) = (&offer.provider.name, &offer.provider.interface);
            ensure!(code == 0, Transport, "cannot {step} of {name} on {interface}: {}", failure(library, code));
            Ok(())
        };
        let (mut fabric, mut domain) = (null_mut(), null_mut());
        // SAFETY: each object is used only once it is open, and begins with its `fid`. Zero attributes are defaults.
        unsafe {
            check((library.0.fi_fabric)((*info).fabric_attr, &mut fabric, null_mut()) as isize, "open the fabric")?;
            this.objects.push(fabric.cast());
            check(call!((*fabric).ops => domain(fabric, info, &mut domain, null_mut())), "open the domain")?;
            this.objects.push(domain.cast());
            let make = (*domain).ops;

            let mut wanted = sys::fi_av_attr { type_: sys::FI_AV_TABLE, count: ranks.min(64), ..mem::zeroed() };
            check(call!(make => av_open(domain, &mut wanted, &mut this.addresses, null_mut())), "open the addresses")?;
            this.objects.push(this.addresses.cast());

            // Without a wait object, a completion costs the provider no system call.
            let mut wanted =
                sys::fi_cq_attr { format: sys::FI_CQ_FORMAT_MSG, wait_obj: sys::FI_WAIT_NONE, ..mem::zeroed() };
            check(call!(make => cq_open(domain, &mut wanted, &mut this.queue, null_mut())), "open the queue")?;
            this.objects.push(this.queue.cast());

            check(call!(make => endpoint(domain, info, &mut this.endpoint, null_mut())), "open an endpoint")?;
            let endpoint = this.endpoint.cast::<sys::fid>();
            this.objects.push(endpoint);
            let both = (sys::FI_SEND | sys::FI_RECV).into();
            check(call!((*endpoint).ops => bind(endpoint, this.addresses.cast(), 0)), "bind the addresses")?;
            check(call!((*endpoint).ops => bind(endpoint, this.queue.cast(), both)), "bind the queue")?;
            check(
                call!((*endpoint).ops => control(endpoint, sys::FI_ENABLE as i32, null_mut())),
                "enable an endpoint",
            )?;
        }
        Ok(this)
    }

    pub fn is_open(&self) -> bool {
        !self.objects.is_empty()
    }

    fn require_open(&self) -> Result<()> {
        ensure!(self.is_open(), Transport, "the libfabric endpoint was closed to stop a transfer with a lost peer");
        Ok(())
    }

    /// What peers pass to [`Endpoint::insert`].
    pub fn name(&self) -> Result<Vec<u8>> {
        self.require_open()?;
        let (mut name, mut len) = (vec![0_u8; MAX_NAME], MAX_NAME);
        // SAFETY: the endpoint is open, and `len` is the buffer's length.
        let code =
            unsafe { call!((*self.endpoint).cm => getname(self.endpoint.cast(), name.as_mut_ptr().cast(), &mut len)) };
        ensure!(code == 0, Transport, "libfabric cannot name the endpoint: {}", failure(self.library, code));
        name.truncate(len);
        Ok(name)
    }

    pub fn insert(&mut self, name: &[u8]) -> Result<AvIndex> {
        self.require_open()?;
        ensure!(name.len() < MAX_NAME, Transport, "an address of {} bytes is too long", name.len());
        // The provider reads as much as its format implies, whatever the peer sent.
        let mut padded = [0_u64; MAX_NAME / 8];
        bytemuck::cast_slice_mut(&mut padded)[..name.len()].copy_from_slice(name);
        let (table, name, mut address) = (self.addresses, padded.as_ptr().cast(), sys::FI_ADDR_UNSPEC);
        // SAFETY: the vector is open, and `padded` is longer than any address.
        let inserted = unsafe { call!((*table).ops => insert(table, name, 1, &mut address, 0, null_mut())) };
        ensure!(inserted == 1, Transport, "libfabric refuses the peer's address");
        Ok(AvIndex(address))
    }

    /// Starts to send a packet. It comes back if the provider has no room or no connection yet.
    #[inline(always)]
    pub fn send_packet(&mut self, peer: Rank, to: AvIndex, tag: u64, packet: Packet) -> Result<Option<Packet>> {
        let bytes = Local::new(packet.bytes().as_ptr(), packet.bytes().len());
        // SAFETY: the table of transfers owns the packet until the send ends.
        if !unsafe { self.post(Some(to), tag, bytes) }? {
            return Ok(Some(packet));
        }
        self.transfers.insert(if packet.has_frames() {
            Transfer::Send(peer, packet)
        } else {
            Transfer::Credit(packet)
        });
        Ok(None)
    }

    /// Posts a receive for any peer's packet. The buffer comes back if the provider has no room.
    #[inline]
    pub fn receive_packet(&mut self, tag: u64, mut packet: Packet) -> Result<Option<Packet>> {
        // SAFETY: the table of transfers owns the packet until the receive ends.
        if !unsafe { self.post(None, tag, packet.buffer()) }? {
            return Ok(Some(packet));
        }
        self.transfers.insert(Transfer::Receive(packet));
        Ok(None)
    }

    /// Sends a payload `to` a peer, or with `None` posts its receive. Returns whether the provider had room.
    pub fn post_payload(&mut self, to: Option<AvIndex>, payload: Payload) -> Result<bool> {
        assert!(to.is_some() || payload.bytes.is_writable());
        // SAFETY: the bytes are lent, and the backend stops a payload before it gives them back early.
        let is_posted = unsafe { self.post(to, payload.tag, payload.bytes.local()) }?;
        if is_posted {
            self.transfers.insert(Transfer::Payload(payload));
        }
        Ok(is_posted)
    }

    /// Posts a send, or a receive from any peer. If it returns true, the caller inserts the transfer into the table.
    ///
    /// # Safety
    /// The bytes stay valid until the transfer ends or the endpoint is closed.
    #[inline(always)]
    unsafe fn post(&mut self, to: Option<AvIndex>, tag: u64, Local { ptr, len, .. }: Local) -> Result<bool> {
        self.require_open()?;
        let index = self.transfers.vacant_key();
        if index == self.contexts.len() {
            self.contexts.push(Box::leak(Box::new(Context { provider: MaybeUninit::uninit(), index })).into());
        }
        let (ep, context, any) = (self.endpoint, self.contexts[index].as_ptr().cast(), sys::FI_ADDR_UNSPEC);
        // SAFETY: the endpoint is open, the context is unused, and the caller vouches for the bytes.
        let code = unsafe {
            match to {
                Some(to) => call!((*ep).tagged => send(ep, ptr.cast(), len, null_mut(), to.0, tag, context)),
                None => call!((*ep).tagged => recv(ep, ptr.cast(), len, null_mut(), any, tag, 0, context)),
            }
        };
        match code {
            0 => Ok(true),
            _ if code.unsigned_abs() == sys::FI_EAGAIN as usize => Ok(false),
            _ => Err(error!(Transport, "libfabric refuses a transfer: {}", failure(self.library, code))),
        }
    }

    /// Lets the provider progress, and hands out each completed transfer with the length received. Returns true if the
    /// next completion is a failure, which [`Endpoint::take_failure`] must take.
    #[inline(always)]
    pub fn poll(&mut self, mut finished: impl FnMut(Transfer, usize)) -> bool {
        const BATCH: usize = 32;
        let queue = self.queue;
        let mut entries = [const { MaybeUninit::<sys::fi_cq_msg_entry>::uninit() }; BATCH];
        while self.is_open() {
            // SAFETY: the queue is open and has this format.
            let count = unsafe { call!((*queue).ops => read(queue, entries.as_mut_ptr().cast(), BATCH)) };
            let Some(filled) = entries.get(..count as usize) else { return count == -(sys::FI_EAVAIL as isize) };
            for entry in filled {
                // SAFETY: the provider filled `count` entries.
                let entry = unsafe { entry.assume_init_ref() };
                // SAFETY: a successful completion carries the context that its transfer was posted with.
                let context = unsafe { entry.op_context.cast::<Context>().as_ref() };
                if let Some(mut transfer) = context.and_then(|context| self.transfers.try_remove(context.index)) {
                    if let Transfer::Receive(packet) = &mut transfer {
                        // SAFETY: the provider has filled that much of the buffer.
                        unsafe { packet.set_len(entry.len) };
                    }
                    finished(transfer, entry.len);
                }
            }
            if filled.len() < BATCH {
                break;
            }
        }
        false
    }

    /// Takes a failed transfer and the cause. The transfer is `None` if it was the provider's own.
    #[cold]
    pub fn take_failure(&mut self) -> Option<(Option<Transfer>, String)> {
        // Later versions of the entry have more fields.
        let mut room = [0_u64; 32];
        let entry = room.as_mut_ptr().cast::<sys::fi_cq_err_entry>();
        let queue = self.is_open().then_some(self.queue)?;
        // SAFETY: the queue is open, and zeroes are a valid entry.
        let (count, entry) = unsafe { (call!((*queue).ops => readerr(queue, entry, 0)), &*entry) };
        // A failure of the provider's own transfers may carry any context.
        let index = self.contexts.iter().position(|context| context.as_ptr().cast() == entry.op_context);
        (count > 0).then(|| {
            (index.and_then(|index| self.transfers.try_remove(index)), failure(self.library, entry.err as isize))
        })
    }

    /// The payloads that the provider holds.
    pub fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.transfers
            .iter()
            .filter_map(|(_, it)| if let Transfer::Payload(payload) = it { Some(payload) } else { None })
    }

    /// Cancels the receives of the chosen payloads. Those that have begun may go on.
    pub fn cancel_receives(&mut self, is_chosen: impl Fn(&Payload) -> bool) {
        for (index, transfer) in &self.transfers {
            if matches!(transfer, Transfer::Payload(payload) if payload.is_incoming() && is_chosen(payload)) {
                let context = self.contexts[index].as_ptr().cast();
                // SAFETY: there are transfers only while the endpoint is open.
                unsafe { call!((*self.endpoint).ops => cancel(self.endpoint.cast(), context)) };
            }
        }
    }

    /// Ends every transfer and connection. The provider touches no memory afterwards.
    pub fn close(&mut self) {
        while let Some(object) = self.objects.pop() {
            // SAFETY: the object is open, and those that depend on it are closed.
            let code = unsafe { call!((*object).ops => close(object)) };
            if code != 0 {
                log::debug!("libfabric cannot close an object: {}", failure(self.library, code));
            }
        }
        self.transfers.clear();
    }

    /// Leaves the objects open until the process ends, and leaks the buffers and contexts that the provider holds.
    pub fn abandon(&mut self) {
        self.objects.clear();
        self.contexts.clear();
        mem::forget(mem::take(&mut self.transfers));
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
        for context in self.contexts.drain(..) {
            // SAFETY: it was leaked from a box, and the provider has let go of it.
            drop(unsafe { Box::from_raw(context.as_ptr()) });
        }
    }
}

#[cold]
fn failure(library: &Library, code: isize) -> String {
    let cure = match code.unsigned_abs() as i32 {
        libc::EMFILE => "; each peer needs a descriptor, so raise the limit with `ulimit -n`",
        libc::ENOMEM => "; if the provider registers memory, raise the limit with `ulimit -l`",
        _ => "",
    };
    format!("{}{cure}", library.error_text(code))
}
