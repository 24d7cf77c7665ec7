//! The attributes and the name of a communicator, a datatype or a window.
//!
//! No lock is held while a callback runs, since it may call the library on the same object. A callback that throws
//! leaves its attribute in place, as one that returns an error does.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use super::kind::Kind;
use crate::mpi::{ordered_map::OrderedMap, prelude::*};

type CopyOf<K> = Callback<fn(Code, Handle<K>, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32>;
type DeleteOf<K> = Callback<fn(Code, Handle<K>, i32, Opaque, Opaque) -> i32>;

/// A key's callback. It takes the value of the object's handle, and that of the attribute.
type Hook<R> = Box<dyn Fn(usize, Opaque) -> Result<R> + Send + Sync>;

/// A kind of object that has attributes and a name.
pub trait Owner: Kind {
    fn labels(object: &Self::Object) -> &Labels;

    /// `None` if `keyval` is not predefined for this kind; `Some(None)` if it is, but has no value here.
    fn predefined_attribute(_object: &Self::Object, _keyval: i32) -> Option<Option<Opaque>> {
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
    /// [`Kind::NAME`] of the objects that it is for.
    kind: &'static str,
    /// Returns the duplicate's value, if it is to have one.
    copy: Hook<Option<Opaque>>,
    delete: Hook<()>,
}

/// Each key by its number. The strong reference is the program's, and is `None` once it has freed the key.
type Keys = BTreeMap<i32, (Weak<Key>, Option<Arc<Key>>)>;

static KEYS: Mutex<Keys> = Mutex::new(BTreeMap::new());

/// No predefined key is larger than this.
const LAST_RESERVED: i32 = 4095;

impl Drop for Key {
    fn drop(&mut self) {
        lock(&KEYS).remove(&self.keyval);
    }
}

pub fn create_key<K: Owner>(copy: CopyOf<K>, delete: DeleteOf<K>, extra_state: Opaque) -> i32 {
    let mut keys = lock(&KEYS);
    let keyval = keys.last_key_value().map_or(LAST_RESERVED, |(keyval, _)| *keyval) + 1;
    let copy = Box::new(move |handle, value| match copy {
        Callback::Predefined(number) => Ok((number != 0).then_some(value)),
        Callback::Given(Function { code, adapter }) => {
            let (mut copy, mut flag) = (value, 0);
            let returned =
                adapter(code, Handle::at(handle), keyval, extra_state, value, Out::to(&mut copy), Out::to(&mut flag));
            Failure::from_callback(returned, "a copy callback").map(|()| (flag != 0).then_some(copy))
        }
    });
    let delete = Box::new(move |handle, value| {
        let Some(Function { code, adapter }) = delete.function() else { return Ok(()) };
        Failure::from_callback(adapter(code, Handle::at(handle), keyval, value, extra_state), "a delete callback")
    });
    let key = Arc::new(Key { keyval, kind: K::NAME, copy, delete });
    keys.insert(keyval, (Arc::downgrade(&key), Some(key)));
    keyval
}

fn find_key<K: Owner>(keyval: i32) -> Result<Arc<Key>> {
    let key = lock(&KEYS).get(&keyval).and_then(|(key, _)| key.upgrade());
    key.filter(|key| key.kind == K::NAME)
        .ok_or_else(|| failure!(MPI_ERR_KEYVAL, "{keyval} is not a key that the program made for a {}", K::NAME))
}

pub fn free_key<K: Owner>(keyval: InOut<i32>) -> Result {
    let key = find_key::<K>(keyval.get()?)?;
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
pub fn set_name<K: Owner>(object: Handle<K>, name: Text) -> Result {
    let name = name.bytes()?;
    let spaces = name.iter().rev().take_while(|&&byte| byte == b' ').count();
    *lock(&K::labels(object.get()?).given_name) = Some(name[..name.len() - spaces].into());
    Ok(())
}

pub fn get_name<K: Owner>(object: Handle<K>, name: TextOut, length: Out<i32>) -> Result {
    let given = if object == K::NULL { None } else { lock(&K::labels(object.get()?).given_name).clone() };
    length.set(name.set(given.unwrap_or_else(|| K::default_name(object).into()), MPI_MAX_OBJECT_NAME)?)
}

/// Runs the delete callback, and keeps the attribute if that fails.
fn remove<K: Owner>(object: Handle<K>, Attribute { key, value }: &Attribute) -> Result {
    (key.delete)(object.value(), *value)?;
    lock(&K::labels(object.get()?).attributes).remove(&key.keyval);
    Ok(())
}

pub fn set<K: Owner>(object: Handle<K>, keyval: i32, value: Opaque) -> Result {
    let key = find_key::<K>(keyval)?;
    delete(object, keyval)?;
    K::labels(object.get()?).add(Attribute { key, value });
    Ok(())
}

pub fn get<K: Owner>(object: Handle<K>, keyval: i32, value: OpaqueOut, flag: Out<i32>) -> Result {
    let object = object.get()?;
    let found = match K::predefined_attribute(object, keyval) {
        Some(found) => found,
        None => K::labels(object).find(find_key::<K>(keyval)?.keyval).map(|attribute| attribute.value),
    };
    flag.set(found.is_some().into())?;
    found.map_or(Ok(()), |found| value.set(found))
}

pub fn delete<K: Owner>(object: Handle<K>, keyval: i32) -> Result {
    let found = K::labels(object.get()?).find(find_key::<K>(keyval)?.keyval);
    found.map_or(Ok(()), |attribute| remove(object, &attribute))
}

/// Deletes every attribute, the newest first.
pub fn delete_all<K: Owner>(object: Handle<K>) -> Result {
    let labels = K::labels(object.get()?);
    std::iter::from_fn(|| labels.newest()).try_for_each(|attribute| remove(object, &attribute))
}

/// Gives the duplicate `to` what the copy callbacks choose. If one fails, `to` is left with no attributes.
pub fn copy<K: Owner>(from: Handle<K>, to: Handle<K>) -> Result {
    let labels = K::labels(from.get()?);
    let keyvals: Vec<_> = lock(&labels.attributes).iter().map(|(keyval, _)| *keyval).collect();
    // Each is looked up in its turn, since an earlier callback may have changed or deleted it.
    for Attribute { key, value } in keyvals.into_iter().filter_map(|keyval| labels.find(keyval)) {
        // The first failure is the one to report.
        let copied = (key.copy)(from.value(), value).inspect_err(|_| _ = delete_all(to))?;
        if let Some(value) = copied {
            K::labels(to.get()?).add(Attribute { key, value });
        }
        // The callback may have freed the original.
        from.get()?;
    }
    Ok(())
}
