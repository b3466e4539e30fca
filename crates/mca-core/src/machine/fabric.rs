//! Kinds of network.

use std::fmt;

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The longest name of a fabric, which is held in place so that a [`Fabric`] is `Copy`.
const NAME_LIMIT: usize = 23;

/// A kind of network.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(remote = "Self", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Fabric {
    /// InfiniBand.
    InfiniBand,
    /// AWS's Elastic Fabric Adapter.
    Efa,
    /// HPE Slingshot.
    Slingshot,
    /// Omni-Path.
    OmniPath,
    /// RDMA over Converged Ethernet.
    Roce,
    /// RDMA over TCP.
    Iwarp,
    /// Ethernet without RDMA.
    #[default]
    Ethernet,
    /// The loopback interface.
    Loopback,
    /// Memory that neighbours share.
    Memory,
    /// An RDMA port whose link layer could not be read.
    Unknown,
    /// One that a plugin names.
    Other(OtherFabric),
}

impl Fabric {
    /// A plugin's own network. `None` unless `name` is 1 to 23 ASCII letters, digits, `-` and `_`.
    ///
    /// With `rdma` it ranks with InfiniBand, and without with Ethernet. There the priority of its transport decides.
    ///
    /// ```
    /// # use mca_core::machine::Fabric;
    /// const WARP: Fabric = Fabric::other("Warp", true).unwrap();
    /// assert!(WARP.is_rdma());
    /// ```
    pub const fn other(name: &str, rdma: bool) -> Option<Self> {
        let (given, mut name, mut at) = (name.as_bytes(), [0; NAME_LIMIT], 0);
        if given.is_empty() || given.len() > NAME_LIMIT {
            return None;
        }
        while at < given.len() {
            if !given[at].is_ascii_alphanumeric() && !matches!(given[at], b'-' | b'_') {
                return None;
            }
            name[at] = given[at];
            at += 1;
        }
        Some(Self::Other(OtherFabric { name, rdma }))
    }

    /// Whether it moves data between hosts without the kernel.
    pub fn is_rdma(self) -> bool {
        matches!(self.tier(false), 1 | 2)
    }

    /// Whether an offer on it goes through the kernel's sockets.
    pub(crate) fn is_socket(self) -> bool {
        matches!(self, Self::Ethernet | Self::Loopback)
    }

    /// Whether it can reach another host at all.
    pub(crate) fn leaves_host(self) -> bool {
        !matches!(self, Self::Memory | Self::Loopback)
    }

    /// Lower is better. Loopback beats Ethernet for peers on this host.
    pub(crate) fn tier(self, this_host: bool) -> u8 {
        match self {
            Self::Memory => 0,
            Self::InfiniBand | Self::Efa | Self::Slingshot | Self::OmniPath => 1,
            Self::Roce | Self::Iwarp => 2,
            Self::Loopback if this_host => 3,
            Self::Other(OtherFabric { rdma: true, .. }) => 1,
            Self::Ethernet | Self::Other(_) => 4,
            Self::Loopback | Self::Unknown => 5,
        }
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Efa => "EFA",
            Self::Slingshot => "Slingshot",
            Self::OmniPath => "Omni-Path",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
            Self::Ethernet => "Ethernet",
            Self::Loopback => "loopback",
            Self::Memory => "shared memory",
            Self::Unknown => "unknown",
            Self::Other(own) => own.name(),
        })
    }
}

/// In text, a plugin's own is `rdma:NAME` or `other:NAME`, so that every fabric is one word.
impl Serialize for Fabric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Other(own) if serializer.is_human_readable() => own.serialize(serializer),
            _ => Self::serialize(self, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Fabric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Self::deserialize(deserializer);
        }
        match String::deserialize(deserializer)? {
            word if word.contains(':') => word.try_into().map(Self::Other).map_err(Error::custom),
            word => Self::deserialize(word.into_deserializer()),
        }
    }
}

/// A network that only a plugin knows, made by [`Fabric::other`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct OtherFabric {
    /// Padded with NULs.
    name: [u8; NAME_LIMIT],
    rdma: bool,
}

impl OtherFabric {
    /// Its name.
    pub fn name(&self) -> &str {
        let padded = str::from_utf8(&self.name).unwrap_or_default();
        padded.trim_end_matches('\0')
    }
}

impl fmt::Debug for OtherFabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl From<OtherFabric> for String {
    fn from(fabric: OtherFabric) -> Self {
        let sort = if fabric.rdma { "rdma" } else { "other" };
        format!("{sort}:{}", fabric.name())
    }
}

impl TryFrom<String> for OtherFabric {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let fabric = match word.split_once(':') {
            Some((sort @ ("rdma" | "other"), name)) => Fabric::other(name, sort == "rdma"),
            _ => None,
        };
        match fabric {
            Some(Fabric::Other(own)) => Ok(own),
            _ => Err(format!(
                "{word:?} is not a fabric; a plugin's own is rdma:NAME or other:NAME, where NAME is up to \
                 {NAME_LIMIT} letters, digits, - and _"
            )),
        }
    }
}
