//! The tool interface.
//!
//! Its calls return codes and use no error handler. Those that describe something skip each result whose pointer is null.

use std::sync::atomic::Ordering::Relaxed;

use crate::{
    mpi::{
        objects::{
            info::InfoObject,
            tools::{
                Answer, Refusal, STARTS, answer,
                categories::CATEGORIES,
                control,
                events::{self, ELEMENTS},
                item,
                performance::{self, Meter, SESSIONS, Session},
            },
        },
        prelude::*,
    },
    profile,
};

/// `MPI_T_SOURCE_ORDERED`.
const ORDERED: TSourceOrder = 1;

/// The name and the description of each source of events.
const SOURCES: [(&str, &str); 1] = [("partita", "All threads of the library, timed by the system's monotonic clock.")];

fn tell<T>(out: Out<T>, value: T) -> Answer {
    Ok(out.optional().map_or(Ok(()), |out| out.set(value))?)
}

/// Writes as much of `text` as fits, and gives its length with the terminator. Without a buffer, it gives the room needed.
fn tell_text(text: &str, buffer: TextOut, length: InOut<i32>) -> Answer {
    let Some(length) = length.optional() else { return Ok(()) };
    let written = match length.get() {
        Ok(room) if !buffer.is_null() && room != 0 => buffer.set(text, room)?,
        _ => text.len() as i32,
    };
    Ok(length.set(written + 1)?)
}

/// The library takes no hints here, so it reports none.
fn tell_hints(info: Out<Info>) -> Answer {
    Ok(info.optional().map_or(Ok(()), |info| info.create(InfoObject::default()))?)
}

fn tell_index<T>(items: &[T], index: Out<i32>, is_wanted: impl Fn(&T) -> bool) -> Answer {
    Ok(index.set(items.iter().position(is_wanted).ok_or(Refusal(MPI_T_ERR_INVALID_NAME))? as i32)?)
}

fn tell_indices(members: &[i32], len: i32, indices: Out<i32>) -> Answer {
    Ok(indices.fill(members.iter().copied().take(len.natural("the length")?))?)
}

fn write_bytes(buffer: Buffer, bytes: &[u8]) -> Answer {
    buffer.bytes_mut(bytes.len())?.copy_from_slice(bytes);
    Ok(())
}

pub fn t_init_thread(required: i32, provided: Out<i32>) -> i32 {
    if provided.set(required).is_err() {
        return MPI_T_ERR_INVALID;
    }
    STARTS.fetch_add(1, Relaxed);
    MPI_SUCCESS
}

pub fn t_finalize() -> i32 {
    events::deliver();
    let Ok(starts) = STARTS.fetch_update(Relaxed, Relaxed, |starts| starts.checked_sub(1)) else {
        return MPI_T_ERR_NOT_INITIALIZED;
    };
    if starts == 1 {
        lock(&control::HANDLES).clear();
        lock(&SESSIONS).clear();
        events::free_all();
    }
    MPI_SUCCESS
}

/// The only enumerations are the names of the elements of each type of event. The handle is the type's index plus one.
fn enumeration(enumtype: TEnum) -> Answer<&'static events::Type> {
    events::TYPES.get(enumtype.value().wrapping_sub(1)).ok_or(Refusal(MPI_T_ERR_INVALID_HANDLE))
}

pub fn t_enum_get_info(enumtype: TEnum, num: Out<i32>, name: TextOut, name_len: Out<i32>) -> i32 {
    answer(|| {
        let of = enumeration(enumtype)?;
        tell(num, of.elements as i32).and(tell_text(of.name, name, name_len))
    })
}

pub fn t_enum_get_item(enumtype: TEnum, index: i32, value: Out<i32>, name: TextOut, name_len: Out<i32>) -> i32 {
    answer(|| {
        let (element, ..) = item(&ELEMENTS[..enumeration(enumtype)?.elements], index)?;
        tell(value, index).and(tell_text(element, name, name_len))
    })
}

