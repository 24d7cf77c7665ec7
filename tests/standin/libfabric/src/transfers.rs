//! The calls that post transfers, and the rules for their arguments.

use crate::{
    nic::{Nic, Receive, RegionState, Span, Transfer},
    objects::{domain_of, table},
    wire::{self, Header},
};
use partita_libfabric_sys::*;
use std::{ffi::c_void, mem::zeroed};

const AGAIN: isize = -(FI_EAGAIN as isize);

pub unsafe fn tables() -> (*mut fi_ops_tagged, *mut fi_ops_rma, *mut fi_ops_atomic) {
    (
        table(fi_ops_tagged { send: Some(send), recv: Some(receive), ..zeroed() }),
        table(fi_ops_rma { writemsg: Some(write), readmsg: Some(read), ..zeroed() }),
        table(fi_ops_atomic {
            writemsg: Some(add),
            readwritemsg: Some(fetch_add),
            compwritemsg: Some(compare_swap),
            ..zeroed()
        }),
    )
}

/// Local memory, and the descriptor that came with it.
#[derive(Clone, Copy, Default)]
struct Buffer(Span, usize);

unsafe fn buffer(start: *const c_void, len: usize, descriptors: *mut *mut c_void) -> Buffer {
    Buffer(Span { start: start as usize, len }, descriptors.as_ref().map_or(0, |&descriptor| descriptor as usize))
}

fn check(nic: &mut Nic, Buffer(span, descriptor): Buffer, access: u32) {
    require!(span.len <= nic.profile.max_transfer, "a transfer of {} bytes is too long", span.len);
    if descriptor == 0 {
        require!(span.len == 0 || nic.mr_mode & FI_MR_LOCAL == 0, "FI_MR_LOCAL needs a descriptor");
        nic.counts.unregistered += u64::from(span.len > 0);
        return;
    }
    let region = nic.regions.get(&descriptor).filter(|region| region.state == RegionState::Enabled);
    require!(
        region.is_some_and(|region| region.memory.contains(span)),
        "a buffer lies outside its descriptor's region"
    );
    require!(region.is_some_and(|region| region.access & access != 0), "a region lacks the access {access:#x}");
}

/// Takes a context, and uses the scratch space that the provider's mode claims.
unsafe fn claim(nic: &mut Nic, context: *mut c_void) -> usize {
    require!(nic.contexts.insert(context as usize), "a context is posted again before its completion was read");
    let scratch = match nic.profile.mode {
        FI_CONTEXT => 32,
        FI_CONTEXT2 => 64,
        _ => 0,
    };
    context.write_bytes(0xcc, scratch);
    context as usize
}

struct Request {
    to: fi_addr_t,
    header: Header,
    source: Buffer,
    sink: Buffer,
    context: *mut c_void,
    flags: u64,
}

unsafe fn post(endpoint: *mut fid_ep, capability: u32, request: Request) -> isize {
    let (domain, Request { to, header, source, sink, context, flags }) = (domain_of(endpoint), request);
    require!(domain.capabilities & capability != 0, "the capability {capability:#x} was not asked for");
    require!(flags & !u64::from(FI_COMPLETION | FI_DELIVERY_COMPLETE) == 0, "the stand-in lacks the flags {flags:#x}");
    domain.enter(|nic| {
        require!(nic.socket.is_some(), "the endpoint is not enabled");
        require!((to as usize) < nic.addresses.len(), "an address is not in the vector");
        require!(header.kind != wire::SEND || header.key & !nic.profile.tag_mask == 0, "a tag has too many bits");
        let peer = nic.addresses[to as usize];
        if nic.refuses(peer) {
            return AGAIN;
        }
        check(nic, source, if header.kind == wire::SEND { FI_SEND } else { FI_WRITE });
        check(nic, sink, FI_READ);
        *match header.kind {
            wire::SEND => &mut nic.counts.sends,
            wire::WRITE => &mut nic.counts.writes,
            wire::READ => &mut nic.counts.reads,
            _ => &mut nic.counts.atomics,
        } += 1;
        let (context, awaits_delivery) = (claim(nic, context), flags & u64::from(FI_DELIVERY_COMPLETE) != 0);
        let region = source.1.max(sink.1);
        nic.post(Transfer { peer, header, source: source.0, sink: sink.0, region, context, awaits_delivery });
        0
    })
}

unsafe extern "C" fn send(
    endpoint: *mut fid_ep,
    start: *const c_void,
    len: usize,
    mut descriptor: *mut c_void,
    to: fi_addr_t,
    tag: u64,
    context: *mut c_void,
) -> isize {
    let header = Header { kind: wire::SEND, key: tag, len: len as u64, ..Header::default() };
    let source = buffer(start, len, &mut descriptor);
    post(endpoint, FI_TAGGED, Request { to, header, source, sink: Buffer::default(), context, flags: 0 })
}

