//! The settings of the job as a whole, and the list of tables.

use super::{Binding, Key, LogLevel, Transport, sections};

section! {
    /// Settings of the job as a whole. In the file they come before the first table.
    pub struct Settings {
        /// How ranks reach each other. `auto` uses shared memory on the same host. Between hosts it uses libfabric on
        /// EFA, Slingshot and Omni-Path, else verbs, else TCP. Any other choice holds for all peers: `tcp` is libfabric's
        /// native TCP provider, and `ofi` is the provider named by `ofi.provider` or `FI_PROVIDER`.
        transport: Transport = Transport::Auto,
        /// What `partita run` binds each rank to: its share of the cores, its NUMA node, or nothing.
        bind: Binding = Binding::Core,
        /// How much each rank writes to standard error.
        log: LogLevel = LogLevel::Warn,
        /// A rank of an MPI program that crashes prints a backtrace, unless the program handles the signal itself.
        backtrace: bool = true,
        /// Seconds without progress before a rank prints what it waits for; 0 turns the report off.
        stall_seconds: f64 = 60.0,
        /// Seconds without an answer before a peer counts as lost, even if it is only stopped or slow. With 0, a peer is
        /// lost only on evidence: its process has ended, its connection is broken, or its host or NIC does not answer.
        peer_timeout_seconds: f64 = 0.0,
        /// Times every call, and ends the job with a table on rank 0's standard error.
        profile: bool = false,
        /// Also writes every call to this file, as a timeline that Perfetto opens. It turns `profile` on.
        timeline: Option<String> = None,
        /// The most calls of one rank on the timeline. Each takes 48 bytes of memory and about 100 of the file.
        timeline_calls: usize = 1_000_000,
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
        memory: sections::memory::Memory,
        message: sections::message::Message,
        partitioned: sections::partitioned::Partitioned,
        collective: sections::collective::Collective,
        processes: sections::processes::Processes,
        window: sections::window::Window,
    }
}

impl Settings {
    /// Every setting, in the order of declaration.
    pub fn keys(&mut self) -> Vec<Key<'_>> {
        let mut keys = Vec::new();
        self.list("", &mut keys);
        keys
    }
}
