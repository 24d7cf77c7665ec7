//! Launchers, settings and topology. `make test` leaves this module out of the Soft-RoCE guest.

mod bootstrap;
mod run;