pub fn t_cvar_get_num(count: Out<i32>) -> i32 {
    answer(|| Ok(count.set(control::VARIABLES.list.len() as i32)?))
}

pub fn t_cvar_get_index(name: Text, cvar_index: Out<i32>) -> i32 {
    answer(|| {
        let name = name.get()?;
        tell_index(&control::VARIABLES.list, cvar_index, |it| it.name == name)
    })
}

pub fn t_cvar_get_info(
    cvar_index: i32,
    name: TextOut,
    name_len: Out<i32>,
    verbosity: Out<i32>,
    datatype: Out<Datatype>,
    enumtype: Out<TEnum>,
    desc: TextOut,
    desc_len: Out<i32>,
    bind: Out<i32>,
    scope: Out<i32>,
) -> i32 {
    answer(|| {
        let variable = item(&control::VARIABLES.list, cvar_index)?;
        tell_text(&variable.name, name, name_len)?;
        tell_text(&variable.description, desc, desc_len)?;
        tell(
            verbosity,
            if variable.table.is_empty() { MPI_T_VERBOSITY_USER_BASIC } else { MPI_T_VERBOSITY_TUNER_BASIC },
        )?;
        tell(datatype, variable.datatype())?;
        tell(enumtype, MPI_T_ENUM_NULL)?;
        tell(bind, MPI_T_BIND_NO_OBJECT)?;
        tell(scope, if control::VARIABLES.are_writable { MPI_T_SCOPE_ALL_EQ } else { MPI_T_SCOPE_READONLY })
    })
}

pub fn t_cvar_handle_alloc(cvar_index: i32, _obj_handle: Buffer, handle: Out<TCvarHandle>, count: Out<i32>) -> i32 {
    answer(|| {
        item(&control::VARIABLES.list, cvar_index)?;
        count.set(control::count(cvar_index as usize)? as i32)?;
        Ok(handle.required()?.set(lock(&control::HANDLES).insert(cvar_index as usize))?)
    })
}

pub fn t_cvar_handle_free(handle: InOut<TCvarHandle>) -> i32 {
    answer(|| {
        lock(&control::HANDLES).remove(handle.get()?)?;
        Ok(handle.set(MPI_T_CVAR_HANDLE_NULL)?)
    })
}

pub fn t_cvar_read(handle: TCvarHandle, buf: Buffer) -> i32 {
    answer(|| write_bytes(buf, &control::read(*lock(&control::HANDLES).get(handle)?)?))
}

pub fn t_cvar_write(handle: TCvarHandle, buf: Input) -> i32 {
    answer(|| control::write(*lock(&control::HANDLES).get(handle)?, buf))
}

pub fn t_pvar_get_num(count: Out<i32>) -> i32 {
    answer(|| Ok(count.set(performance::VARIABLES.len() as i32)?))
}

pub fn t_pvar_get_index(name: Text, var_class: i32, pvar_index: Out<i32>) -> i32 {
    answer(|| {
        let name = name.get()?;
        tell_index(performance::VARIABLES, pvar_index, |it| it.name == name && it.class == var_class)
    })
}

pub fn t_pvar_get_info(
    pvar_index: i32,
    name: TextOut,
    name_len: Out<i32>,
    verbosity: Out<i32>,
    var_class: Out<i32>,
    datatype: Out<Datatype>,
    enumtype: Out<TEnum>,
    desc: TextOut,
    desc_len: Out<i32>,
    bind: Out<i32>,
    readonly: Out<i32>,
    continuous: Out<i32>,
    atomic: Out<i32>,
) -> i32 {
    answer(|| {
        let variable = item(performance::VARIABLES, pvar_index)?;
        tell_text(variable.name, name, name_len)?;
        tell_text(variable.description, desc, desc_len)?;
        tell(verbosity, MPI_T_VERBOSITY_USER_BASIC)?;
        tell(var_class, variable.class)?;
        tell(datatype, MPI_UNSIGNED_LONG_LONG)?;
        tell(enumtype, MPI_T_ENUM_NULL)?;
        tell(bind, MPI_T_BIND_NO_OBJECT)?;
        tell(readonly, variable.is_level().into())?;
        tell(continuous, variable.is_level().into())?;
        tell(atomic, (!variable.is_level()).into())
    })
}

