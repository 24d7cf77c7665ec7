//! Files and their views.

use super::groups;
use crate::{
    io::{self, Whence},
    mpi::{
        file_log,
        objects::{
            datatype::Ingredient,
            file::{FileObject, GivenView, hints_of, mode_of, path_of, together},
            representation::{Converter, Registered, Representation},
        },
        prelude::*,
    },
};

pub fn file_open(comm: Comm, filename: Text, amode: i32, info: Info, file: Out<File>) -> Result {
    file_log::flush();
    let arguments = || {
        file.set(MPI_FILE_NULL)?;
        Ok((path_of(filename.bytes()?), mode_of(amode)?, hints_of(info)?))
    };
    let (arguments, comm) = (arguments(), comm.comm()?);
    let opened = together(arguments, |arguments| io::File::open(comm, arguments))?;
    let errhandler = Scope::File(MPI_FILE_NULL).handler()?.get();
    file.set(FileObject::make(opened, filename.bytes()?, amode, errhandler.handle())?)
}

pub fn file_close(file: InOut<File>) -> Result {
    file_log::flush();
    let object = file.get()?.get()?;
    let (closed, origin) = (object.close(), object.handler.origin());
    file.free()?;
    closed.map_err(|failure| failure.on(Scope::Origin(origin)))
}

pub fn file_delete(filename: Text, info: Info) -> Result {
    info.hints()?;
    Ok(io::delete(path_of(filename.bytes()?))?)
}

fn bytes(size: Offset) -> Result<u64> {
    size.natural("the size").map(|size| size as u64)
}

pub fn file_set_size(file: File, size: Offset) -> Result {
    file.with(|file, _| together(bytes(size), |size| file.set_size(size)))
}

pub fn file_preallocate(file: File, size: Offset) -> Result {
    file.with(|file, _| together(bytes(size), |size| file.preallocate(size)))
}

pub fn file_get_size(file: File, size: Out<Offset>) -> Result {
    file.with(|file, _| size.set(Int::fit(file.size()?)?))
}

pub fn file_get_group(file: File, group: Out<Group>) -> Result {
    file.with(|file, _| groups::give(file.group().clone(), group))
}

pub fn file_get_amode(file: File, amode: Out<i32>) -> Result {
    amode.set(file.get()?.amode)
}

pub fn file_set_info(file: File, info: Info) -> Result {
    let hints = hints_of(info);
    file.with(|file, _| Ok(file.set_hints(hints.as_ref().copied().unwrap_or_default())?)).and(hints.map(drop))
}

pub fn file_get_info(file: File, info_used: Out<Info>) -> Result {
    file.with(|file, object| info_used.create(object.describe(file.hints())))
}

pub fn file_set_view(
    file: File,
    disp: Offset,
    etype: Datatype,
    filetype: Datatype,
    datarep: Text,
    info: Info,
) -> Result {
    file.with(|file, object| {
        let (hints, mut given) = (hints_of(info).unwrap_or_default(), None);
        let mut arguments = || {
            info.hints()?;
            etype.committed().and(filetype.committed())?;
            let displacement =
                (disp != MPI_DISPLACEMENT_CURRENT).then(|| disp.natural("the displacement")).transpose()?;
            let representation = Representation::named(datarep.bytes()?)?;
            let layouts = (representation.in_file(etype)?, representation.in_file(filetype)?);
            given =
                Some(GivenView { etype: Ingredient::of(etype)?, filetype: Ingredient::of(filetype)?, representation });
            Ok((displacement.map(|bytes| bytes as u64), layouts.0, layouts.1))
        };
        together(arguments(), |arguments| file.set_view(arguments, hints))?;
        given.into_iter().for_each(|given| *lock(&object.view) = given);
        Ok(())
    })
}

