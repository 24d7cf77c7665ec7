//! The tool interface.
//!
//! It starts and stops, and has no variables, events or categories. Its calls return codes and use no error handler.

use std::sync::atomic::Ordering::Relaxed;

use crate::mpi::{
    objects::tools::{STARTS, answer},
    prelude::*,
};

/// A session holds nothing, so all share one handle.
const SESSION: TPvarSession = TPvarSession::at(1);

fn report<T>(out: Out<T>, value: T) -> i32 {
    answer(out.set(value).map_or(MPI_T_ERR_INVALID, |()| MPI_SUCCESS))
}

/// The only valid handle of a performance variable is the one for all of them.
fn for_all(session: TPvarSession, handle: TPvarHandle) -> i32 {
    answer(match (session == SESSION, handle == MPI_T_PVAR_ALL_HANDLES) {
        (false, _) => MPI_T_ERR_INVALID_SESSION,
        (true, false) => MPI_T_ERR_INVALID_HANDLE,
        (true, true) => MPI_SUCCESS,
    })
}

pub fn t_init_thread(required: i32, provided: Out<i32>) -> i32 {
    STARTS.fetch_add(1, Relaxed);
    report(provided, required)
}

pub fn t_finalize() -> i32 {
    let ended = STARTS.fetch_update(Relaxed, Relaxed, |starts| starts.checked_sub(1));
    ended.map_or(MPI_T_ERR_NOT_INITIALIZED, |_| MPI_SUCCESS)
}

pub fn t_pvar_session_create(session: Out<TPvarSession>) -> i32 {
    report(session, SESSION)
}

pub fn t_pvar_session_free(session: InOut<TPvarSession>) -> i32 {
    match session.get() {
        Ok(handle) if handle == SESSION => report(session, MPI_T_PVAR_SESSION_NULL),
        _ => answer(MPI_T_ERR_INVALID_SESSION),
    }
}

pub fn t_pvar_start(session: TPvarSession, handle: TPvarHandle) -> i32 {
    for_all(session, handle)
}

pub fn t_pvar_stop(session: TPvarSession, handle: TPvarHandle) -> i32 {
    for_all(session, handle)
}

pub fn t_pvar_reset(session: TPvarSession, handle: TPvarHandle) -> i32 {
    for_all(session, handle)
}

pub fn t_category_get_num(count: Out<i32>) -> i32 {
    report(count, 0)
}

pub fn t_cvar_get_num(count: Out<i32>) -> i32 {
    report(count, 0)
}

pub fn t_pvar_get_num(count: Out<i32>) -> i32 {
    report(count, 0)
}

pub fn t_event_get_num(count: Out<i32>) -> i32 {
    report(count, 0)
}

pub fn t_source_get_num(count: Out<i32>) -> i32 {
    report(count, 0)
}

pub fn t_category_changed(update_number: Out<i32>) -> i32 {
    report(update_number, 0)
}

