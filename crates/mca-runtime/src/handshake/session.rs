//! The protocol, with no socket and no clock.
//!
//! | Connector | Listener | |
//! |---|---|---|
//! | greeting, Noise's first message | greeting | in clear |
//! | | Noise's second message, or zeros for a wrong token | proves the listener |
//! | `CARD` | | its length proves the connector |
//! | | `CARD` or `REFUSED` | |
//! | `ADDED` | | the connector has admitted the listener |
//! | | `ADDED` or `REFUSED` | |
//!
//! Noise's first message could be a replay, so it earns nothing but the second. Each later message
//! is its kind and content, in a [`Channel`]'s frame. Every read thus has a known size, and a
//! stranger is never given more room than one key takes.

use mca_core::job::Card;
use mca_core::job::route;
use mca_msg::Peer;
use mca_seal::{BadFrame, Channel};
use snow::HandshakeState;

use super::token::Token;
use crate::Error;

/// The empty line makes a server of a text protocol answer, rather than wait for more.
pub(super) const GREETING: &[u8] = b"mca connect 1\r\n\r\n";
const ANY_VERSION: &[u8] = b"mca connect ";
const NOISE: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// The length of both of Noise's messages.
pub(super) const KEY: usize = mca_seal::HANDSHAKE_LEN;
const LONGEST_MESSAGE: usize = 1 + (256 << 10);

const CARD: u8 = 1;
const ADDED: u8 = 2;
const REFUSED: u8 = 3;

/// This endpoint.
pub(super) struct Local<'a> {
    pub(super) card: &'a Card,
    pub(super) admit: &'a mut dyn FnMut(&Card) -> Result<Peer, Error>,
}

/// Why a handshake has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    System(String),
    #[error("it hung up; check that an mca endpoint listens there, and not something else")]
    HungUp,
    #[error("something else uses that port, and not an mca endpoint; check the address")]
    Foreign,
    #[error("it has another version of the handshake; use the same release on every host")]
    Version,
    #[error(
        "the two ends have different tokens; give both the same token, or copy the listener's key \
         file (transport_token_file) to the connector's host"
    )]
    WrongToken,
    #[error("the handshake was damaged on its way")]
    Damaged,
    /// One end will not have the other as a peer.
    #[error("{0}")]
    Refused(String),
}

impl From<snow::Error> for Fault {
    fn from(error: snow::Error) -> Self {
        Self::System(format!("cannot encrypt: {error}"))
    }
}

/// How much the other end has shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trust {
    Nothing,
    /// It speaks this protocol.
    Greeted,
    /// It has the token, or a recording of someone who has.
    Keyed,
    Proven,
}

/// What is to be read next.
enum Stage {
    Greeting(Box<HandshakeState>),
    Key(Box<HandshakeState>),
    Frame(Channel),
    Ended,
}

pub(super) struct Session {
    is_connector: bool,
    stage: Stage,
    trust: Trust,
    input: Vec<u8>,
    /// What is yet to be sent. It may hold a last word after a fault.
    pub(super) output: Vec<u8>,
    /// A listener's, until the connector has admitted it.
    their_card: Option<Card>,
    peer: Option<Peer>,
}

impl Session {
    pub(super) fn new(token: &Token, is_connector: bool) -> Result<Self, Fault> {
        let builder = snow::Builder::new(NOISE.parse()?);
        let builder = builder.prologue(GREETING)?.psk(0, token.key())?;
        let mut output = GREETING.to_vec();
        let noise = if is_connector {
            let mut noise = builder.build_initiator()?;
            write_key(&mut noise, &mut output)?;
            noise
        } else {
            builder.build_responder()?
        };
        Ok(Self {
            is_connector,
            stage: Stage::Greeting(Box::new(noise)),
            trust: Trust::Nothing,
            input: Vec::new(),
            output,
            their_card: None,
            peer: None,
        })
    }

    pub(super) fn trust(&self) -> Trust {
        self.trust
    }

    /// The most that [`Self::receive`] takes now.
    pub(super) fn wanted(&self) -> usize {
        let whole = match &self.stage {
            Stage::Greeting(_) => GREETING.len(),
            Stage::Key(_) => KEY,
            Stage::Frame(channel) => channel.wanted(),
            Stage::Ended => 0,
        };
        whole - self.input.len()
    }

