//! Netlink's requests, messages and attributes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST_ACK: u16 = 0x5;
const NLM_F_REQUEST_DUMP: u16 = 0x301;
const NLM_F_DUMP_INTR: u16 = 0x10;

/// A request's type, and the size of the fixed part of its messages.
pub(super) struct Table(pub(super) u16, pub(super) usize);

/// Reads a message from its fixed part and its attributes.
type Parser<T> = fn(&[u8], Attributes<'_>) -> Option<T>;

pub(super) struct Socket(OwnedFd);

impl Socket {
    /// With no protocol, it is rtnetlink.
    pub(super) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        Ok(Self(net::socket_with(
            family,
            SocketType::RAW,
            flags,
            protocol,
        )?))
    }

    /// A whole table. One that changes while it is read is read again, a few times at most.
    pub(super) fn dump<T>(&self, table: &Table, parse: Parser<T>) -> io::Result<Vec<T>> {
        let mut rows = Vec::new();
        for _ in 0..5 {
            rows.clear();
            if self.exchange(
                table,
                NLM_F_REQUEST_DUMP,
                &vec![0; table.1],
                parse,
                &mut rows,
            )? {
                break;
            }
        }
        Ok(rows)
    }

    /// The one row that `body` asks for.
    pub(super) fn ask<T>(&self, table: &Table, body: &[u8], parse: Parser<T>) -> Option<T> {
        let mut rows = Vec::new();
        self.exchange(table, NLM_F_REQUEST_ACK, body, parse, &mut rows)
            .ok()?;
        rows.pop()
    }

    /// Whether the table stayed unchanged.
    fn exchange<T>(
        &self,
        &Table(kind, fixed): &Table,
        flags: u16,
        body: &[u8],
        parse: Parser<T>,
        rows: &mut Vec<T>,
    ) -> io::Result<bool> {
        let socket = &self.0;
        let mut request = [&[0; HEADER], body].concat();
        request[..4].copy_from_slice(&((HEADER + body.len()) as u32).to_ne_bytes());
        request[4..6].copy_from_slice(&kind.to_ne_bytes());
        request[6..8].copy_from_slice(&flags.to_ne_bytes());
        retry_on_intr(|| net::send(socket, &request, SendFlags::empty()))?;
        // The kernel fills at most 32 KiB at a time.
        let mut buffer = vec![0; 32 << 10];
        let mut unchanged = true;
        loop {
            let (size, _) =
                retry_on_intr(|| net::recv(socket, &mut buffer[..], RecvFlags::empty()))?;
            if size == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            for message in records(&buffer[..size], HEADER, |at| u32_at(at, 0)) {
                unchanged &= u16_at(message, 6).is_some_and(|flags| flags & NLM_F_DUMP_INTR == 0);
                if matches!(u16_at(message, 4), Some(NLMSG_DONE | NLMSG_ERROR)) {
                    return match u32_at(message, HEADER).map(u32::cast_signed) {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(code.wrapping_neg())),
                        _ => Ok(unchanged),
                    };
                }
                let parts = message[HEADER..].split_at_checked(fixed);
                rows.extend(parts.and_then(|(fixed, rest)| parse(fixed, Attributes(rest))));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(pub(super) &'a [u8]);

impl<'a> Attributes<'a> {
    pub(super) fn all(self, wanted: u16) -> impl Iterator<Item = &'a [u8]> {
        // The top two bits of the type are flags.
        let is_wanted = move |at: &&[u8]| u16_at(at, 2).is_some_and(|kind| kind & 0x3fff == wanted);
        let found = records(self.0, 4, short_length).filter(is_wanted);
        found.map(|attribute| &attribute[4..])
    }

    pub(super) fn get(self, wanted: u16) -> Option<&'a [u8]> {
        self.all(wanted).next()
    }

    /// The attributes inside one, of which there are none if it is missing.
    pub(super) fn nested(self, wanted: u16) -> Self {
        Self(self.get(wanted).unwrap_or_default())
    }

    pub(super) fn number(self, wanted: u16) -> Option<u32> {
        u32_at(self.get(wanted)?, 0)
    }

    pub(super) fn text(self, wanted: u16) -> Option<String> {
        self.get(wanted).map(text)
    }
}

/// An attribute for a request, padded.
pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (4 + value.len() as u16).to_ne_bytes();
    let mut bytes = [&length, &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(super) fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

/// Splits `bytes` into records of at least `header` bytes, each padded to a multiple of four.
pub(super) fn records(
    mut bytes: &[u8],
    header: usize,
    length: fn(&[u8]) -> Option<u32>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes)? as usize)?;
        let padded = record.len().next_multiple_of(4);
        bytes = bytes.get(padded..).unwrap_or_default();
        (record.len() >= header).then_some(record)
    })
}

pub(super) fn short_length(record: &[u8]) -> Option<u32> {
    u16_at(record, 0).map(u32::from)
}

pub(super) fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
