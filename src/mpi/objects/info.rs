//! Info objects: ordered keys with values, both of which are bytes in any encoding.

use std::{
    os::unix::ffi::OsStringExt,
    sync::{Arc, LazyLock, Mutex},
};

use super::kind::{Kind, kind};
use crate::mpi::{ordered_map::OrderedMap, prelude::*};

/// A clone shares the entries until either changes them. `None` has none.
#[derive(Default)]
pub struct InfoObject(Mutex<Option<Arc<Entries>>>);

type Entries = OrderedMap<Vec<u8>, Vec<u8>>;

impl Kind for InfoKind {
    kind!(InfoObject, "info object", MPI_ERR_INFO, MPI_INFO_NULL, InfoKind);

    fn predefined(handle: Info) -> Option<&'static InfoObject> {
        static ENVIRONMENT: LazyLock<InfoObject> = LazyLock::new(|| InfoObject::environment(None));
        (handle == MPI_INFO_ENV).then(|| &*ENVIRONMENT)
    }
}

impl Info {
    /// For an argument that only carries hints, and so may be null.
    #[inline]
    pub fn hints<'call>(self) -> Result<&'call InfoObject> {
        static NONE: InfoObject = InfoObject(Mutex::new(None));
        if self == MPI_INFO_NULL { Ok(&NONE) } else { self.get() }
    }
}

impl<K: ToString, V: ToString> FromIterator<(K, V)> for InfoObject {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let info = Self::default();
        pairs.into_iter().for_each(|(key, value)| info.set(key.to_string(), value.to_string()));
        info
    }
}

impl Clone for InfoObject {
    fn clone(&self) -> Self {
        Self(Mutex::new(lock(&self.0).clone()))
    }
}

impl InfoObject {
    /// Describes how the process was started, with the command line `words` or else its own.
    pub fn environment(words: Option<Vec<Vec<u8>>>) -> Self {
        let words = words.unwrap_or_else(|| std::env::args_os().map(OsStringExt::into_vec).collect());
        let pairs = [
            ("command", words.first().cloned()),
            ("argv", words.get(1..).filter(|rest| !rest.is_empty()).map(|rest| rest.join(&b' '))),
            ("host", Some(rustix::system::uname().nodename().to_bytes().into())),
            ("arch", Some(std::env::consts::ARCH.into())),
            ("wdir", std::env::current_dir().ok().map(|path| path.into_os_string().into_vec())),
        ];
        let info = Self::default();
        for (key, value) in pairs {
            if let Some(value) = value.filter(|value| value.len() < MPI_MAX_INFO_VAL as usize) {
                info.set(key, value);
            }
        }
        info
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.0).as_ref().map_or(0, |entries| entries.len())
    }

    pub fn key(&self, index: usize) -> Option<Vec<u8>> {
        Some(lock(&self.0).as_ref()?.nth(index)?.0.clone())
    }

    pub fn bytes(&self, key: &[u8]) -> Option<Vec<u8>> {
        lock(&self.0).as_ref()?.get(key).cloned()
    }

    /// The value of a hint that the library reads. One that is not UTF-8 means nothing to it.
    pub fn get(&self, key: &str) -> Option<String> {
        String::from_utf8(self.bytes(key.as_bytes())?).ok()
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.trim() == "true")
    }

    pub fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        Arc::make_mut(lock(&self.0).get_or_insert_default()).insert(key.as_ref().into(), value.as_ref().into());
    }

    /// Takes from `hints` the values of the keys that this has: an object reports only hints that it knows.
    pub fn update(&self, hints: &Self) {
        if hints.len() == 0 {
            return;
        }
        let keys: Vec<_> =
            lock(&self.0).iter().flat_map(|entries| entries.iter()).map(|(key, _)| key.clone()).collect();
        // The program cannot change which kinds of memory the library supports.
        for key in keys.iter().filter(|&key| key != MEMORY_KINDS.0.as_bytes()) {
            if let Some(value) = hints.bytes(key) {
                self.set(key, value);
            }
        }
    }

    pub fn remove(&self, key: &[u8]) -> bool {
        lock(&self.0).as_mut().is_some_and(|entries| Arc::make_mut(entries).remove(key).is_some())
    }
}

/// The hint that every session, communicator and window reports.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");
