//! The `[ofi]` table.

use crate::config::Size;

section! {
    /// The libfabric transports, `tcp` and `ofi`.
    pub struct Ofi {
        /// The name or the path of the library, version 1.17 or later.
        library: String = "libfabric.so.1".into(),
        /// The provider for the transports `ofi` and `auto`, such as `verbs;ofi_rxm`. Without it `FI_PROVIDER` counts,
        /// and without both `auto` takes the native TCP provider.
        provider: Option<String> = None,
        /// The interface, IP address or RDMA device to use, such as `ib0`. Without it a rank takes the fastest link
        /// that is neither loopback nor a bridge for containers. A job on one machine keeps TCP on loopback.
        interface: Option<String> = None,
        /// TCP's congestion control, such as `cubic`. `system` leaves the system's default, and so does `auto`, except
        /// on loopback, where it takes `reno`.
        congestion_control: String = "auto".into(),
        /// Seconds for which the host of a silent peer may leave TCP packets unanswered before the peer counts as lost; 0
        /// waits for ever. A host answers them for a process that is stopped or slow.
        host_timeout_seconds: f64 = 120.0,
        /// Writes and reads of this length or more travel straight from and into their places. Shorter ones are copied
        /// into packets. Without it the length is 64KiB over sockets. Other providers must register such memory, which
        /// can fail, so they copy everything.
        zero_copy_from: Option<Size> = None,
    }
}
