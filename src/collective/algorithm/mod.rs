//! The algorithms. Each writes one rank's schedule, in terms of the ranks of a subgroup.

pub mod barrier;
pub mod by_host;
pub mod distribute;
pub mod exchange;
mod pattern;
pub mod reduce;
pub mod scan;