pub fn t_pvar_session_create(session: Out<TPvarSession>) -> i32 {
    answer(|| Ok(session.required()?.set(lock(&SESSIONS).insert(Session::new(MPI_T_ERR_INVALID_HANDLE)))?))
}

pub fn t_pvar_session_free(session: InOut<TPvarSession>) -> i32 {
    answer(|| {
        lock(&SESSIONS).remove(session.get()?)?;
        Ok(session.set(MPI_T_PVAR_SESSION_NULL)?)
    })
}

pub fn t_pvar_handle_alloc(
    session: TPvarSession,
    pvar_index: i32,
    _obj_handle: Buffer,
    handle: Out<TPvarHandle>,
    count: Out<i32>,
) -> i32 {
    answer(|| {
        let meter = Meter::new(item(performance::VARIABLES, pvar_index)?);
        count.set(1)?;
        handle.required()?.set(lock(&SESSIONS).get(session)?.insert(meter))?;
        performance::start_counting();
        Ok(())
    })
}

pub fn t_pvar_handle_free(session: TPvarSession, handle: InOut<TPvarHandle>) -> i32 {
    answer(|| {
        lock(&SESSIONS).get(session)?.remove(handle.get()?)?;
        Ok(handle.set(MPI_T_PVAR_HANDLE_NULL)?)
    })
}

/// Applies `change` to one handle, or to all handles of the session that allow it.
fn change(session: TPvarSession, handle: TPvarHandle, change: fn(&mut Meter) -> Answer) -> i32 {
    answer(|| {
        let mut sessions = lock(&SESSIONS);
        let session = sessions.get(session)?;
        if handle != MPI_T_PVAR_ALL_HANDLES {
            return change(session.get(handle)?);
        }
        session.iter().for_each(|(_, meter)| drop(change(meter)));
        Ok(())
    })
}

pub fn t_pvar_start(session: TPvarSession, handle: TPvarHandle) -> i32 {
    change(session, handle, |meter| meter.set_running(true))
}

pub fn t_pvar_stop(session: TPvarSession, handle: TPvarHandle) -> i32 {
    change(session, handle, |meter| meter.set_running(false))
}

pub fn t_pvar_reset(session: TPvarSession, handle: TPvarHandle) -> i32 {
    change(session, handle, |meter| meter.replace(0).map(drop))
}

pub fn t_pvar_read(session: TPvarSession, handle: TPvarHandle, buf: Buffer) -> i32 {
    answer(|| write_bytes(buf, &lock(&SESSIONS).get(session)?.get(handle)?.read().to_ne_bytes()))
}

pub fn t_pvar_readreset(session: TPvarSession, handle: TPvarHandle, buf: Buffer) -> i32 {
    answer(|| {
        // A null buffer must not cost the value.
        buf.bytes_mut(8)?;
        write_bytes(buf, &lock(&SESSIONS).get(session)?.get(handle)?.replace(0)?.to_ne_bytes())
    })
}

pub fn t_pvar_write(session: TPvarSession, handle: TPvarHandle, buf: Input) -> i32 {
    answer(|| lock(&SESSIONS).get(session)?.get(handle)?.replace(bytemuck::pod_read_unaligned(buf.bytes(8)?)).map(drop))
}

pub fn t_source_get_num(count: Out<i32>) -> i32 {
    answer(|| Ok(count.set(SOURCES.len() as i32)?))
}

