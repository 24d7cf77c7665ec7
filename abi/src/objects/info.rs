//! Info objects: ordered keys with values.

use std::sync::{LazyLock, Mutex};

use crate::{lifecycle, prelude::*};

#[derive(Default)]
pub struct InfoObject(Mutex<Vec<(String, String)>>);

impl Kind for InfoObject {
    const NAME: &str = "info object";
    const CLASS: i32 = MPI_ERR_INFO;
    const NULL: Info = MPI_INFO_NULL;

    fn predefined(handle: Info) -> Option<&'static Self> {
        static ENVIRONMENT: LazyLock<InfoObject> = LazyLock::new(|| InfoObject::environment(None));
        (handle == MPI_INFO_ENV).then(|| &*ENVIRONMENT)
    }
}

impl Info {
    /// For an argument that only carries hints, and so may be null.
    #[inline]
    pub fn hints<'call>(self) -> Result<&'call InfoObject> {
        static NONE: InfoObject = InfoObject(Mutex::new(Vec::new()));
        if self == MPI_INFO_NULL { Ok(&NONE) } else { self.get() }
    }
}

impl<K: ToString, V: ToString> FromIterator<(K, V)> for InfoObject {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let info = Self::default();
        pairs.into_iter().for_each(|(key, value)| info.set(&key.to_string(), &value.to_string()));
        info
    }
}

impl Clone for InfoObject {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.pairs()))
    }
}

impl InfoObject {
    /// Describes how the process was started, with the command line `words` or else its own.
    pub fn environment(words: Option<Vec<String>>) -> Self {
        let own = || std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let words = words.unwrap_or_else(own);
        let pairs = [
            ("command", words.first().cloned()),
            ("argv", words.get(1..).filter(|rest| !rest.is_empty()).map(|rest| rest.join(" "))),
            ("host", Some(lifecycle::host())),
            ("arch", Some(std::env::consts::ARCH.to_owned())),
            ("wdir", std::env::current_dir().ok().map(|path| path.display().to_string())),
        ];
        let fits = |value: &String| value.len() < MPI_MAX_INFO_VAL as usize;
        pairs.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))).collect()
    }

    pub fn pairs(&self) -> Vec<(String, String)> {
        lock(&self.0).clone()
    }

    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn key(&self, index: usize) -> Option<String> {
        Some(lock(&self.0).get(index)?.0.clone())
    }

    pub fn get(&self, key: &str) -> Option<String> {
        Some(lock(&self.0).iter().find(|pair| pair.0 == key)?.1.clone())
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.trim() == "true")
    }

    pub fn set(&self, key: &str, value: &str) {
        let mut pairs = lock(&self.0);
        match pairs.iter_mut().find(|pair| pair.0 == key) {
            Some(pair) => value.clone_into(&mut pair.1),
            None => pairs.push((key.to_owned(), value.to_owned())),
        }
    }

    /// Takes from `hints` the values of the keys that this has: an object reports only hints that it knows.
    pub fn update(&self, hints: &Self) {
        for (key, value) in hints.pairs() {
            // The kinds of memory are the library's to state.
            if key != MEMORY_KINDS.0 && self.get(&key).is_some() {
                self.set(&key, &value);
            }
        }
    }

    pub fn remove(&self, key: &str) -> bool {
        lock(&self.0).extract_if(.., |pair| pair.0 == key).count() > 0
    }
}

/// The hint that every session, communicator and window reports.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");
