//! Control variables: the settings.
//!
//! Settings are fixed once the process has joined its job. Until then a tool may write them, and what it writes wins over
//! the variables and the file.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, Mutex},
};

use super::shared::{Answer, Handles, Refusal};
use crate::{
    config::{Key, Settings},
    mpi::prelude::*,
    runtime::Runtime,
};

/// The room for a text and its terminator, unless the text is longer from the start.
const TEXT_ROOM: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Truth,
    Whole,
    Real,
    /// It is spelt as in a variable. A number that may also be `auto` is of this kind.
    Text,
}

pub struct Variable {
    pub name: String,
    pub description: String,
    /// The table of the settings file, which is empty for the keys at its top.
    pub table: &'static str,
    pub table_description: &'static str,
    kind: Kind,
}

pub struct Variables {
    pub list: Vec<Variable>,
    /// A variable's description must never change, so this holds if a tool first asked before the process joined.
    pub are_writable: bool,
}

pub static VARIABLES: LazyLock<Variables> = LazyLock::new(|| Variables {
    list: Settings::default().keys().iter().map(Variable::new).collect(),
    are_writable: Runtime::get().is_none(),
});

/// The index of each handle's variable.
pub static HANDLES: Mutex<Handles<usize>> = Mutex::new(Handles::new(MPI_T_ERR_INVALID_HANDLE));

/// The text that has been written to each variable.
static WRITTEN: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

/// Doc comments as one line.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Variable {
    fn new(key: &Key<'_>) -> Self {
        let kind = match key.value.show().as_deref() {
            None => Kind::Text,
            Some("true" | "false") => Kind::Truth,
            Some(_) if key.value.number().is_some() => Kind::Whole,
            Some(text) if text.parse::<f64>().is_ok() => Kind::Real,
            Some(_) => Kind::Text,
        };
        let description = format!("{} It takes {}.", one_line(key.doc), key.expects());
        Self { name: key.variable(), description, table: key.table, table_description: key.table_doc, kind }
    }

    pub fn datatype(&self) -> Datatype {
        match self.kind {
            Kind::Truth => MPI_INT,
            Kind::Whole => MPI_UNSIGNED_LONG_LONG,
            Kind::Real => MPI_DOUBLE,
            Kind::Text => MPI_CHAR,
        }
    }
}

/// The settings with which MPI joins the job.
pub fn load_settings() -> crate::Result<Settings> {
    let mut settings = Settings::load()?;
    let mut keys = settings.keys();
    // Each text was checked when it was written.
    lock(&WRITTEN).iter().for_each(|(&index, text)| drop(keys[index].set(text)));
    Ok(settings)
}

/// The value of a variable, as its datatype holds it.
pub fn read(index: usize) -> Answer<Vec<u8>> {
    let settings = Runtime::get().map_or_else(load_settings, |runtime| Ok(runtime.engine().settings().clone()));
    let mut settings = settings.map_err(|_| Refusal(MPI_T_ERR_NOT_ACCESSIBLE))?;
    let value = &*settings.keys().swap_remove(index).value;
    let text = value.text();
    Ok(match VARIABLES.list[index].kind {
        Kind::Truth => i32::from(text == "true").to_ne_bytes().into(),
        Kind::Whole => (value.number().unwrap_or_default() as u64).to_ne_bytes().into(),
        Kind::Real => text.parse::<f64>().unwrap_or_default().to_ne_bytes().into(),
        Kind::Text => (text + "\0").into(),
    })
}

/// The number of elements that a buffer for the variable needs.
pub fn count(index: usize) -> Answer<usize> {
    Ok(if VARIABLES.list[index].kind == Kind::Text { read(index)?.len().max(TEXT_ROOM) } else { 1 })
}

pub fn write(index: usize, value: Input) -> Answer {
    if Runtime::get().is_some() {
        return Err(Refusal(MPI_T_ERR_CVAR_SET_NEVER));
    }
    let text = match VARIABLES.list[index].kind {
        Kind::Truth => bytemuck::pod_read_unaligned::<i32>(value.bytes(4)?).to_string(),
        Kind::Whole => bytemuck::pod_read_unaligned::<u64>(value.bytes(8)?).to_string(),
        Kind::Real => bytemuck::pod_read_unaligned::<f64>(value.bytes(8)?).to_string(),
        Kind::Text => value.text().get()?.into(),
    };
    if text.len() >= TEXT_ROOM || Settings::default().keys()[index].set(&text).is_err() {
        return Err(Refusal(MPI_T_ERR_INVALID));
    }
    lock(&WRITTEN).insert(index, text);
    Ok(())
}