pub fn t_source_get_info(
    source_index: i32,
    name: TextOut,
    name_len: Out<i32>,
    desc: TextOut,
    desc_len: Out<i32>,
    ordering: Out<TSourceOrder>,
    ticks_per_second: Out<i64>,
    max_ticks: Out<i64>,
    info: Out<Info>,
) -> i32 {
    answer(|| {
        let (source, description) = item(&SOURCES, source_index)?;
        tell_text(source, name, name_len)?;
        tell_text(description, desc, desc_len)?;
        tell(ordering, ORDERED)?;
        tell(ticks_per_second, 1_000_000_000)?;
        tell(max_ticks, i64::MAX)?;
        tell_hints(info)
    })
}

pub fn t_source_get_timestamp(source_index: i32, timestamp: Out<i64>) -> i32 {
    answer(|| item(&SOURCES, source_index).and_then(|_| Ok(timestamp.set(profile::events::timestamp())?)))
}

pub fn t_event_get_num(count: Out<i32>) -> i32 {
    answer(|| Ok(count.set(events::TYPES.len() as i32)?))
}

pub fn t_event_get_index(name: Text, event_index: Out<i32>) -> i32 {
    answer(|| {
        let name = name.get()?;
        tell_index(&events::TYPES, event_index, |it| it.name == name)
    })
}

pub fn t_event_get_info(
    event_index: i32,
    name: TextOut,
    name_len: Out<i32>,
    verbosity: Out<i32>,
    datatypes: Out<Datatype>,
    displacements: Out<isize>,
    num_elements: InOut<i32>,
    enumtype: Out<TEnum>,
    info: Out<Info>,
    desc: TextOut,
    desc_len: Out<i32>,
    bind: Out<i32>,
) -> i32 {
    answer(|| {
        let of = item(&events::TYPES, event_index)?;
        tell_text(of.name, name, name_len)?;
        tell_text(of.description, desc, desc_len)?;
        let room = usize::try_from(num_elements.get().unwrap_or(0)).unwrap_or(0);
        for (index, &(_, datatype, offset, _)) in ELEMENTS[..of.elements.min(room)].iter().enumerate() {
            tell(datatypes.nth(index), datatype)?;
            tell(displacements.nth(index), offset as isize)?;
        }
        tell(num_elements, of.elements as i32)?;
        tell(verbosity, MPI_T_VERBOSITY_USER_BASIC)?;
        tell(enumtype, TEnum::at(event_index as usize + 1))?;
        tell(bind, MPI_T_BIND_NO_OBJECT)?;
        tell_hints(info)
    })
}

pub fn t_event_handle_alloc(
    event_index: i32,
    _obj_handle: Buffer,
    info: Info,
    event_registration: Out<TEventRegistration>,
) -> i32 {
    answer(|| {
        let (of, _) = (item(&events::TYPES, event_index)?, info.hints()?);
        Ok(event_registration.required()?.set(events::register(of))?)
    })
}

pub fn t_event_handle_free(
    event_registration: TEventRegistration,
    user_data: Buffer,
    free_cb_function: Callback<TEventFreeCbFunction>,
) -> i32 {
    answer(|| events::free(event_registration, user_data, free_cb_function.function()))
}

pub fn t_event_handle_get_info(event_registration: TEventRegistration, info_used: Out<Info>) -> i32 {
    answer(|| events::registration(event_registration).and_then(|_| tell_hints(info_used.required()?)))
}

pub fn t_event_handle_set_info(event_registration: TEventRegistration, info: Info) -> i32 {
    answer(|| events::registration(event_registration).and_then(|_| Ok(info.hints().map(drop)?)))
}

pub fn t_event_register_callback(
    event_registration: TEventRegistration,
    cb_safety: TCbSafety,
    info: Info,
    user_data: Buffer,
    event_cb_function: Callback<TEventCbFunction>,
) -> i32 {
    answer(|| {
        let (registration, (), _) =
            (events::registration(event_registration)?, events::check_safety(cb_safety)?, info.hints()?);
        registration.set_callback(cb_safety, event_cb_function.function(), user_data);
        Ok(())
    })
}

pub fn t_event_callback_get_info(
    event_registration: TEventRegistration,
    cb_safety: TCbSafety,
    info_used: Out<Info>,
) -> i32 {
    answer(|| {
        events::registration(event_registration).and(events::check_safety(cb_safety))?;
        tell_hints(info_used.required()?)
    })
}

