//! The `[ofi]` table.

use crate::config::{Operations, Size};

section! {
    /// The libfabric transports, `tcp` and `ofi`.
    pub struct Ofi {
        /// The name or the path of the library, version 1.17 or later.
        library: String = "libfabric.so.1".into(),
        /// The provider for the transports `ofi` and `auto`, such as `verbs;ofi_rxm`. If it is not set, `FI_PROVIDER`
        /// names it. If neither is set, `auto` uses `efa`, `cxi` or `opx` where the host has such a NIC, and otherwise
        /// the native TCP provider.
        provider: Option<String> = None,
        /// The interface, IP address or RDMA device to use, such as `ib0`. By default a rank uses the nearest RDMA
        /// device, or the first interface in libfabric's list that is not loopback, link-local or a bridge for containers.
        /// A job on one machine keeps TCP on loopback.
        interface: Option<String> = None,
        /// The interface or IP address for wake-ups, such as `hsn0`, if the provider has no IP address of its own. By
        /// default it is the first that is not loopback, link-local or a bridge for containers.
        wake_interface: Option<String> = None,
        /// `native` uses the provider's own writes and reads, and its atomics if they are the NIC's. `packets` leaves every
        /// operation to the target's CPU. `auto` is `native` on `efa`, `cxi`, `psm3` and `verbs`, and `packets` elsewhere.
        operations: Operations = Operations::Auto,
        /// Where the kernel's sysfs is mounted. A provider is asked for only if its device is listed there.
        sysfs: String = "/sys".into(),
        /// TCP's congestion control, such as `cubic`. `system` leaves the system's default. So does `auto`, except on
        /// loopback, where it uses `reno`.
        congestion_control: String = "auto".into(),
        /// Seconds for which the host of a silent peer may leave TCP packets unanswered before the peer counts as lost;
        /// 0 waits for ever. A host still answers for a process that is stopped or slow.
        host_timeout_seconds: f64 = 120.0,
        /// Writes and reads of this length or more travel straight from the source buffer to the target buffer, and shorter
        /// ones are copied. With packets, the default is 64KiB on `opx` and on providers that use sockets; others copy
        /// everything. With native operations it applies only to a buffer that has yet to be registered, and is 64KiB,
        /// or 512KiB where registrations are not cached.
        zero_copy_from: Option<Size> = None,
    }
}
