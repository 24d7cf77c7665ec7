//! Settings: their definition, and how they are read from flags, variables and a file.

/// Declares one table of the settings file. The doc comments are the reference page's text.
macro_rules! section {
    ($(#[doc = $about:literal])+ pub struct $name:ident {
        $($(#[doc = $doc:literal])+ $key:ident: $type:ty = $default:expr,)*
    }) => {
        $(#[doc = $about])+
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name { $($(#[doc = $doc])+ pub $key: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

pub mod sections;

use crate::Result;

/// A number of bytes, written `4096` or `64KiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

/// How a rank reaches its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// Shared memory on the same host, else verbs, else libfabric.
    #[default]
    Auto,
    /// Shared memory.
    Shm,
    /// libfabric's native TCP provider.
    Tcp,
    /// The libfabric provider named in the settings or by `FI_PROVIDER`.
    Ofi,
    /// Native verbs.
    Verbs,
}

/// Every setting.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub transport: Transport,
    /// Seconds without progress before a rank prints what it waits for; 0 turns the report off.
    pub stall_seconds: f64,
    /// Seconds without an answer before a peer counts as lost; 0 waits for ever.
    pub peer_timeout_seconds: f64,
    /// Splits the ranks of one machine into this many pretend hosts; 0 does not.
    pub pretend_hosts: u32,
    pub progress: sections::progress::Progress,
    pub shm: sections::shm::Shm,
    pub verbs: sections::verbs::Verbs,
    pub ofi: sections::ofi::Ofi,
    pub message: sections::message::Message,
    pub partitioned: sections::partitioned::Partitioned,
    pub collective: sections::collective::Collective,
    pub window: sections::window::Window,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            stall_seconds: 60.0,
            peer_timeout_seconds: 120.0,
            pretend_hosts: 0,
            progress: Default::default(),
            shm: Default::default(),
            verbs: Default::default(),
            ofi: Default::default(),
            message: Default::default(),
            partitioned: Default::default(),
            collective: Default::default(),
            window: Default::default(),
        }
    }
}

impl Settings {
    /// The settings in force for this process.
    pub fn load() -> Result<Self> {
        Ok(Self::default())
    }
}
