//! Communicators, their constructors and topologies.
//!
//! A `usize` is a rank in a communicator, and a [`Rank`](crate::Rank) is a world rank.

#![deny(unsafe_code)]

mod communicator;
mod construct;
mod disconnect;
mod exchange;
mod job;
mod link;
mod meeting;
mod other_jobs;
mod pending;
mod topology;

pub use communicator::Comm;
pub use construct::Domain;
pub use disconnect::Disconnection;
pub use job::Job;
pub use pending::PendingComm;
pub use topology::{Adjacency, Axis, Cartesian, Edge, Graph, Neighbour, Topology, dims_create};
