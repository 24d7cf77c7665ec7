//! The types that a setting can have, and how each is written.

use std::{fmt, ops::RangeInclusive, str::FromStr};

/// The value of a setting.
pub trait Value {
    /// Replaces the value with the one that `text` spells, or says why it spells none.
    fn set(&mut self, text: &str) -> Result<(), String>;

    /// The value as a file spells it; `None` if it is not set.
    fn show(&self) -> Option<String>;

    /// The value as a variable spells it.
    fn text(&self) -> String {
        self.show().unwrap_or_default().trim_matches('"').into()
    }

    /// What may be written, for the reference page and for errors.
    fn expects(&self) -> String;

    /// The value as a whole number, if it is one.
    fn number(&self) -> Option<usize> {
        None
    }
}

/// The numbers that a setting accepts.
#[derive(Clone, Debug)]
pub enum Limit {
    Numbers(RangeInclusive<usize>),
    Sizes(RangeInclusive<usize>),
    /// Any size of at least this many bytes.
    SizesFrom(usize),
    OneOf(&'static [usize]),
}

impl Limit {
    pub fn allows(&self, number: usize) -> bool {
        match self {
            Self::Numbers(range) | Self::Sizes(range) => range.contains(&number),
            Self::SizesFrom(least) => number >= *least,
            Self::OneOf(numbers) => numbers.contains(&number),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbers(range) => write!(f, "a whole number from {} to {}", range.start(), range.end()),
            Self::Sizes(range) => write!(f, "a size from \"{}\" to \"{}\"", Size(*range.start()), Size(*range.end())),
            Self::SizesFrom(least) => write!(f, "a size of at least \"{}\"", Size(*least)),
            Self::OneOf(numbers) => {
                write!(f, "one of {}", numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

fn refusal(text: &str, value: &dyn Value) -> String {
    format!("expected {}, found `{text}`", value.expects())
}

/// The candidate that `name` is most likely a misspelling of, and how alike the two are, from 0 to 1.
pub(super) fn nearest<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<(T, f64)> {
    let name = name.to_lowercase();
    let score = |candidate: &T| strsim::normalized_damerau_levenshtein(&name, &candidate.as_ref().to_lowercase());
    candidates
        .into_iter()
        .map(|candidate| (score(&candidate), candidate))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(score, best)| (best, score))
}

impl Value for bool {
    fn set(&mut self, text: &str) -> Result<(), String> {
        *self = match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => true,
            "false" | "no" | "off" | "0" => false,
            _ => return Err(refusal(text, self)),
        };
        Ok(())
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }

    fn expects(&self) -> String {
        "true or false".into()
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Value for $type {
            fn set(&mut self, text: &str) -> Result<(), String> {
                let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
                *self = Self::from_str_radix(digits, radix).map_err(|_| refusal(text, self))?;
                Ok(())
            }

            fn show(&self) -> Option<String> {
                Some(self.to_string())
            }

            fn expects(&self) -> String {
                if Self::BITS > 32 { "a whole number".into() } else { format!("a whole number from 0 to {}", Self::MAX) }
            }

            fn number(&self) -> Option<usize> {
                usize::try_from(*self).ok()
            }
        }
    )*};
}
integers!(u8 u16 u32 u64 usize);

impl Value for f64 {
    fn set(&mut self, text: &str) -> Result<(), String> {
        // The upper limit keeps a number of seconds within what a count of nanoseconds can hold.
        *self = text.parse().ok().filter(|number| (0.0..=1e9).contains(number)).ok_or_else(|| refusal(text, self))?;
        Ok(())
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }

    fn expects(&self) -> String {
        "a number from 0 to 1e9".into()
    }
}

impl Value for String {
    fn set(&mut self, text: &str) -> Result<(), String> {
        text.clone_into(self);
        Ok(())
    }

    fn show(&self) -> Option<String> {
        Some(format!("{self:?}"))
    }

    fn text(&self) -> String {
        self.clone()
    }

    fn expects(&self) -> String {
        "text".into()
    }
}

impl<T: Value + Default> Value for Option<T> {
    fn set(&mut self, text: &str) -> Result<(), String> {
        if text.is_empty() || text.eq_ignore_ascii_case("auto") {
            *self = None;
            return Ok(());
        }
        self.get_or_insert_default().set(text)
    }

    fn show(&self) -> Option<String> {
        self.as_ref()?.show()
    }

    fn text(&self) -> String {
        self.as_ref().map_or("auto".into(), T::text)
    }

    fn expects(&self) -> String {
        T::default().expects()
    }

    fn number(&self) -> Option<usize> {
        self.as_ref()?.number()
    }
}

/// A number of bytes, written `4096` or `64KiB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let whole = units.into_iter().find(|&(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= shift);
        let (shift, unit) = whole.unwrap_or((0, "B"));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

impl Value for Size {
    fn set(&mut self, text: &str) -> Result<(), String> {
        // `64K` is binary, as it is for Slurm and ulimit; `64KB` is what SI says.
        let short = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G']);
        let parser = if short { parse_size::Config::new().with_binary() } else { parse_size::Config::new() };
        self.0 = parser
            .parse_size(text)
            .ok()
            .and_then(|bytes| isize::try_from(bytes).ok())
            .ok_or_else(|| refusal(text, self))? as usize;
        Ok(())
    }

    fn show(&self) -> Option<String> {
        Some(format!("\"{self}\""))
    }

    fn expects(&self) -> String {
        "a size such as 4096 or \"64KiB\"".into()
    }

    fn number(&self) -> Option<usize> {
        Some(self.0)
    }
}

/// Declares a setting that is one of a few words.
macro_rules! choice {
    ($(#[$about:meta])+ $name:ident { $($(#[$doc:meta])+ $variant:ident = $word:literal,)+ }) => {
        $(#[$about])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])+ $variant,)+ }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(refusal(text, &Self::default()) + &match nearest(text, [$($word),+]) {
                        Some((word, 0.3..)) => format!("; did you mean `{word}`?"),
                        _ => String::new(),
                    }),
                }
            }
        }

