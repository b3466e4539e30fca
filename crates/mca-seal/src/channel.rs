//! A Noise session, and the handshake by which rank 0 and another rank make one.

use snow::{Builder, HandshakeState, Keypair, TransportState};

use crate::token::Token;

const NOISE: &str = "Noise_NKpsk0_25519_ChaChaPoly_BLAKE2s";
const TAG: usize = 16;
const PIECE: usize = u16::MAX as usize - TAG;

/// The length of a follower's request, and of the leader's reply.
pub const HANDSHAKE_LEN: usize = 32 + TAG;

/// What a follower must know of its leader.
pub type PublicKey = [u8; 32];

/// With no token the key is a public one, which leaves plain `NK`.
fn builder(token: Option<&Token>) -> Result<Builder<'_>, snow::Error> {
    let builder = Builder::new(NOISE.parse()?).prologue(b"mca join 1")?;
    builder.psk(0, token.map_or(&[0; 32], Token::key))
}

fn explain(error: snow::Error) -> String {
    format!("cannot encrypt: {error}")
}

/// Rank 0's end, with a key pair that is new for each job.
pub struct Leader {
    keys: Keypair,
    token: Option<Token>,
}

impl Leader {
    /// Makes the key pair.
    pub fn new(token: Option<Token>) -> Result<Self, String> {
        let keys = builder(None).and_then(|builder| builder.generate_keypair());
        let keys = keys.map_err(explain)?;
        Ok(Self { keys, token })
    }

    /// What to publish.
    pub fn public_key(&self) -> PublicKey {
        std::array::from_fn(|index| self.keys.public[index])
    }

    /// The channel and the reply to a follower's request, or `None` if that has another token or key.
    ///
    /// The request could be a replay: only what then comes through the channel proves the follower.
    pub fn accept(&self, request: &[u8]) -> Option<(Channel, [u8; HANDSHAKE_LEN])> {
        let builder = builder(self.token.as_ref()).ok()?;
        let builder = builder.local_private_key(&self.keys.private).ok()?;
        let (mut noise, mut reply) = (builder.build_responder().ok()?, [0; HANDSHAKE_LEN]);
        noise.read_message(request, &mut []).ok()?;
        noise.write_message(&[], &mut reply).ok()?;
        Some((noise.into_transport_mode().ok()?.into(), reply))
    }
}

/// Another rank's end, until the leader has replied.
pub struct Follower(HandshakeState);

impl Follower {
    /// Starts a handshake, and gives the request to send.
    pub fn new(
        leader: &PublicKey,
        token: Option<&Token>,
    ) -> Result<(Self, [u8; HANDSHAKE_LEN]), String> {
        let start = || {
            let mut noise = builder(token)?
                .remote_public_key(leader)?
                .build_initiator()?;
            let mut request = [0; HANDSHAKE_LEN];
            noise.write_message(&[], &mut request)?;
            Ok((Self(noise), request))
        };
        start().map_err(explain)
    }

    /// The channel, or `None` if the reply does not prove the token and the leader's key.
    pub fn finish(mut self, reply: &[u8]) -> Option<Channel> {
        self.0.read_message(reply, &mut []).ok()?;
        self.0.into_transport_mode().ok().map(Channel::from)
    }
}

/// Why a message was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadFrame {
    /// It does not decrypt.
    Damaged,
    /// Its length does, and is 0 or over the limit.
    Length,
}

/// Messages in both directions, which must be opened in the order in which they were sealed.
///
/// On a stream, a frame is a message's sealed length and then the message in sealed pieces. So every read has a known size.
pub struct Channel {
    cipher: TransportState,
    /// The length of the message that is arriving.
    len: Option<usize>,
}

impl From<TransportState> for Channel {
    fn from(cipher: TransportState) -> Self {
        Self { cipher, len: None }
    }
}

impl Channel {
    /// The frame of a message that is not empty.
    pub fn frame(&mut self, message: &[u8]) -> Result<Vec<u8>, String> {
        let len = u32::try_from(message.len()).or(Err("cannot encrypt over 4 GiB at once"))?;
        Ok([self.seal(&len.to_le_bytes())?, self.seal(message)?].concat())
    }

