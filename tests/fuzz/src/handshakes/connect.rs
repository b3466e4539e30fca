//! The handshake of listen and connect, against an end that has the token and says anything.
//!
//! Two bytes give the role and the size of reads, and a part gives the greeting. The keys are then exchanged properly.
//! Each later part is a message, after a byte for whether it is sealed.

// The session shows its items only to its parent, so it cannot be in `private`.
#[allow(dead_code)]
#[path = "../../../../crates/mca-runtime/src/handshake/session.rs"]
mod session;
#[allow(dead_code, unreachable_pub)]
#[path = "../../../../crates/mca-runtime/src/handshake/token.rs"]
mod token;

use mca_runtime::{Card, Error, Peer};
use mca_seal::Channel;

use self::session::{GREETING, KEY, Local, Session, Trust};
use self::token::Token;
use crate::cards::{OWN, remote, with_checksum, without_checksum};
use crate::input::{Input, part};
use crate::selection::worded;

const NOISE: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const CARD: u8 = 1;
const ADDED: u8 = 2;

/// The end under test.
struct End {
    session: Session,
    longest_read: usize,
    peer: Option<Peer>,
}

impl End {
    /// `None` after a fault.
    fn feed(&mut self, mut bytes: &[u8]) -> Option<()> {
        let mut admit = |_: &Card| -> Result<Peer, Error> { Ok(0) };
        let mut local = Local {
            card: &OWN,
            admit: &mut admit,
        };
        while !bytes.is_empty() && self.peer.is_none() {
            let wanted = self.session.wanted();
            let is_proven = self.session.trust() == Trust::Proven;
            assert!(wanted > 0 && wanted <= if is_proven { 257 << 10 } else { KEY });
            let (read, rest) = bytes.split_at(wanted.min(self.longest_read).min(bytes.len()));
            self.peer = worded(self.session.receive(read, &mut local))?;
            bytes = rest;
        }
        Some(())
    }

    /// Plays the other end's part in Noise.
    fn exchange_keys(&mut self, token: &Token, is_connector: bool) -> Option<Channel> {
        let builder = snow::Builder::new(NOISE.parse().ok()?);
        let builder = builder.prologue(GREETING).ok()?.psk(0, token.key()).ok()?;
        let mut noise = match is_connector {
            true => builder.build_responder().ok()?,
            false => builder.build_initiator().ok()?,
        };
        for is_own_turn in [!is_connector, is_connector] {
            if is_own_turn {
                let mut key = [0; KEY];
                noise.write_message(&[], &mut key).ok()?;
                self.feed(&key)?;
            } else {
                let key = self.session.output.get(GREETING.len()..)?;
                noise.read_message(key, &mut []).ok()?;
            }
        }
        noise.into_transport_mode().ok().map(Channel::from)
    }
}

pub(super) fn run(mut input: Input<'_>) -> Option<Peer> {
    let token = Token::new([7u8; 16]).expect("it is long enough");
    let is_connector = input.pick(&[false, true]);
    let mut end = End {
        session: Session::new(&token, is_connector).expect("keys can be made"),
        longest_read: input.pick(&[usize::MAX, 1, 13]),
        peer: None,
    };
    end.feed(input.part())?;
    let mut channel = end.exchange_keys(&token, is_connector)?;
    while !input.is_empty() && end.peer.is_none() {
        let bytes = match (input.pick(&[false, true]), input.part()) {
            (false, bytes) => bytes.to_vec(),
            (true, [CARD, card @ ..]) => channel
                .frame(&[vec![CARD], with_checksum(card)].concat())
                .ok()?,
            (true, message) => channel.frame(message).ok()?,
        };
        end.feed(&bytes)?;
    }
    end.peer
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let card = [vec![CARD], without_checksum(&remote(1, 7))].concat();
    let said = [
        part(GREETING),
        vec![1],
        part(&card),
        vec![1],
        part(&[ADDED]),
    ]
    .concat();
    let starts: [[u8; 2]; 3] = [[0, 0], [1, 0], [0, 2]];
    starts.map(|start| [&start[..], &said[..]].concat()).into()
}