    /// Gives the peer once both ends have admitted each other. That or a fault ends the session.
    pub(super) fn receive(
        &mut self,
        bytes: &[u8],
        local: &mut Local<'_>,
    ) -> Result<Option<Peer>, Fault> {
        self.input.extend(bytes);
        if self.trust == Trust::Nothing && !GREETING.starts_with(&self.input) {
            return Err(match self.input.starts_with(ANY_VERSION) {
                true => Fault::Version,
                false => Fault::Foreign,
            });
        }
        if self.wanted() > 0 {
            return Ok(None);
        }
        let input = std::mem::take(&mut self.input);
        self.stage = match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Greeting(noise) => {
                self.trust = Trust::Greeted;
                Stage::Key(noise)
            }
            Stage::Key(noise) => Stage::Frame(self.take_key(*noise, &input, local.card)?),
            Stage::Frame(mut channel) => {
                let message = channel.unframe(&input, LONGEST_MESSAGE);
                if message == Err(BadFrame::Damaged) {
                    return Err(Fault::Damaged);
                }
                self.trust = Trust::Proven;
                let message =
                    message.map_err(|_| Fault::Refused("its card is over 256 KiB".into()))?;
                let outcome = message.map_or(Ok(None), |it| self.answer(&mut channel, &it, local));
                if let Err(Fault::Refused(why)) = &outcome {
                    self.send(&mut channel, REFUSED, why.as_bytes())?;
                }
                match outcome? {
                    None => Stage::Frame(channel),
                    peer => return Ok(peer),
                }
            }
            Stage::Ended => Stage::Ended,
        };
        Ok(None)
    }

    fn take_key(
        &mut self,
        mut noise: HandshakeState,
        key: &[u8],
        card: &Card,
    ) -> Result<Channel, Fault> {
        if noise.read_message(key, &mut []).is_err() {
            if !self.is_connector {
                self.output.extend([0; KEY]);
            }
            return Err(Fault::WrongToken);
        }
        self.trust = Trust::Keyed;
        if !self.is_connector {
            write_key(&mut noise, &mut self.output)?;
        }
        let mut channel = Channel::from(noise.into_transport_mode()?);
        if self.is_connector {
            self.send(&mut channel, CARD, &card.to_bytes())?;
        }
        Ok(channel)
    }

    fn answer(
        &mut self,
        channel: &mut Channel,
        message: &[u8],
        local: &mut Local<'_>,
    ) -> Result<Option<Peer>, Fault> {
        let refused = |error: Error| Fault::Refused(error.to_string());
        match (message, self.their_card.take(), self.peer) {
            ([CARD, bytes @ ..], None, None) => {
                let card = usable(bytes, local.card).map_err(refused)?;
                if self.is_connector {
                    self.peer = Some((local.admit)(&card).map_err(refused)?);
                    self.send(channel, ADDED, &[])?;
                } else {
                    self.their_card = Some(card);
                    self.send(channel, CARD, &local.card.to_bytes())?;
                }
                Ok(None)
            }
            ([ADDED], Some(card), _) => {
                let peer = (local.admit)(&card).map_err(refused)?;
                self.send(channel, ADDED, &[])?;
                Ok(Some(peer))
            }
            ([ADDED], None, Some(peer)) => Ok(Some(peer)),
            ([REFUSED, why @ ..], ..) => Err(Fault::Refused(format!(
                "it will not add this endpoint: {}",
                String::from_utf8_lossy(why)
            ))),
            _ => Err(Fault::Damaged),
        }
    }

    fn send(&mut self, channel: &mut Channel, kind: u8, content: &[u8]) -> Result<(), Fault> {
        let frame = channel.frame(&[&[kind], content].concat());
        self.output.extend(frame.map_err(Fault::System)?);
        Ok(())
    }
}

fn write_key(noise: &mut HandshakeState, output: &mut Vec<u8>) -> Result<(), Fault> {
    let mut key = [0; KEY];
    noise.write_message(&[], &mut key)?;
    output.extend(key);
    Ok(())
}

/// The card in `bytes`, if its endpoint and this one can talk.
fn usable(bytes: &[u8], mine: &Card) -> Result<Card, Error> {
    let card = Card::from_bytes(bytes)?;
    route(mine, &card, None)?;
    Ok(card)
}