pub fn file_get_view(
    file: File,
    disp: Out<Offset>,
    etype: Out<Datatype>,
    filetype: Out<Datatype>,
    datarep: TextOut,
) -> Result {
    file.with(|file, object| {
        let (given, etype, filetype) = (lock(&object.view).clone(), etype.required()?, filetype.required()?);
        disp.set(file.view().displacement() as Offset)?;
        datarep.set(given.representation.name(), MPI_MAX_DATAREP_STRING)?;
        etype.set(given.etype.give())?;
        filetype.set(given.filetype.give())
    })
}

fn origin_of_seek(whence: i32) -> Result<Whence> {
    match whence {
        MPI_SEEK_SET => Ok(Whence::Start),
        MPI_SEEK_CUR => Ok(Whence::Current),
        MPI_SEEK_END => Ok(Whence::End),
        _ => Err(failure!(MPI_ERR_ARG, "{whence} is none of MPI_SEEK_SET, MPI_SEEK_CUR and MPI_SEEK_END")),
    }
}

pub fn file_seek(file: File, offset: Offset, whence: i32) -> Result {
    file.with(|file, _| Ok(file.seek(offset, origin_of_seek(whence)?)?))
}

pub fn file_seek_shared(file: File, offset: Offset, whence: i32) -> Result {
    let arguments = origin_of_seek(whence).map(|whence| (offset, whence));
    file.with(|file, _| together(arguments, |arguments| file.seek_shared(arguments)))
}

pub fn file_get_position(file: File, offset: Out<Offset>) -> Result {
    file.with(|file, _| offset.set(Int::fit(file.position()?)?))
}

pub fn file_get_position_shared(file: File, offset: Out<Offset>) -> Result {
    file.with(|file, _| offset.set(Int::fit(file.shared_position()?)?))
}

pub fn file_get_byte_offset(file: File, offset: Offset, disp: Out<Offset>) -> Result {
    file.with(|file, _| disp.set(file.view().byte_offset(offset.natural("the offset")? as u64)? as Offset))
}

pub fn file_get_type_extent<W: Int>(file: File, datatype: Datatype, extent: Out<W>) -> Result {
    extent.set(W::or_undefined(Some(file.get()?.representation().in_file(datatype)?.extent())))
}

pub fn file_set_atomicity(file: File, flag: i32) -> Result {
    file.with(|file, _| Ok(file.set_atomic(flag != 0)?))
}

pub fn file_get_atomicity(file: File, flag: Out<i32>) -> Result {
    file.with(|file, _| flag.set(file.is_atomic().into()))
}

pub fn file_sync(file: File) -> Result {
    file.with(|file, _| Ok(file.sync()?))
}

fn register(
    name: Text,
    [read, write]: [Option<Converter>; 2],
    extent: Callback<DatarepExtentFunction>,
    state: Opaque,
) -> Result {
    let register =
        || Registered { name: name.bytes()?.into(), read, write, extent: extent.required()?, state }.register();
    register().map_err(|failure| failure.on(Scope::File(MPI_FILE_NULL)))
}

pub fn register_datarep(
    datarep: Text,
    read_conversion_fn: Callback<DatarepConversionFunction>,
    write_conversion_fn: Callback<DatarepConversionFunction>,
    dtype_file_extent_fn: Callback<DatarepExtentFunction>,
    extra_state: Buffer,
) -> Result {
    let converters = [read_conversion_fn, write_conversion_fn].map(|it| it.function().map(Converter::Plain));
    register(datarep, converters, dtype_file_extent_fn, extra_state)
}

pub fn register_datarep_c(
    datarep: Text,
    read_conversion_fn: Callback<DatarepConversionFunctionC>,
    write_conversion_fn: Callback<DatarepConversionFunctionC>,
    dtype_file_extent_fn: Callback<DatarepExtentFunction>,
    extra_state: Buffer,
) -> Result {
    let converters = [read_conversion_fn, write_conversion_fn].map(|it| it.function().map(Converter::Large));
    register(datarep, converters, dtype_file_extent_fn, extra_state)
}
