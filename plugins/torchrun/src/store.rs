//! A client of torch's `TCPStore`. A request is an opcode and its fields, in the host's byte order.

use std::io;

use mca_core::Patience;
use mca_sys::Socket;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const CHECK: u8 = 5;
const PING: u8 = 13;
const MAGIC: u32 = 0x3C85_F7CE;
const LONGEST_VALUE: u64 = 1024;

/// What a store answers to the [`opening`].
pub(crate) const PONG: [u8; 4] = *b"mca?";

/// What a client says first.
pub(crate) fn opening() -> Vec<u8> {
    [&[VALIDATE][..], &MAGIC.to_ne_bytes(), &[PING], &PONG].concat()
}

/// A connection on which the opening has been answered.
pub(crate) struct Store(pub(crate) Socket);

impl Store {
    pub(crate) fn set(
        &mut self,
        key: &str,
        value: &[u8],
        patience: &mut Patience,
    ) -> io::Result<()> {
        let request = [&[SET][..], &counted(key.as_bytes()), &counted(value)].concat();
        self.0.write(&request, patience)
    }

    /// No key is ever deleted, since the store drops a client that gets a missing one.
    pub(crate) fn get(
        &mut self,
        key: &str,
        patience: &mut Patience,
    ) -> io::Result<Option<Vec<u8>>> {
        let key = counted(key.as_bytes());
        self.0.write(
            &[&[CHECK][..], &1u64.to_ne_bytes(), &key].concat(),
            patience,
        )?;
        if self.0.read_array(patience)? != [0] {
            return Ok(None);
        }
        self.0.write(&[&[GET][..], &key].concat(), patience)?;
        match u64::from_ne_bytes(self.0.read_array(patience)?) {
            len @ ..=LONGEST_VALUE => self.0.read(len as usize, patience).map(Some),
            _ => Err(io::Error::other(
                "the store holds something else under rank 0's key",
            )),
        }
    }
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}
