//! One reliable endpoint: opening and closing it, posting transfers, and taking their completions.

#![allow(unsafe_code)]

use super::{
    call::call,
    family::Family,
    library::{Library, Offer},
    packet::Packet,
    plan::Plan,
    registry::{Descriptor, Owners, Registry},
    transfer::{Action, Native, Payload, Piece, Transfer},
    wire::Place,
};
use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::{Local, lent::Lent},
};
use partita_libfabric_sys as sys;
use slab::Slab;
use std::{
    mem::{self, MaybeUninit},
    ptr::{NonNull, null_mut},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// The longest name of an endpoint.
const MAX_NAME: usize = 256;

/// The transfers that an endpoint with a plan has room for from the start.
const USUAL_TRANSFERS: usize = 256;

/// efa's options `FI_OPT_EFA_EMULATED_READ` and `FI_OPT_EFA_EMULATED_WRITE`.
const EFA_EMULATED: [i32; 2] = [-(0xefa << 16) + 1, -(0xefa << 16) + 2];

/// A peer's entry in the address vector.
#[derive(Clone, Copy)]
pub struct AvIndex(sys::fi_addr_t);

/// The scratch space that a provider may use for one transfer, and the transfer's index in the table.
#[repr(C)]
struct Context {
    provider: MaybeUninit<sys::fi_context2>,
    index: usize,
}

impl Context {
    fn allocate(index: usize) -> NonNull<Self> {
        Box::leak(Box::new(Self { provider: MaybeUninit::uninit(), index })).into()
    }
}

/// An endpoint, and the transfers that its provider holds.
pub struct Endpoint {
    library: &'static Library,
    /// Every open object, oldest first. Empty once the endpoint is closed.
    objects: Vec<*mut sys::fid>,
    domain: *mut sys::fid_domain,
    endpoint: *mut sys::fid_ep,
    addresses: *mut sys::fid_av,
    queue: *mut sys::fid_cq,
    transfers: Slab<Transfer>,
    /// One for each index that `transfers` has ever used.
    contexts: Vec<NonNull<Context>>,
    /// The registered memory, which closes with the endpoint.
    registry: Option<Arc<Registry>>,
    /// Regions are bound to the endpoint, and must close before it.
    binds_regions: bool,
    /// A place in a region is named by its address.
    pub has_virtual_addresses: bool,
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
        let (limits, mr_mode) = unsafe { (&*(*info).ep_attr, (*(*info).domain_attr).mr_mode as u32) };
        let mut this = Self {
            library,
            objects: Vec::new(),
            domain: null_mut(),
            endpoint: null_mut(),
            addresses: null_mut(),
            queue: null_mut(),
            transfers: Slab::new(),
            contexts: Vec::new(),
            registry: None,
            binds_regions: mr_mode & sys::FI_MR_ENDPOINT != 0,
            has_virtual_addresses: mr_mode & sys::FI_MR_VIRT_ADDR != 0,
            max_transfer: limits.max_msg_size,
            tag_mask: u64::MAX.checked_shr(limits.mem_tag_format.leading_zeros()).unwrap_or(u64::MAX >> 1),
        };
        let check = |code: isize, step: &str| -> Result<()> {
            let (name, interface) = (&offer.provider.name, &offer.provider.interface);
            ensure!(code == 0, Transport, "cannot {step} of {name} on {interface}: {}", library.failure(code));
            Ok(())
        };
        let (mut fabric, mut domain) = (null_mut(), null_mut());
        // SAFETY: each object is used only once it is open, and begins with its `fid`. Zero attributes are defaults.
        unsafe {
            check((library.0.fi_fabric)((*info).fabric_attr, &mut fabric, null_mut()) as isize, "open the fabric")?;
            this.objects.push(fabric.cast());
            check(call!((*fabric).ops => domain(fabric, info, &mut domain, null_mut())), "open the domain")?;
            this.objects.push(domain.cast());
            this.domain = domain;
            let make = (*domain).ops;

            // The vectors of the socket providers grow by this many entries. Others may take it as their limit.
            let count = if offer.provider.uses_sockets() { ranks.min(64) } else { ranks };
            let mut wanted = sys::fi_av_attr { type_: sys::FI_AV_TABLE, count, ..mem::zeroed() };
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
            let step = match Family::of(&offer.provider.name) {
                Family::Verbs => "enable an endpoint, whose queues grow with FI_UNIVERSE_SIZE,",
                _ => "enable an endpoint",
            };
            check(call!((*endpoint).ops => control(endpoint, sys::FI_ENABLE as i32, null_mut())), step)?;
        }
        Ok(this)
    }

    /// Narrows a plan to what the device can do, and makes the registry. `offer` is the one that was opened, and
    /// nothing has been posted yet.
    pub fn prepare(
        &mut self,
        offer: &Offer,
        plan: Plan,
        rank: Rank,
        register_from: Option<usize>,
    ) -> (Plan, Arc<Registry>) {
        let (family, endpoint, domain) = (Family::of(&offer.provider.name), self.endpoint, self.domain);
        let is_emulated = |option| {
            let (mut value, mut len, level) = (0_u8, 1, sys::FI_OPT_ENDPOINT as i32);
            let answer = (&raw mut value).cast();
            // SAFETY: the endpoint is open, and the option is a C `bool`.
            unsafe {
                call!((*endpoint).ops => getopt(endpoint.cast(), level, option, answer, &mut len)) != 0 || value != 0
            }
        };
        let has_atomic = |(op, flags)| {
            let mut limits = sys::fi_atomic_attr { count: 0, size: 0 };
            // SAFETY: the domain is open.
            unsafe { call!((*domain).ops => query_atomic(domain, sys::FI_UINT64, op, &mut limits, flags)) == 0 }
        };
        let atomics = [(sys::FI_SUM, 0), (sys::FI_SUM, sys::FI_FETCH_ATOMIC), (sys::FI_CSWAP, sys::FI_COMPARE_ATOMIC)];
        let offload = plan.offload && !(family == Family::Efa && EFA_EMULATED.into_iter().any(is_emulated));
        let nic_atomics = plan.nic_atomics && atomics.into_iter().all(has_atomic);
        // The number of transfers in flight varies with timing, and would keep reaching new heights for a while.
        self.transfers.reserve(USUAL_TRANSFERS);
        self.contexts.extend((0..USUAL_TRANSFERS).map(Context::allocate));
        let owners = Owners { domain, endpoint: self.binds_regions.then_some(endpoint) };
        // SAFETY: an offer with a plan is thread-safe, and `close` and `abandon` pass themselves on to the registry.
        let registry =
            unsafe { Registry::new(self.library, rank, family, &*(*offer.info()).domain_attr, owners, register_from) };
        (Plan { offload, nic_atomics, ..plan }, self.registry.insert(Arc::new(registry)).clone())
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
        ensure!(code == 0, Transport, "libfabric cannot name the endpoint: {}", self.library.failure(code));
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
        if !unsafe { self.post(Some(to), tag, bytes, Descriptor::NONE) }? {
            return Ok(Some(packet));
        }
        self.transfers.insert(if packet.has_frames() {
            Transfer::Send(peer, packet)
        } else {
            Transfer::Unawaited(packet)
        });
        Ok(None)
    }

    /// Posts a receive for any peer's packet. The buffer comes back if the provider has no room.
    #[inline]
    pub fn receive_packet(&mut self, tag: u64, mut packet: Packet) -> Result<Option<Packet>> {
        // SAFETY: the table of transfers owns the packet until the receive ends.
        if !unsafe { self.post(None, tag, packet.buffer(), Descriptor::NONE) }? {
            return Ok(Some(packet));
        }
        self.transfers.insert(Transfer::Receive(packet));
        Ok(None)
    }

    /// Sends a payload `to` a peer, or with `None` posts its receive. Returns whether the provider had room.
    pub fn post_payload(&mut self, to: Option<AvIndex>, payload: Payload) -> Result<bool> {
        assert!(to.is_some() || payload.bytes.is_writable());
        // SAFETY: the bytes are lent, and the backend stops a payload before it gives them back early.
        let is_posted = unsafe { self.post(to, payload.tag, payload.bytes.local(), Descriptor::NONE) }?;
        if is_posted {
            self.transfers.insert(Transfer::Payload(payload));
        }
        Ok(is_posted)
    }

    /// Sends the first `len` bytes of a transfer's slot `to` a peer, or with `None` posts a receive into them. The transfer
    /// comes back if the provider has no room.
    pub fn post_slot(&mut self, to: Option<AvIndex>, tag: u64, len: usize, mut it: Native) -> Result<Option<Native>> {
        let (Native::Receive(slot) | Native::Send(_, slot) | Native::Unawaited(slot)) = &mut it else { unreachable!() };
        let bytes = Local::new(slot.bytes()[..len].as_mut_ptr(), len);
        // SAFETY: the table of transfers owns the slot until the transfer ends.
        if !unsafe { self.post(to, tag, bytes, slot.descriptor) }? {
            return Ok(Some(it));
        }
        self.transfers.insert(Transfer::Native(it));
        Ok(None)
    }

    /// Starts an operation on `len` bytes of a peer. The piece comes back if the provider has no room or no connection.
    pub fn post_piece(
        &mut self,
        (to, place): (AvIndex, Place),
        (action, awaits_delivery): (Action, bool),
        len: usize,
        mut piece: Piece,
    ) -> Result<Option<Piece>> {
        let start = match (&mut piece.slot, piece.bytes) {
            (Some(slot), _) => slot.bytes()[..len].as_mut_ptr(),
            (None, Some(bytes))
                if bytes.len() == len && action == [Action::Write, Action::Read][usize::from(bytes.is_writable())] =>
            {
                bytes.local().ptr
            }
            _ => unreachable!("a piece's memory suits its action"),
        };
        let (ep, context, mut descriptor) = (self.endpoint, self.next_context()?, piece.descriptor.0);
        let is_change = matches!(action, Action::Write | Action::Add);
        let flags = sys::FI_COMPLETION | if awaits_delivery && is_change { sys::FI_DELIVERY_COMPLETE } else { 0 };
        let (flags, desc, Place { address: addr, key }) = (flags.into(), &raw mut descriptor, place);
        let (local, remote) =
            (libc::iovec { iov_base: start.cast(), iov_len: len }, sys::fi_rma_iov { addr, len, key });
        let transfer = sys::fi_msg_rma {
            msg_iov: &local,
            desc,
            iov_count: 1,
            addr: to.0,
            rma_iov: &remote,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        let word = |index: usize| sys::fi_ioc { addr: start.wrapping_add(8 * index).cast(), count: 1 };
        let ([mut result, operand, expected], remote) = ([0, 1, 2].map(word), sys::fi_rma_ioc { addr, count: 1, key });
        let atomic = sys::fi_msg_atomic {
            msg_iov: &operand,
            desc,
            iov_count: 1,
            addr: to.0,
            rma_iov: &remote,
            rma_iov_count: 1,
            datatype: sys::FI_UINT64,
            op: if action == Action::CompareSwap { sys::FI_CSWAP } else { sys::FI_SUM },
            context,
            data: 0,
        };
        // SAFETY: the endpoint is open, and the context is unused. The table of transfers owns a slot until the piece ends,
        // and any slot has three words. Other bytes are lent, and the backend stops a piece before it gives them back early.
        let code = unsafe {
            match action {
                Action::Write => call!((*ep).rma => writemsg(ep, &transfer, flags)),
                Action::Read => call!((*ep).rma => readmsg(ep, &transfer, flags)),
                Action::Add => call!((*ep).atomic => writemsg(ep, &atomic, flags)),
                Action::FetchAdd => call!((*ep).atomic => readwritemsg(ep, &atomic, &mut result, desc, 1, flags)),
                Action::CompareSwap => {
                    call!((*ep).atomic => compwritemsg(ep, &atomic, &expected, desc, 1, &mut result, desc, 1, flags))
                }
            }
        };
        if !self.is_taken(code)? {
            return Ok(Some(piece));
        }
        self.transfers.insert(Transfer::Native(Native::Piece(piece)));
        Ok(None)
    }

    /// The context of the transfer that is inserted into the table next.
    #[inline(always)]
    fn next_context(&mut self) -> Result<*mut std::ffi::c_void> {
        self.require_open()?;
        let index = self.transfers.vacant_key();
        if index == self.contexts.len() {
            self.contexts.push(Context::allocate(index));
        }
        Ok(self.contexts[index].as_ptr().cast())
    }

    #[inline(always)]
    fn is_taken(&self, code: isize) -> Result<bool> {
        match code {
            0 => Ok(true),
            _ if code.unsigned_abs() == sys::FI_EAGAIN as usize => Ok(false),
            _ => Err(error!(Transport, "libfabric refuses a transfer: {}", self.library.failure(code))),
        }
    }

    /// Posts a send, or a receive from any peer. If it returns true, the caller inserts the transfer into the table.
    ///
    /// # Safety
    /// The bytes stay valid until the transfer ends or the endpoint is closed.
    #[inline(always)]
    unsafe fn post(&mut self, to: Option<AvIndex>, tag: u64, bytes: Local, descriptor: Descriptor) -> Result<bool> {
        let (ep, context, any) = (self.endpoint, self.next_context()?, sys::FI_ADDR_UNSPEC);
        let Local { ptr, len, .. } = bytes;
        // SAFETY: the endpoint is open, the context is unused, and the caller vouches for the bytes.
        let code = unsafe {
            match to {
                Some(to) => call!((*ep).tagged => send(ep, ptr.cast(), len, descriptor.0, to.0, tag, context)),
                None => call!((*ep).tagged => recv(ep, ptr.cast(), len, descriptor.0, any, tag, 0, context)),
            }
        };
        self.is_taken(code)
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
            (index.and_then(|index| self.transfers.try_remove(index)), self.library.failure(entry.err as isize))
        })
    }

    /// The payloads that the provider holds.
    pub fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.transfers
            .iter()
            .filter_map(|(_, it)| if let Transfer::Payload(payload) = it { Some(payload) } else { None })
    }

    /// The caller's memory in the pieces that the provider holds and an operation waits for, with the peer of each.
    pub fn lent_pieces(&self) -> impl Iterator<Item = (Rank, Lent)> {
        self.transfers.iter().filter_map(|(_, transfer)| match transfer {
            Transfer::Native(Native::Piece(piece)) => Some((piece.peer, piece.lent()?)),
            _ => None,
        })
    }

    /// Whether the provider holds any piece in the caller's memory, even one that nothing waits for.
    pub fn has_lent_pieces(&self) -> bool {
        self.transfers.iter().any(|(_, transfer)| {
            matches!(transfer, Transfer::Native(Native::Piece(piece) | Native::Orphan(piece)) if piece.lent().is_some())
        })
    }

    /// Stops waiting for the packets and pieces to a lost peer, and returns their number. The region of a piece stays open
    /// for as long as the provider holds it.
    pub fn write_off(&mut self, peer: Rank) -> usize {
        let waits =
            |transfer: &Transfer| transfer.awaited_for() == Some(peer) && !matches!(transfer, Transfer::Payload(_));
        let indices: Vec<_> = self.transfers.iter().filter(|(_, it)| waits(it)).map(|(index, _)| index).collect();
        for &index in &indices {
            let unawaited = match self.transfers.remove(index) {
                Transfer::Send(_, packet) => Transfer::Unawaited(packet),
                Transfer::Native(Native::Send(_, slot)) => Transfer::Native(Native::Unawaited(slot)),
                Transfer::Native(Native::Piece(mut piece)) => {
                    piece.hold =
                        self.registry.as_ref().zip(piece.lent()).and_then(|(it, lent)| it.hold(lent.local().key));
                    Transfer::Native(Native::Orphan(piece))
                }
                other => other,
            };
            assert_eq!(self.transfers.insert(unawaited), index, "a slab fills the latest gap first");
        }
        indices.len()
    }

    /// Cancels the chosen receives. Those that have begun may go on.
    pub fn cancel(&mut self, is_chosen: impl Fn(&Transfer) -> bool) {
        for (index, _) in self.transfers.iter().filter(|(_, transfer)| is_chosen(transfer)) {
            let context = self.contexts[index].as_ptr().cast();
            // SAFETY: there are transfers only while the endpoint is open.
            unsafe { call!((*self.endpoint).ops => cancel(self.endpoint.cast(), context)) };
        }
    }

    /// Ends every transfer, connection and registration. The provider touches no memory afterwards.
    pub fn close(&mut self) {
        // A region closes before the endpoint if it is bound to it, and otherwise after it, when no transfer can use it.
        if self.binds_regions && self.registry.is_some() {
            self.cancel(|transfer| matches!(transfer, Transfer::Native(Native::Receive(_))));
            while self.poll(|_, _| {}) && self.take_failure().is_some() {}
        } else {
            self.close_newest();
        }
        self.registry.take().inspect(|registry| registry.close());
        while self.is_open() {
            self.close_newest();
        }
        self.transfers.clear();
    }

    fn close_newest(&mut self) {
        let Some(object) = self.objects.pop() else { return };
        // SAFETY: the object is open, and those that depend on it are closed.
        let code = unsafe { call!((*object).ops => close(object)) };
        if code != 0 {
            log::debug!("libfabric cannot close an object: {}", self.library.failure(code));
        }
    }

    /// Polls until nothing has completed for `silence`. The endpoint must be closed next, so what completes is dropped.
    pub fn await_silence(&mut self, silence: Duration) {
        let mut last = Instant::now();
        while last.elapsed() < silence {
            thread::sleep(silence / 20);
            while self.poll(|_, _| last = Instant::now()) && self.take_failure().is_some() {}
        }
    }

    /// Leaves the objects open until the process ends, and leaks the buffers and contexts that the provider holds.
    pub fn abandon(&mut self) {
        self.registry.take().inspect(|registry| registry.abandon());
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
