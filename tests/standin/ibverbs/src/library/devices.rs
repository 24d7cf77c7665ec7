//! Listing, opening and querying devices.

use super::{Context, errno, object, posting};
use crate::{
    Device, Fault,
    protocol::{self, Answer, Request},
};
use partita_ibverbs_sys::*;
use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::{PTracer, set_ptracer},
};
use std::{
    ffi::{c_char, c_int},
    io,
    os::fd::AsRawFd,
    ptr,
};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Listed {
    raw: ibv_device,
    index: usize,
}

fn devices() -> io::Result<Vec<Device>> {
    protocol::call(&protocol::connect()?, &Request::Devices)
}

fn fill(field: &mut [c_char], text: &str) {
    let room = field.len() - 1;
    field[..room].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
}

fn listed(index: usize) -> Listed {
    let mut raw = ibv_device { node_type: IBV_NODE_CA, transport_type: IBV_TRANSPORT_IB, ..Default::default() };
    let name = format!("standin{index}");
    fill(&mut raw.name, &name);
    fill(&mut raw.ibdev_path, &protocol::folder().unwrap_or_default().join(name).to_string_lossy());
    Listed { raw, index }
}

fn open(listed: Listed) -> Answer<Box<Context>> {
    let socket = protocol::connect().map_err(|_| libc::ENODEV)?;
    // Under Yama, a process may only reach the memory of its descendants, and of those that name it.
    if let Ok(nic) = rustix::net::sockopt::socket_peercred(&socket).map(|peer| peer.pid) {
        let _ = set_ptracer(PTracer::ProcessID(nic));
    }
    let device = devices().map_err(|_| libc::ENODEV)?.swap_remove(listed.index);
    let events = pipe_with(PipeFlags::CLOEXEC).map_err(errno)?;
    let request = Request::Open { device: listed.index, events: events.1.as_raw_fd() };
    let faults: Vec<Fault> = protocol::call(&socket, &request).unwrap_or(Err(libc::EIO))?;
    let raw = ibv_context {
        ops: posting::operations(),
        cmd_fd: socket.as_raw_fd(),
        async_fd: events.0.as_raw_fd(),
        num_comp_vectors: device.completion_vectors as c_int,
        ..Default::default()
    };
    let faults = faults.into_iter().map(|fault| (fault, 0)).collect::<Vec<_>>().into();
    let (socket, room) = (socket.into(), Default::default());
    let mut context = Box::new(Context { raw, listed, device, socket, events, room, faults });
    context.raw.device = &raw mut context.listed.raw;
    Ok(context)
}

