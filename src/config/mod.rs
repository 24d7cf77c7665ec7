//! Settings: their definition, and how they are read from variables and a file.
//!
//! Each setting is declared once, in a `section!`. The declaration yields the field, the key of the file, the
//! variable and the entry on the reference page. The `partita` command hands its flags on as variables.

#![deny(unsafe_code)]

#[macro_use]
mod key;
mod load;
mod logging;
#[cfg(test)]
mod reference;
pub mod sections;
mod settings;
mod value;

pub use key::Key;
pub use load::Loaded;
pub use logging::start_logging;
pub use settings::Settings;
pub use value::{Binding, Limit, LogLevel, Operations, Size, Transport, Value};
