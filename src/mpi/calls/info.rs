//! Info objects.

use crate::mpi::{objects::info::InfoObject, prelude::*};

fn checked<'call>(key: Text) -> Result<&'call [u8]> {
    let key = key.bytes()?;
    let (length, most) = (key.len(), MPI_MAX_INFO_KEY as usize - 1);
    ensure!((1..=most).contains(&length), MPI_ERR_INFO_KEY, "an info key has 1 to {most} bytes, not {length}");
    Ok(key)
}

fn look_up(info: Info, key: Text, flag: Out<i32>, found: impl FnOnce(Vec<u8>) -> Result) -> Result {
    let value = info.get()?.bytes(checked(key)?);
    flag.set(value.is_some().into())?;
    value.map_or(Ok(()), found)
}

pub fn info_create(info: Out<Info>) -> Result {
    info.create(InfoObject::default())
}

pub fn info_create_env(argc: i32, argv: Out<TextOut>, info: Out<Info>) -> Result {
    if argc <= 0 || argv.optional().is_none() {
        return info.create(InfoObject::environment(None));
    }
    let words = argv.input().slice(argc as usize)?.iter().map(|word| Ok(word.input().bytes()?.to_vec()));
    info.create(InfoObject::environment(Some(words.collect::<Result<_>>()?)))
}

pub fn info_dup(info: Info, newinfo: Out<Info>) -> Result {
    newinfo.create(info.get()?.clone())
}

pub fn info_free(info: InOut<Info>) -> Result {
    ensure!(info.get()? != MPI_INFO_ENV, MPI_ERR_INFO, "MPI_INFO_ENV cannot be freed");
    info.free()
}

pub fn info_set(info: Info, key: Text, value: Text) -> Result {
    let value = value.bytes()?;
    let (length, most) = (value.len(), MPI_MAX_INFO_VAL as usize);
    ensure!(length <= most, MPI_ERR_INFO_VALUE, "an info value has at most {most} bytes, not {length}");
    info.get()?.set(checked(key)?, value);
    Ok(())
}

pub fn info_delete(info: Info, key: Text) -> Result {
    let key = checked(key)?;
    ensure!(info.get()?.remove(key), MPI_ERR_INFO_NOKEY, "the info object has no key \"{}\"", key.escape_ascii());
    Ok(())
}

pub fn info_get(info: Info, key: Text, valuelen: i32, value: TextOut, flag: Out<i32>) -> Result {
    valuelen.natural("the length of the value")?;
    look_up(info, key, flag, |found| value.set(&found, valuelen.saturating_add(1)).map(drop))
}

pub fn info_get_string(info: Info, key: Text, buflen: InOut<i32>, value: TextOut, flag: Out<i32>) -> Result {
    look_up(info, key, flag, |found| {
        value.set(&found, buflen.get()?)?;
        buflen.set(found.len() as i32 + 1)
    })
}

pub fn info_get_valuelen(info: Info, key: Text, valuelen: Out<i32>, flag: Out<i32>) -> Result {
    look_up(info, key, flag, |found| valuelen.set(found.len() as i32))
}

pub fn info_get_nkeys(info: Info, nkeys: Out<i32>) -> Result {
    nkeys.set(info.get()?.len() as i32)
}

pub fn info_get_nthkey(info: Info, n: i32, key: TextOut) -> Result {
    let found = info.get()?.key(n.natural("the index of the key")?);
    key.set(found.ok_or_else(|| failure!(MPI_ERR_ARG, "the info object has no key {n}"))?, MPI_MAX_INFO_KEY).map(drop)
}