unsafe extern "C" fn receive(
    endpoint: *mut fid_ep,
    start: *mut c_void,
    len: usize,
    mut descriptor: *mut c_void,
    from: fi_addr_t,
    tag: u64,
    ignore: u64,
    context: *mut c_void,
) -> isize {
    require!(from == FI_ADDR_UNSPEC && ignore == 0, "the stand-in matches whole tags from any source");
    domain_of(endpoint).enter(|nic| {
        require!(nic.socket.is_some(), "the endpoint is not enabled");
        require!(tag & !nic.profile.tag_mask == 0, "a tag has too many bits");
        if nic.receives.len() >= nic.profile.queue_depth || nic.random.u8(..32) == 0 {
            return AGAIN;
        }
        let sink = buffer(start, len, &mut descriptor);
        check(nic, sink, FI_RECV);
        let context = claim(nic, context);
        nic.receives.push_back(Receive { tag, sink: sink.0, context });
        0
    })
}

pub unsafe extern "C" fn cancel(endpoint: fid_t, context: *mut c_void) -> isize {
    domain_of(endpoint.cast::<fid_ep>()).enter(|nic| {
        let place = nic.receives.iter().position(|receive| receive.context == context as usize);
        if let Some(receive) = place.and_then(|place| nic.receives.remove(place)) {
            nic.complete(receive.context, 0, libc::ECANCELED);
        }
    });
    0
}

unsafe fn access(endpoint: *mut fid_ep, kind: u64, message: &fi_msg_rma, flags: u64) -> isize {
    let (local, remote) = (&*message.msg_iov, &*message.rma_iov);
    let is_valid = message.iov_count == 1 && message.rma_iov_count == 1 && local.iov_len == remote.len;
    require!(is_valid, "a write or a read has several pieces, or two lengths");
    let header = Header { kind, key: remote.key, address: remote.addr, len: remote.len as u64, ..Header::default() };
    let local = buffer(local.iov_base, local.iov_len, message.desc);
    let (source, sink) = if kind == wire::WRITE { (local, Buffer::default()) } else { (Buffer::default(), local) };
    post(endpoint, FI_RMA, Request { to: message.addr, header, source, sink, context: message.context, flags })
}

unsafe extern "C" fn write(endpoint: *mut fid_ep, message: *const fi_msg_rma, flags: u64) -> isize {
    access(endpoint, wire::WRITE, &*message, flags)
}

unsafe extern "C" fn read(endpoint: *mut fid_ep, message: *const fi_msg_rma, flags: u64) -> isize {
    access(endpoint, wire::READ, &*message, flags)
}

unsafe fn word(list: *const fi_ioc, descriptors: *mut *mut c_void, count: usize) -> Buffer {
    require!(count == 1 && (*list).count == 1, "an atomic has more than one element");
    buffer((*list).addr, 8, descriptors)
}

/// For an add, `expected` says whether it fetches.
unsafe fn atomic(endpoint: *mut fid_ep, message: &fi_msg_atomic, expected: u64, sink: Buffer, flags: u64) -> isize {
    let (source, remote) = (word(message.msg_iov, message.desc, message.iov_count), &*message.rma_iov);
    require!(message.datatype == FI_UINT64 && remote.count == 1, "the stand-in's atomics take one 64-bit word");
    let (kind, operand) =
        (if message.op == FI_SUM { wire::ADD } else { wire::COMPARE_SWAP }, source.0.start as *mut u64);
    let header = Header { kind, key: remote.key, address: remote.addr, len: 8, expected, ..Header::default() };
    let header = Header { operand: operand.read_unaligned(), ..header };
    post(endpoint, FI_ATOMIC, Request { to: message.addr, header, source, sink, context: message.context, flags })
}

unsafe extern "C" fn add(endpoint: *mut fid_ep, message: *const fi_msg_atomic, flags: u64) -> isize {
    require!((*message).op == FI_SUM, "the stand-in only adds");
    atomic(endpoint, &*message, 0, Buffer::default(), flags)
}

unsafe extern "C" fn fetch_add(
    endpoint: *mut fid_ep,
    message: *const fi_msg_atomic,
    result: *mut fi_ioc,
    descriptors: *mut *mut c_void,
    count: usize,
    flags: u64,
) -> isize {
    require!((*message).op == FI_SUM, "the stand-in only adds");
    atomic(endpoint, &*message, 1, word(result, descriptors, count), flags)
}

unsafe extern "C" fn compare_swap(
    endpoint: *mut fid_ep,
    message: *const fi_msg_atomic,
    expected: *const fi_ioc,
    expected_descriptors: *mut *mut c_void,
    expected_count: usize,
    result: *mut fi_ioc,
    descriptors: *mut *mut c_void,
    count: usize,
    flags: u64,
) -> isize {
    require!((*message).op == FI_CSWAP, "the stand-in only swaps on equality");
    let expected = (word(expected, expected_descriptors, expected_count).0.start as *const u64).read_unaligned();
    atomic(endpoint, &*message, expected, word(result, descriptors, count), flags)
}
