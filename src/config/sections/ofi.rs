//! The `[ofi]` table.

use crate::config::Size;

section! {
    /// The libfabric transports, `tcp` and `ofi`.
    pub struct Ofi {
        /// The name or the path of the library, version 1.17 or later.
        library: String = "libfabric.so.1".into(),
        /// The provider for the transports `ofi` and `auto`, such as `verbs;ofi_rxm`. If it is not set, `FI_PROVIDER`
        /// names it. If neither is set, `auto` uses the native TCP provider.
        provider: Option<String> = None,
        /// The interface, IP address or RDMA device to use, such as `ib0`. By default a rank uses the first in
        /// libfabric's list that is not loopback, link-local or a bridge for containers. A job on one machine keeps TCP
        /// on loopback.
        interface: Option<String> = None,
        /// TCP's congestion control, such as `cubic`. `system` leaves the system's default. So does `auto`, except on
        /// loopback, where it uses `reno`.
        congestion_control: String = "auto".into(),
        /// Seconds for which the host of a silent peer may leave TCP packets unanswered before the peer counts as lost;
        /// 0 waits for ever. A host still answers for a process that is stopped or slow.
        host_timeout_seconds: f64 = 120.0,
        /// Writes and reads of this length or more travel straight from the source buffer to the target buffer. Shorter
        /// ones are copied into packets. The default is 64KiB on providers that use sockets. Other providers would have
        /// to register the buffers, which can fail, so by default they copy everything.
        zero_copy_from: Option<Size> = None,
    }
}
