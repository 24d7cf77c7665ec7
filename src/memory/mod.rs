//! Library memory and registrations.