export! {
    "1.1" fn ibv_fork_init() -> c_int {
        0
    }

    "1.13" fn ibv_is_fork_initialized() -> ibv_fork_status {
        IBV_FORK_UNNEEDED
    }

    "1.1" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        let len = devices().map_or(0, |devices| devices.len());
        if let Some(count) = count.as_mut() {
            *count = len as c_int;
        }
        let list = (0..len).map(|index| Box::into_raw(Box::new(listed(index))).cast()).chain([ptr::null_mut()]);
        Box::into_raw(list.collect::<Box<[*mut ibv_device]>>()).cast()
    }

    "1.1" fn ibv_free_device_list(list: *mut *mut ibv_device) {
        let len = (0..).take_while(|&index| !(*list.add(index)).is_null()).count();
        for &device in &Box::from_raw(ptr::slice_from_raw_parts_mut(list, len + 1))[..len] {
            drop(Box::from_raw(device.cast::<Listed>()));
        }
    }

    "1.1" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
        (*device).name.as_ptr()
    }

    "1.1" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
        object(|| open(*device.cast()))
    }

    "1.1" fn ibv_close_device(context: *mut ibv_context) -> c_int {
        drop(Box::from_raw(context.cast::<Context>()));
        0
    }

    "1.1" fn ibv_query_device(context: *mut ibv_context, about: *mut ibv_device_attr) -> c_int {
        let device = &Context::of(context).device;
        *about = ibv_device_attr {
            max_mr_size: device.max_mr_size,
            max_qp: device.max_qp as c_int,
            max_qp_wr: device.max_qp_wr as c_int,
            max_sge: device.max_sge as c_int,
            max_sge_rd: device.max_sge as c_int,
            max_cqe: device.max_cqe as c_int,
            max_mr: device.max_mr as c_int,
            max_qp_rd_atom: device.max_qp_rd_atom as c_int,
            max_qp_init_rd_atom: device.max_qp_rd_atom as c_int,
            atomic_cap: if device.atomics { IBV_ATOMIC_HCA } else { IBV_ATOMIC_NONE },
            max_srq: if device.max_srq_wr > 0 { device.max_qp as c_int } else { 0 },
            max_srq_wr: device.max_srq_wr as c_int,
            max_srq_sge: device.max_sge as c_int,
            max_pkeys: device.pkeys.len() as u16,
            phys_port_cnt: 1,
            ..Default::default()
        };
        fill(&mut (*about).fw_ver, "stand-in");
        0
    }

    "1.1" fn ibv_query_port(context: *mut ibv_context, port: u8, about: *mut ibv_port_attr) -> c_int {
        let index = Context::of(context).listed.index;
        let Some(device) = devices().ok().filter(|_| port == 1).map(|mut all| all.swap_remove(index)) else {
            return libc::EINVAL;
        };
        *about = ibv_port_attr {
            state: if device.down { IBV_PORT_DOWN } else { IBV_PORT_ACTIVE },
            max_mtu: IBV_MTU_4096,
            active_mtu: device.mtu.ilog2() - 7,
            gid_tbl_len: 8,
            max_msg_sz: device.max_msg_sz,
            pkey_tbl_len: device.pkeys.len() as u16,
            lid: if device.ethernet { 0 } else { index as u16 + 1 },
            // Four lanes of 25 Gb/s.
            active_width: 2,
            active_speed: 32,
            link_layer: if device.ethernet { IBV_LINK_LAYER_ETHERNET } else { IBV_LINK_LAYER_INFINIBAND } as u8,
            flags: if device.ethernet { IB_UVERBS_QPF_GRH_REQUIRED as u8 } else { 0 },
            ..Default::default()
        };
        0
    }

    "1.1" fn ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, pkey: *mut u16) -> c_int {
        let found = Context::of(context).device.pkeys.get(index as usize).filter(|_| port == 1);
        found.map(|found| *pkey = found.to_be()).map_or(-1, |()| 0)
    }

    "1.11" fn _ibv_query_gid_table(
        context: *mut ibv_context, table: *mut ibv_gid_entry, room: usize, flags: u32, entry_size: usize
    ) -> isize {
        let Context { device, listed, .. } = Context::of(context);
        let gids = device.gids(listed.index);
        if room < gids.len() || flags != 0 || entry_size != size_of::<ibv_gid_entry>() {
            return -libc::EINVAL as isize;
        }
        for (index, &raw) in gids.iter().enumerate() {
            let roce = [IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2][index % 2];
            let gid_type = if device.ethernet { roce } else { IBV_GID_TYPE_IB };
            let (gid, gid_index) = (ibv_gid { raw }, index as u32);
            *table.add(index) = ibv_gid_entry { gid, gid_index, port_num: 1, gid_type, ndev_ifindex: 0 };
        }
        gids.len() as isize
    }

    "1.1" fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
        let mut record = [0_u64; 2];
        if libc::read((*context).async_fd, record.as_mut_ptr().cast(), 16) != 16 {
            return -1;
        }
        ((*event).event_type, (*event).element.qp) = (record[0] as u32, record[1] as *mut ibv_qp);
        0
    }

    "1.1" fn ibv_ack_async_event(_event: *mut ibv_async_event) {}

    "1.1" fn ibv_event_type_str(event: ibv_event_type) -> *const c_char {
        match event {
            IBV_EVENT_CQ_ERR => c"CQ error",
            IBV_EVENT_QP_REQ_ERR => c"invalid request local work queue error",
            IBV_EVENT_QP_ACCESS_ERR => c"local access violation work queue error",
            IBV_EVENT_PORT_ACTIVE => c"port active",
            IBV_EVENT_PORT_ERR => c"port error",
            IBV_EVENT_SRQ_LIMIT_REACHED => c"SRQ limit reached",
            _ => c"unknown",
        }
        .as_ptr()
    }

    "1.1" fn ibv_port_state_str(state: ibv_port_state) -> *const c_char {
        if state == IBV_PORT_ACTIVE { c"active" } else { c"down" }.as_ptr()
    }

    "1.1" fn ibv_wc_status_str(status: ibv_wc_status) -> *const c_char {
        match status {
            IBV_WC_SUCCESS => c"success",
            IBV_WC_LOC_LEN_ERR => c"local length error",
            IBV_WC_LOC_QP_OP_ERR => c"local QP operation error",
            IBV_WC_LOC_PROT_ERR => c"local protection error",
            IBV_WC_WR_FLUSH_ERR => c"Work Request Flushed Error",
            IBV_WC_REM_INV_REQ_ERR => c"remote invalid request error",
            IBV_WC_REM_ACCESS_ERR => c"remote access error",
            IBV_WC_REM_OP_ERR => c"remote operation error",
            IBV_WC_RETRY_EXC_ERR => c"transport retry counter exceeded",
            IBV_WC_RNR_RETRY_EXC_ERR => c"RNR retry counter exceeded",
            _ => c"general error",
        }
        .as_ptr()
    }
}
