//! What the stand-in counts.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, iter::Sum, ops::Sub};

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Totals that only grow. Subtract two of them to get the cost of what happened in between.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Sub for Counts {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name - earlier.$name,)* }
            }
        }

        impl Sum for Counts {
            fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
                all.fold(Self::default(), |sum, next| Self { $($name: sum.$name + next.$name,)* })
            }
        }
    };
}

counts! {
    /// Successful calls of `ibv_reg_mr`.
    registrations,
    registered_bytes,
    /// Those registrations that asked for relaxed ordering.
    relaxed_registrations,
    refused_registrations,
    deregistrations,
    /// Queue pairs that were created, of any type.
    queue_pairs,
    /// Calls of `ibv_post_send` on connections.
    doorbells,
    /// Work requests on connections. The next six fields count them by opcode.
    work_requests,
    send,
    write,
    write_imm,
    read,
    cmp_swap,
    fetch_add,
    /// Those work requests that wake their target.
    solicited,
    /// The bytes that all work requests on connections carry.
    bytes,
    datagrams,
    /// Requests that were sent again because nobody acknowledged them.
    retransmissions,
    /// Failures that a [`crate::Fault`] has caused.
    injected,
}

/// How the packets of a queue pair are marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub pkey: u16,
    pub service_level: u8,
    pub traffic_class: u8,
}

/// What one process has done on one device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub pid: i32,
    pub device: usize,
    pub counts: Counts,
    /// The most queue pairs that it has had at one time.
    pub most_queue_pairs: u32,
    /// The routes of its connections.
    pub routes: BTreeSet<Route>,
    pub completion_vectors: BTreeSet<u32>,
}
