//! Launchers, settings and topology. `make test` leaves this module out of the Soft-RoCE guest.

mod access;
mod bootstrap;
mod check;
mod faults;
mod info;
mod launchers;
mod redirect;
mod run;
mod scripts;
mod settings;