        impl Value for $name {
            fn set(&mut self, text: &str) -> Result<(), String> {
                text.parse().map(|value| *self = value)
            }

            fn show(&self) -> Option<String> {
                Some(format!("\"{self}\""))
            }

            fn expects(&self) -> String {
                format!("one of {}", [$($word),+].join(", "))
            }
        }
    };
}

choice! {
    /// Whose writes, reads and atomics libfabric carries.
    Operations {
        /// The provider's own on an RDMA network, and packets elsewhere.
        #[default]
        Auto = "auto",
        /// The provider's own.
        Native = "native",
        /// Partita's, in tagged messages that the target's CPU applies.
        Packets = "packets",
    }
}

choice! {
    /// How a rank reaches its peers.
    Transport {
        /// Shared memory on the same host, else the RDMA network, else TCP.
        #[default]
        Auto = "auto",
        /// Shared memory.
        Shm = "shm",
        /// libfabric's native TCP provider.
        Tcp = "tcp",
        /// The libfabric provider named in the settings or by `FI_PROVIDER`.
        Ofi = "ofi",
        /// Native verbs.
        Verbs = "verbs",
    }
}

choice! {
    /// What `partita run` binds a rank to.
    Binding {
        /// An equal share of the cores.
        #[default]
        Core = "core",
        /// The NUMA nodes that its share of the cores lies on.
        Numa = "numa",
        /// Nothing.
        None = "none",
    }
}

choice! {
    /// How much a rank logs.
    LogLevel {
        /// Nothing.
        Off = "off",
        /// Failures.
        Error = "error",
        /// Also warnings, such as of a slow fallback.
        #[default]
        Warn = "warn",
        /// Also the choices made at start-up.
        Info = "info",
        /// Also connections and registrations.
        Debug = "debug",
        /// Everything.
        Trace = "trace",
    }
}
