//! Settings: their definition, and how they are read from variables and a file.
//!
//! Each setting is declared once, in a `section!`. The declaration yields the field, the key of the file, the
//! variable and the entry on the reference page. The `partita` command hands its flags on as variables.

/// Declares one table of the settings file. The doc comments are the reference page's text. A default may be followed
/// by `=>` and a [`Limit`].
macro_rules! section {
    ($(#[doc = $about:literal])+ pub struct $name:ident {
        $($(#[doc = $doc:literal])+ $key:ident: $type:ty = $default:expr $(=> $limit:expr)?,)*
    } $(tables { $($table:ident: $section:ty,)* })?) => {
        $(#[doc = $about])+
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs)]
        pub struct $name { $($(#[doc = $doc])+ pub $key: $type,)* $($(pub $table: $section,)*)? }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* $($($table: Default::default(),)*)? }
            }
        }

        impl $name {
            #[allow(unused_variables, clippy::ptr_arg)]
            pub(in crate::config) fn list<'a>(&'a mut self, table: &'static str, keys: &mut Vec<$crate::config::Key<'a>>) {
                $(keys.push($crate::config::Key {
                    table,
                    table_doc: Self::DOC,
                    name: stringify!($key),
                    doc: concat!($($doc, "\n"),+),
                    value: &mut self.$key,
                    limit: None$(.or(Some($limit)))?,
                });)*
                $($(self.$table.list(stringify!($table), keys);)*)?
            }

            #[allow(dead_code)]
            const DOC: &'static str = concat!($($about, "\n"),+);
        }
    };
}

mod load;
mod logging;
#[cfg(test)]
mod reference;
pub mod sections;
mod value;

pub use load::Loaded;
pub use logging::start_logging;
pub use value::{Binding, Limit, LogLevel, Size, Transport, Value};

use crate::Result;

section! {
    /// Settings of the job as a whole. In the file they come before the first table.
    pub struct Settings {
        /// How ranks reach each other. `auto` takes shared memory on the same host, else verbs, else libfabric. Any
        /// other choice holds for all peers: `tcp` is libfabric's native TCP provider, and `ofi` is the provider
        /// named by `ofi.provider` or `FI_PROVIDER`.
        transport: Transport = Transport::Auto,
        /// What `partita run` binds each rank to: its share of the cores, its NUMA node, or nothing.
        bind: Binding = Binding::Core,
        /// How much each rank writes to standard error.
        log: LogLevel = LogLevel::Warn,
        /// Seconds without progress before a rank prints what it waits for; 0 turns the report off.
        stall_seconds: f64 = 60.0,
        /// Seconds without an answer before a peer counts as lost, even if it is only stopped or slow. With 0, a peer is
        /// lost only on evidence: its process has ended, its connection is broken, or its host or NIC does not answer.
        peer_timeout_seconds: f64 = 0.0,
        /// Splits the ranks of one machine into this many pretend hosts, for testing; 0 does not.
        pretend_hosts: u32 = 0,
        /// The pretend host of each rank, for testing, such as `0,1,0,2`. The list repeats if the job is larger.
        pretend_layout: Option<String> = None,
    }
    tables {
        progress: sections::progress::Progress,
        shm: sections::shm::Shm,
        verbs: sections::verbs::Verbs,
        ofi: sections::ofi::Ofi,
        message: sections::message::Message,
        partitioned: sections::partitioned::Partitioned,
        collective: sections::collective::Collective,
        window: sections::window::Window,
    }
}

/// One setting, with access to its value.
pub struct Key<'a> {
    /// Empty for a key at the top of the file.
    pub table: &'static str,
    pub table_doc: &'static str,
    pub name: &'static str,
    pub doc: &'static str,
    pub value: &'a mut dyn Value,
    pub limit: Option<Limit>,
}

impl Key<'_> {
    /// Replaces the value with the one that `text` spells, or says why the setting does not take it.
    pub fn set(&mut self, text: &str) -> Result<(), String> {
        let outcome = self.value.set(text);
        match &self.limit {
            Some(limit) if outcome.is_err() || self.value.number().is_some_and(|number| !limit.allows(number)) => {
                Err(format!("expected {limit}, found `{text}`"))
            }
            _ => outcome,
        }
    }

    /// What may be written.
    pub fn expects(&self) -> String {
        self.limit.as_ref().map_or_else(|| self.value.expects(), Limit::to_string)
    }

    /// The dotted name, such as `shm.cross_memory`.
    pub fn path(&self) -> String {
        if self.table.is_empty() { self.name.to_owned() } else { format!("{}.{}", self.table, self.name) }
    }

    /// The environment variable, such as `PARTITA_SHM_CROSS_MEMORY`.
    pub fn variable(&self) -> String {
        format!("PARTITA_{}", self.path().replace('.', "_").to_uppercase())
    }
}

impl Settings {
    /// The settings in force for this process.
    pub fn load() -> Result<Self> {
        Loaded::from_variables(std::env::vars_os()).map(|loaded| loaded.settings)
    }

    /// Every setting, in the order of declaration.
    pub fn keys(&mut self) -> Vec<Key<'_>> {
        let mut keys = Vec::new();
        self.list("", &mut keys);
        keys
    }
}