    /// How many bytes [`Self::unframe`] takes next.
    pub fn wanted(&self) -> usize {
        sealed_len(self.len.unwrap_or(size_of::<u32>()))
    }

    /// Takes the next part of a frame, and after its last gives the message, of at most `longest` bytes.
    pub fn unframe(&mut self, part: &[u8], longest: usize) -> Result<Option<Vec<u8>>, BadFrame> {
        let plain = self.open(part).ok_or(BadFrame::Damaged)?;
        if self.len.take().is_some() {
            return Ok(Some(plain));
        }
        let len = u32::from_le_bytes(plain.try_into().or(Err(BadFrame::Damaged))?) as usize;
        if !(1..=longest).contains(&len) {
            return Err(BadFrame::Length);
        }
        self.len = Some(len);
        Ok(None)
    }

    pub(crate) fn seal(&mut self, plain: &[u8]) -> Result<Vec<u8>, String> {
        let mut sealed = vec![0; sealed_len(plain.len())];
        for (plain, sealed) in plain.chunks(PIECE).zip(sealed.chunks_mut(PIECE + TAG)) {
            self.cipher.write_message(plain, sealed).map_err(explain)?;
        }
        Ok(sealed)
    }

    pub(crate) fn open(&mut self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (mut plain, mut len) = (vec![0; sealed.len()], 0);
        for piece in sealed.chunks(PIECE + TAG) {
            len += self.cipher.read_message(piece, &mut plain[len..]).ok()?;
        }
        plain.truncate(len);
        Some(plain)
    }
}

fn sealed_len(len: usize) -> usize {
    len + len.div_ceil(PIECE) * TAG
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meet(leaders: Option<&str>, followers: Option<&str>) -> Option<(Channel, Channel)> {
        let token = |text: Option<&str>| text.map(|text| Token::new(text.repeat(16)).unwrap());
        let leader = Leader::new(token(leaders)).unwrap();
        let (follower, request) =
            Follower::new(&leader.public_key(), token(followers).as_ref()).unwrap();
        let (channel, reply) = leader.accept(&request)?;
        Some((channel, follower.finish(&reply).unwrap()))
    }

    #[test]
    fn only_equal_tokens_meet() {
        let tokens = [None, Some("a"), Some("b")];
        for (a, b) in tokens.into_iter().flat_map(|a| tokens.map(|b| (a, b))) {
            assert_eq!(meet(a, b).is_some(), a == b, "{a:?} and {b:?}");
        }
    }

    #[test]
    fn a_follower_must_know_the_leaders_key() {
        let [leader, other] = [(); 2].map(|()| Leader::new(None).unwrap());
        let (_, request) = Follower::new(&other.public_key(), None).unwrap();
        assert!(leader.accept(&request).is_none());
    }

    fn receive(channel: &mut Channel, frame: &[u8]) -> Result<Option<Vec<u8>>, BadFrame> {
        let (len, rest) = frame.split_at(channel.wanted());
        assert_eq!(channel.unframe(len, PIECE + 1)?, None);
        assert_eq!(channel.wanted(), rest.len());
        channel.unframe(rest, PIECE + 1)
    }

    #[test]
    fn messages_up_to_the_limit_cross_and_damage_is_noticed() {
        let (mut a, mut b) = meet(None, None).unwrap();
        for len in [1, PIECE, PIECE + 1] {
            let plain = vec![7; len];
            let frame = a.frame(&plain).unwrap();
            assert!(!frame.windows(8).any(|it| it == [7; 8]));
            assert_eq!(receive(&mut b, &frame), Ok(Some(plain)));
        }
        for len in [0, PIECE + 2] {
            let frame = a.frame(&vec![7; len]).unwrap();
            assert_eq!(receive(&mut b, &frame), Err(BadFrame::Length));
        }
        let mut frame = b.frame(b"card").unwrap();
        *frame.last_mut().unwrap() ^= 1;
        assert_eq!(receive(&mut a, &frame), Err(BadFrame::Damaged));
    }
}
