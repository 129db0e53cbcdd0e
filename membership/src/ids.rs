//! The names of pods, members and clusters.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A pod's place in its StatefulSet: 2 for `demo-2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ordinal(pub u8);

impl Ordinal {
    /// Pods 0 to `count - 1`.
    pub fn below(count: u8) -> impl DoubleEndedIterator<Item = Ordinal> + Clone {
        (0..count).map(Ordinal)
    }

    /// The ordinal in `name`, if it is `prefix`, a dash and a number as Kubernetes writes it.
    pub fn in_name(name: &str, prefix: &str) -> Option<Ordinal> {
        let digits = name.strip_prefix(prefix)?.strip_prefix('-')?;
        let number: u8 = digits.parse().ok()?;
        (number.to_string() == digits).then_some(Ordinal(number))
    }
}

impl fmt::Display for Ordinal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// IDs travel as hexadecimal text, as etcdctl prints them: JSON numbers lose bits above 2^53.
macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                u64::from_str_radix(text, 16).map(Self)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                // Without --hex, etcdctl prints decimal. Beyond 16 digits it can be nothing else.
                (text.parse().or_else(|_| text.parse().map(Self)))
                    .map_err(|_| de::Error::custom("an ID is 1 to 16 hexadecimal digits"))
            }
        }
    };
}

hex_id!(
    /// etcd's ID of one member. A pod that rejoins gets a new one.
    MemberId
);
hex_id!(
    /// etcd's ID of a cluster.
    ClusterId
);

/// Whose data a volume holds, read from etcd's write-ahead log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: ClusterId,
    pub member: MemberId,
}