pub fn t_event_callback_set_info(event_registration: TEventRegistration, cb_safety: TCbSafety, info: Info) -> i32 {
    answer(|| {
        events::registration(event_registration).and(events::check_safety(cb_safety))?;
        Ok(info.hints().map(drop)?)
    })
}

pub fn t_event_set_dropped_handler(
    event_registration: TEventRegistration,
    dropped_cb_function: Callback<TEventDroppedCbFunction>,
) -> i32 {
    answer(|| events::registration(event_registration).map(|it| it.set_dropped_handler(dropped_cb_function.function())))
}

pub fn t_event_read(event_instance: TEventInstance, element_index: i32, buffer: Buffer) -> i32 {
    answer(|| {
        let (bytes, count) = events::contents(&events::instance(event_instance)?);
        let &(_, _, offset, size) = item(&ELEMENTS[..count], element_index)?;
        write_bytes(buffer, &bytes[offset..offset + size])
    })
}

pub fn t_event_copy(event_instance: TEventInstance, buffer: Buffer) -> i32 {
    answer(|| write_bytes(buffer, &events::contents(&events::instance(event_instance)?).0))
}

pub fn t_event_get_source(event_instance: TEventInstance, source_index: Out<i32>) -> i32 {
    answer(|| events::instance(event_instance).and_then(|_| Ok(source_index.set(0)?)))
}

pub fn t_event_get_timestamp(event_instance: TEventInstance, event_timestamp: Out<i64>) -> i32 {
    answer(|| Ok(event_timestamp.set(events::instance(event_instance)?.time)?))
}

pub fn t_category_get_num(count: Out<i32>) -> i32 {
    answer(|| Ok(count.set(CATEGORIES.len() as i32)?))
}

pub fn t_category_get_index(name: Text, cat_index: Out<i32>) -> i32 {
    answer(|| {
        let name = name.get()?;
        tell_index(&CATEGORIES, cat_index, |it| it.name == name)
    })
}

pub fn t_category_get_info(
    cat_index: i32,
    name: TextOut,
    name_len: Out<i32>,
    desc: TextOut,
    desc_len: Out<i32>,
    num_cvars: Out<i32>,
    num_pvars: Out<i32>,
    num_categories: Out<i32>,
) -> i32 {
    answer(|| {
        let category = item(&CATEGORIES, cat_index)?;
        tell_text(category.name, name, name_len)?;
        tell_text(&category.description, desc, desc_len)?;
        tell(num_cvars, category.control_variables.len() as i32)?;
        tell(num_pvars, category.performance_variables.len() as i32)?;
        tell(num_categories, 0)
    })
}

pub fn t_category_get_num_events(cat_index: i32, num_events: Out<i32>) -> i32 {
    answer(|| Ok(num_events.set(item(&CATEGORIES, cat_index)?.events.len() as i32)?))
}

pub fn t_category_get_cvars(cat_index: i32, len: i32, indices: Out<i32>) -> i32 {
    answer(|| tell_indices(&item(&CATEGORIES, cat_index)?.control_variables, len, indices))
}

pub fn t_category_get_pvars(cat_index: i32, len: i32, indices: Out<i32>) -> i32 {
    answer(|| tell_indices(&item(&CATEGORIES, cat_index)?.performance_variables, len, indices))
}

pub fn t_category_get_events(cat_index: i32, len: i32, indices: Out<i32>) -> i32 {
    answer(|| tell_indices(&item(&CATEGORIES, cat_index)?.events, len, indices))
}

pub fn t_category_get_categories(cat_index: i32, len: i32, indices: Out<i32>) -> i32 {
    answer(|| item(&CATEGORIES, cat_index).and_then(|_| tell_indices(&[], len, indices)))
}

/// The categories never change.
pub fn t_category_changed(update_number: Out<i32>) -> i32 {
    answer(|| Ok(update_number.set(0)?))
}