not_offered! {
    fn t_category_get_categories(cat_index: i32, len: i32, indices: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_category_get_cvars(cat_index: i32, len: i32, indices: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_category_get_events(cat_index: i32, len: i32, indices: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_category_get_index(name: Text, cat_index: Out<i32>) -> MPI_T_ERR_INVALID_NAME;
    fn t_category_get_info(cat_index: i32, name: TextOut, name_len: Out<i32>, desc: TextOut, desc_len: Out<i32>,
        num_cvars: Out<i32>, num_pvars: Out<i32>, num_categories: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_category_get_num_events(cat_index: i32, num_events: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_category_get_pvars(cat_index: i32, len: i32, indices: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_cvar_get_index(name: Text, cvar_index: Out<i32>) -> MPI_T_ERR_INVALID_NAME;
    fn t_cvar_get_info(cvar_index: i32, name: TextOut, name_len: Out<i32>, verbosity: Out<i32>, datatype: Out<Datatype>,
        enumtype: Out<TEnum>, desc: TextOut, desc_len: Out<i32>, bind: Out<i32>,
        scope: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_cvar_handle_alloc(cvar_index: i32, obj_handle: Buffer, handle: Out<TCvarHandle>,
        count: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_cvar_handle_free(handle: Out<TCvarHandle>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_cvar_read(handle: TCvarHandle, buf: Buffer) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_cvar_write(handle: TCvarHandle, buf: Input) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_enum_get_info(enumtype: TEnum, num: Out<i32>, name: TextOut, name_len: Out<i32>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_enum_get_item(enumtype: TEnum, index: i32, value: Out<i32>, name: TextOut,
        name_len: Out<i32>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_callback_get_info(event_registration: TEventRegistration, cb_safety: TCbSafety,
        info_used: Out<Info>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_callback_set_info(event_registration: TEventRegistration, cb_safety: TCbSafety,
        info: Info) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_copy(event_instance: TEventInstance, buffer: Buffer) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_get_index(name: Text, event_index: Out<i32>) -> MPI_T_ERR_INVALID_NAME;
    fn t_event_get_info(event_index: i32, name: TextOut, name_len: Out<i32>, verbosity: Out<i32>,
        datatypes: Out<Datatype>, displacements: Out<isize>, num_elements: Out<i32>, enumtype: Out<TEnum>,
        info: Out<Info>, desc: TextOut, desc_len: Out<i32>, bind: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_event_get_source(event_instance: TEventInstance, source_index: Out<i32>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_get_timestamp(event_instance: TEventInstance, event_timestamp: Out<i64>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_handle_alloc(event_index: i32, obj_handle: Buffer, info: Info,
        event_registration: Out<TEventRegistration>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_event_handle_free(event_registration: TEventRegistration, user_data: Buffer,
        free_cb_function: Callback<TEventFreeCbFunction>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_handle_get_info(event_registration: TEventRegistration,
        info_used: Out<Info>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_handle_set_info(event_registration: TEventRegistration, info: Info) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_read(event_instance: TEventInstance, element_index: i32, buffer: Buffer) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_register_callback(event_registration: TEventRegistration, cb_safety: TCbSafety, info: Info,
        user_data: Buffer, event_cb_function: Callback<TEventCbFunction>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_event_set_dropped_handler(event_registration: TEventRegistration,
        dropped_cb_function: Callback<TEventDroppedCbFunction>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_pvar_get_index(name: Text, var_class: i32, pvar_index: Out<i32>) -> MPI_T_ERR_INVALID_NAME;
    fn t_pvar_get_info(pvar_index: i32, name: TextOut, name_len: Out<i32>, verbosity: Out<i32>, var_class: Out<i32>,
        datatype: Out<Datatype>, enumtype: Out<TEnum>, desc: TextOut, desc_len: Out<i32>, bind: Out<i32>,
        readonly: Out<i32>, continuous: Out<i32>, atomic: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_pvar_handle_alloc(session: TPvarSession, pvar_index: i32, obj_handle: Buffer, handle: Out<TPvarHandle>,
        count: Out<i32>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_pvar_handle_free(session: TPvarSession, handle: Out<TPvarHandle>) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_pvar_read(session: TPvarSession, handle: TPvarHandle, buf: Buffer) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_pvar_readreset(session: TPvarSession, handle: TPvarHandle, buf: Buffer) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_pvar_write(session: TPvarSession, handle: TPvarHandle, buf: Input) -> MPI_T_ERR_INVALID_HANDLE;
    fn t_source_get_info(source_index: i32, name: TextOut, name_len: Out<i32>, desc: TextOut, desc_len: Out<i32>,
        ordering: Out<TSourceOrder>, ticks_per_second: Out<i64>, max_ticks: Out<i64>,
        info: Out<Info>) -> MPI_T_ERR_INVALID_INDEX;
    fn t_source_get_timestamp(source_index: i32, timestamp: Out<i64>) -> MPI_T_ERR_INVALID_INDEX;
}
