//! The bytes of a frame and of an address. Numbers are little-endian.

use std::net::{IpAddr, SocketAddr};

use mca_core::link::Head;

/// The longest body of a frame that is not bulk: 64 KiB, and room for the caller's own header.
pub(crate) const MAX_BODY: usize = 64 * 1024 + 64;
pub(crate) const HEADER: usize = 24;

/// The version of everything on a socket and on a card.
pub(crate) const VERSION: u8 = 3;
const KIND_SHIFT: u32 = 62;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Frame,
    /// It says nothing, and only moves what follows.
    Filler,
    Bulk,
}

/// What each frame starts with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub(crate) head: Head,
    pub(crate) len: usize,
    pub(crate) kind: Kind,
}

impl Header {
    #[inline]
    pub(crate) fn encode(self) -> [u8; HEADER] {
        let len = self.len as u64 | (self.kind as u64) << KIND_SHIFT;
        let mut bytes = [0; HEADER];
        bytes[..8].copy_from_slice(&len.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.head[0].to_le_bytes());
        bytes[16..].copy_from_slice(&self.head[1].to_le_bytes());
        bytes
    }

    /// `None` if the kind or the length is one that no sender may state.
    #[inline]
    pub(crate) fn decode(bytes: &[u8; HEADER]) -> Option<Self> {
        let kinds = [Kind::Frame, Kind::Filler, Kind::Bulk];
        let kind = *kinds.get((word(bytes, 0) >> KIND_SHIFT) as usize)?;
        let len = usize::try_from(word(bytes, 0) & ((1 << KIND_SHIFT) - 1)).ok()?;
        let head = [word(bytes, 1), word(bytes, 2)];
        (kind == Kind::Bulk || len <= MAX_BODY).then_some(Self { head, len, kind })
    }
}

#[inline]
pub(crate) fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

pub(crate) fn encode_address(address: SocketAddr) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    bytes.extend(address.port().to_le_bytes());
    match address.ip() {
        IpAddr::V4(ip) => bytes.extend(ip.octets()),
        IpAddr::V6(ip) => bytes.extend(ip.octets()),
    }
    bytes
}

pub(crate) fn decode_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (&[version, low, high], ip) = bytes.split_first_chunk()?;
    let ip = <[u8; 4]>::try_from(ip)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from))
        .ok()?;
    let port = u16::from_le_bytes([low, high]);
    let usable = version == VERSION && port != 0 && !ip.is_unspecified() && !ip.is_multicast();
    usable.then_some(SocketAddr::new(ip, port))
}
