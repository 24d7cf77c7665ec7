//! One setting, and the macro that declares a table of them.

use super::value::{Limit, Value};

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

            const DOC: &'static str = concat!($($about, "\n"),+);
        }
    };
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
