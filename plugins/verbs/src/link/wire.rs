//! What goes on a card, in a datagram and in a key. All numbers are little-endian.

use mca_core::link::Identity;

const VERSION: u8 = 3;

/// An endpoint as hellos name it. They travel in clear, so its secret is one for verbs alone.
pub(super) fn on_the_wire(identity: Identity) -> Identity {
    identity.derive("mca verbs hello")
}

/// Takes fields off the front of untrusted bytes.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8]) -> Option<Self> {
        bytes.strip_prefix(&[VERSION]).map(Self)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    fn queue_number(&mut self) -> Option<u32> {
        self.take()
            .map(u32::from_le_bytes)
            .filter(|number| number >> 24 == 0)
    }
}

/// Where a link's datagram queue is, and what its connections can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) gid: [u8; 16],
    pub(super) lid: u16,
    pub(super) pkey: u16,
    pub(super) queue: u32,
    pub(super) frame_size: u32,
    pub(super) mtu: u8,
    pub(super) reads: u8,
    pub(super) always_global: bool,
    pub(super) atomics: bool,
}

impl Address {
    pub(super) fn to_bytes(self) -> Vec<u8> {
        let small = [
            self.mtu,
            self.reads,
            self.always_global.into(),
            self.atomics.into(),
        ];
        let (lid, queue, frame_size) = (
            self.lid.to_le_bytes(),
            self.queue.to_le_bytes(),
            self.frame_size.to_le_bytes(),
        );
        let pkey = self.pkey.to_le_bytes();
        [
            &[VERSION][..],
            &self.gid,
            &lid,
            &pkey,
            &queue,
            &frame_size,
            &small,
        ]
        .concat()
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes)?;
        Some(Self {
            gid: reader.take()?,
            lid: u16::from_le_bytes(reader.take()?),
            pkey: u16::from_le_bytes(reader.take()?),
            queue: reader.queue_number()?,
            frame_size: u32::from_le_bytes(reader.take()?),
            mtu: reader.byte().filter(|&mtu| mtu != 0)?,
            reads: reader.byte().filter(|&reads| reads != 0)?,
            always_global: reader.byte()? != 0,
            atomics: reader.byte()? != 0,
        })
    }
}

/// How far one end of a connection has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It has a queue pair, and does not know the peer's.
    Calling,
    /// It can receive.
    Listening,
    /// It knows that the peer can receive too.
    Open,
}

/// The one kind of datagram. Repeats do no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) sender: u64,
    /// The receiver's secret, as [`on_the_wire`] gives it.
    pub(super) secret: [u8; 16],
    /// The sender's end of the connection.
    pub(super) queue: u32,
    pub(super) stage: Stage,
}

impl Hello {
    pub(super) fn to_bytes(self) -> Vec<u8> {
        [
            &[VERSION][..],
            &self.sender.to_le_bytes(),
            &self.secret,
            &self.queue.to_le_bytes(),
            &[self.stage as u8],
        ]
        .concat()
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes)?;
        Some(Self {
            sender: u64::from_le_bytes(reader.take()?),
            secret: reader.take()?,
            queue: reader.queue_number()?,
            stage: *[Stage::Calling, Stage::Listening, Stage::Open]
                .get(usize::from(reader.byte()?))?,
        })
    }
}

/// What a peer needs to reach registered memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    pub(super) address: u64,
    pub(super) len: u64,
    pub(super) key: u32,
    /// Whether it is a long-lived region, on which atomics are asked for.
    pub(super) region: bool,
}

impl Key {
    pub(super) fn to_bytes(self) -> Vec<u8> {
        [
            &[VERSION][..],
            &self.address.to_le_bytes(),
            &self.len.to_le_bytes(),
            &self.key.to_le_bytes(),
            &[self.region.into()],
        ]
        .concat()
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes)?;
        let address = u64::from_le_bytes(reader.take()?);
        Some(Self {
            address,
            len: reader
                .take()
                .map(u64::from_le_bytes)
                .filter(|&len| address.checked_add(len).is_some())?,
            key: u32::from_le_bytes(reader.take()?),
            region: reader.byte()? != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;

    fn survives_whole_only<T: PartialEq + Debug>(
        value: T,
        mut bytes: Vec<u8>,
        parse: fn(&[u8]) -> Option<T>,
    ) {
        assert_eq!(parse(&bytes), Some(value));
        for len in 0..bytes.len() {
            assert_eq!(parse(&bytes[..len]), None);
        }
        bytes[0] += 1;
        assert_eq!(parse(&bytes), None);
    }

    #[test]
    fn short_and_newer_records_are_refused() {
        let address = Address {
            gid: [7; 16],
            lid: 3,
            pkey: 0x8001,
            queue: 17,
            frame_size: 8192,
            mtu: 3,
            reads: 16,
            always_global: true,
            atomics: false,
        };
        survives_whole_only(address, address.to_bytes(), Address::parse);
        let hello = Hello {
            sender: 9,
            secret: [5; 16],
            queue: 18,
            stage: Stage::Listening,
        };
        survives_whole_only(hello, hello.to_bytes(), Hello::parse);
        let key = Key {
            address: 4096,
            len: 64,
            key: 11,
            region: true,
        };
        survives_whole_only(key, key.to_bytes(), Key::parse);
    }

    #[test]
    fn a_key_that_wraps_around_is_refused() {
        let key = Key {
            address: 4096,
            len: u64::MAX,
            key: 11,
            region: false,
        };
        assert_eq!(Key::parse(&key.to_bytes()), None);
    }

    #[test]
    fn a_hello_shows_no_part_of_the_cards_secret() {
        let shown = on_the_wire(Identity::new(9, [0xab; 16]));
        assert_eq!(shown.id, 9);
        assert!(!shown.secret.windows(2).any(|pair| pair == [0xab; 2]));
    }
}
