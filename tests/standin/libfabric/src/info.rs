//! `fi_getinfo`: the profile's devices, if the caller's hints allow them.

use crate::{profile::Profile, report};
use partita_libfabric_sys::*;
use std::{
    env,
    ffi::{CStr, c_char, c_int},
    mem::zeroed,
    ptr::null_mut,
};

const CAPABILITIES: u32 =
    FI_TAGGED | FI_SEND | FI_RECV | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

fn boxed<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

pub unsafe extern "C" fn get(
    api_version: u32,
    _node: *const c_char,
    _service: *const c_char,
    _flags: u64,
    hints: *const fi_info,
    list: *mut *mut fi_info,
) -> c_int {
    require!(!hints.is_null(), "the stand-in needs hints");
    let (profile, hints) = (Profile::chosen(), &*hints);
    let (domain, transmit) = (&*hints.domain_attr, &*hints.tx_attr);
    let wanted = (*hints.fabric_attr).prov_name.as_ref().map(|name| CStr::from_ptr(name));
    report(format_args!("asked for {}", wanted.unwrap_or(c"any provider").to_string_lossy()));

    let name = profile.name.to_string_lossy();
    let is_visible = env::var("FI_PROVIDER").map_or(true, |filter| filter.split(',').any(|entry| entry == name));
    let offered = domain.mr_mode as u32;
    // opx does not look at the order that is asked for.
    let suits = wanted.is_none_or(|name| name == profile.name)
        && hints.caps & !u64::from(CAPABILITIES) == 0
        && profile.mode & !hints.mode == 0
        && profile.mr_mode & !offered == 0
        && (transmit.msg_order & !u64::from(FI_ORDER_SAS) == 0 || !profile.orders_sends)
        && (*hints.ep_attr).type_ == FI_EP_RDM
        && domain.data_progress != FI_PROGRESS_AUTO;
    *list = null_mut();
    if !is_visible || !suits {
        return -(FI_ENODATA as c_int);
    }
    let msg_order = if profile.orders_sends { FI_ORDER_SAS.into() } else { 0 };
    for device in profile.devices.iter().rev() {
        *list = boxed(fi_info {
            next: *list,
            caps: hints.caps,
            mode: profile.mode,
            addr_format: profile.address_format,
            tx_attr: boxed(fi_tx_attr {
                msg_order,
                size: profile.queue_depth,
                op_flags: transmit.op_flags,
                ..zeroed()
            }),
            rx_attr: boxed(fi_rx_attr { msg_order, size: profile.queue_depth, ..zeroed() }),
            ep_attr: boxed(fi_ep_attr {
                type_: FI_EP_RDM,
                max_msg_size: profile.max_transfer,
                mem_tag_format: profile.tag_mask & 0xaaaa_aaaa_aaaa_aaaa,
                ..zeroed()
            }),
            domain_attr: boxed(fi_domain_attr {
                name: device.as_ptr().cast_mut(),
                threading: domain.threading,
                mr_mode: (profile.mr_mode | profile.optional_mr_mode & offered) as c_int,
                mr_key_size: profile.key_size,
                ..zeroed()
            }),
            fabric_attr: boxed(fi_fabric_attr { prov_name: profile.name.as_ptr().cast_mut(), api_version, ..zeroed() }),
            ..zeroed()
        });
    }
    0
}

pub unsafe extern "C" fn free(mut list: *mut fi_info) {
    while !list.is_null() {
        let info = Box::from_raw(list);
        drop((Box::from_raw(info.tx_attr), Box::from_raw(info.rx_attr), Box::from_raw(info.ep_attr)));
        drop((Box::from_raw(info.domain_attr), Box::from_raw(info.fabric_attr)));
        list = info.next;
    }
}
