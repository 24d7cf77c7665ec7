//! What a program hangs on a communicator, a datatype or a window: attributes and a name.
//!
//! No lock is held while a callback runs, since it may call the library on the same object. A callback that throws
//! leaves its attribute in place, as one that returns an error does.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use crate::mpi::{ordered_map::OrderedMap, prelude::*};

type CopyOf<T> = Callback<unsafe extern "C-unwind" fn(Handle<T>, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32>;
type DeleteOf<T> = Callback<unsafe extern "C-unwind" fn(Handle<T>, i32, Opaque, Opaque) -> i32>;

/// A kind of object that has attributes and a name.
pub trait Owner: Kind {
    fn labels(&self) -> &Labels;

    /// `None` if `keyval` is not predefined for this kind; `Some(None)` if it is, but has no value here.
    fn predefined_attribute(&self, _keyval: i32) -> Option<Option<Opaque>> {
        None
    }

    fn default_name(_handle: Handle<Self>) -> &'static str {
        ""
    }
}

#[derive(Default)]
pub struct Labels {
    given_name: Mutex<Option<Vec<u8>>>,
    /// By keyval, in the order in which they were set.
    attributes: Mutex<OrderedMap<i32, Attribute>>,
}

#[derive(Clone)]
struct Attribute {
    key: Arc<Key>,
    value: Opaque,
}

/// Lives until the program has freed it and its last attribute is gone.
struct Key {
    keyval: i32,
    /// [`Kind::NAME`] of the objects that it is for, which also fixes the types of the callbacks.
    kind: &'static str,
    copy: usize,
    delete: usize,
    extra_state: Opaque,
}

/// Each key, with the program's reference until it frees the key.
type Keys = BTreeMap<i32, (Weak<Key>, Option<Arc<Key>>)>;

static KEYS: Mutex<Keys> = Mutex::new(BTreeMap::new());

/// Above every predefined key.
const LAST_RESERVED: i32 = 4095;

impl Drop for Key {
    fn drop(&mut self) {
        lock(&KEYS).remove(&self.keyval);
    }
}

pub fn create_key<T: Owner>(copy: CopyOf<T>, delete: DeleteOf<T>, extra_state: Opaque) -> i32 {
    let mut keys = lock(&KEYS);
    let keyval = keys.last_key_value().map_or(LAST_RESERVED, |(keyval, _)| *keyval) + 1;
    let key = Arc::new(Key { keyval, kind: T::NAME, copy: copy.address(), delete: delete.address(), extra_state });
    keys.insert(keyval, (Arc::downgrade(&key), Some(key)));
    keyval
}

fn find_key<T: Owner>(keyval: i32) -> Result<Arc<Key>> {
    let key = lock(&KEYS).get(&keyval).and_then(|(key, _)| key.upgrade());
    key.filter(|key| key.kind == T::NAME)
        .ok_or_else(|| failure!(MPI_ERR_KEYVAL, "{keyval} is not a key that the program made for a {}", T::NAME))
}

pub fn free_key<T: Owner>(keyval: InOut<i32>) -> Result {
    let key = find_key::<T>(keyval.get()?)?;
    lock(&KEYS).entry(key.keyval).and_modify(|(_, held)| *held = None);
    keyval.set(MPI_KEYVAL_INVALID)
}

impl Labels {
    fn find(&self, keyval: i32) -> Option<Attribute> {
        lock(&self.attributes).get(&keyval).cloned()
    }

    fn newest(&self) -> Option<Attribute> {
        let attributes = lock(&self.attributes);
        Some(attributes.nth(attributes.len().checked_sub(1)?)?.1.clone())
    }

    fn add(&self, attribute: Attribute) {
        lock(&self.attributes).insert(attribute.key.keyval, attribute);
    }
}

/// Spaces at the end of a name do not count (MPI 5.0, section 7.8).
pub fn set_name<T: Owner>(object: Handle<T>, name: Text) -> Result {
    let name = name.bytes()?;
    let spaces = name.iter().rev().take_while(|&&byte| byte == b' ').count();
    *lock(&object.get()?.labels().given_name) = Some(name[..name.len() - spaces].into());
    Ok(())
}

pub fn get_name<T: Owner>(object: Handle<T>, name: TextOut, length: Out<i32>) -> Result {
    let given = if object == T::NULL { None } else { lock(&object.get()?.labels().given_name).clone() };
    length.set(name.set(given.unwrap_or_else(|| T::default_name(object).into()), MPI_MAX_OBJECT_NAME)?)
}

/// Runs the delete callback, and keeps the attribute if that fails.
fn remove<T: Owner>(object: Handle<T>, Attribute { key, value }: &Attribute) -> Result {
    if let Some(delete) = DeleteOf::<T>::at(key.delete).function() {
        // SAFETY: the program gave this function as the delete callback of a key for objects of kind `T`.
        Failure::from_callback(unsafe { delete(object, key.keyval, *value, key.extra_state) }, "a delete callback")?;
    }
    lock(&object.get()?.labels().attributes).remove(&key.keyval);
    Ok(())
}

pub fn set<T: Owner>(object: Handle<T>, keyval: i32, value: Opaque) -> Result {
    let key = find_key::<T>(keyval)?;
    delete(object, keyval)?;
    object.get()?.labels().add(Attribute { key, value });
    Ok(())
}

pub fn get<T: Owner>(object: Handle<T>, keyval: i32, value: OpaqueOut, flag: Out<i32>) -> Result {
    let object = object.get()?;
    let found = match object.predefined_attribute(keyval) {
        Some(found) => found,
        None => object.labels().find(find_key::<T>(keyval)?.keyval).map(|attribute| attribute.value),
    };
    flag.set(found.is_some().into())?;
    found.map_or(Ok(()), |found| value.set(found))
}

pub fn delete<T: Owner>(object: Handle<T>, keyval: i32) -> Result {
    let found = object.get()?.labels().find(find_key::<T>(keyval)?.keyval);
    found.map_or(Ok(()), |attribute| remove(object, &attribute))
}

/// Deletes every attribute, the newest first.
pub fn delete_all<T: Owner>(object: Handle<T>) -> Result {
    let labels = object.get()?.labels();
    std::iter::from_fn(|| labels.newest()).try_for_each(|attribute| remove(object, &attribute))
}

/// Gives the duplicate `to` what the copy callbacks choose. If one fails, `to` is left with no attributes.
pub fn copy<T: Owner>(from: Handle<T>, to: Handle<T>) -> Result {
    let labels = from.get()?.labels();
    let keyvals: Vec<_> = lock(&labels.attributes).iter().map(|(keyval, _)| *keyval).collect();
    // Each is looked up in its turn, since an earlier callback may have changed or deleted it.
    for Attribute { key, mut value } in keyvals.into_iter().filter_map(|keyval| labels.find(keyval)) {
        let mut copied = i32::from(key.copy == MPI_DUP_FN.address());
        if let Some(copy) = CopyOf::<T>::at(key.copy).function() {
            // SAFETY: the program gave this function as the copy callback of a key for objects of kind `T`.
            let code =
                unsafe { copy(from, key.keyval, key.extra_state, value, Out::to(&mut value), Out::to(&mut copied)) };
            if let Err(failure) = Failure::from_callback(code, "a copy callback") {
                // The first failure is the one to report.
                let _ = delete_all(to);
                return Err(failure);
            }
        }
        if copied != 0 {
            to.get()?.labels().add(Attribute { key, value });
        }
    }
    Ok(())
}
