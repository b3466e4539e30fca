//! Gathering through a store that others may read.

use crate::channel::{Follower, HANDSHAKE_LEN, Leader};
use crate::job_key::JobKey;
use crate::token::Token;

const DAMAGED: &str = "the store through which ranks meet has damaged a value";

/// Keys and values that all ranks of a job share.
pub trait Store {
    /// Each key is set once.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), String>;
    /// Every rank calls it between a put and the gets of that key.
    fn fence(&mut self) -> Result<(), String>;
    /// The value of each key.
    fn get(&mut self, keys: &[String]) -> Result<Vec<Vec<u8>>, String>;
}

/// One rank's part in all-gathers that are encrypted with a key from rank 0.
pub struct Gatherer {
    rank: u32,
    size: u32,
    token: Option<Token>,
    key: Option<JobKey>,
    round: u64,
}

impl Gatherer {
    /// With a token, only ranks that have it get the key.
    pub fn new(rank: u32, size: u32, token: Option<Token>) -> Self {
        Self {
            rank,
            size,
            token,
            key: None,
            round: 0,
        }
    }

    /// Publishes `own`, and returns every rank's.
    pub fn all_gather(
        &mut self,
        store: &mut impl Store,
        own: &[u8],
    ) -> Result<Vec<Vec<u8>>, String> {
        let (rank, round) = (self.rank, self.round);
        self.round += 1;
        let key = match self.key.take() {
            Some(key) => key,
            None if rank == 0 => self.hand_out_key(store)?,
            None => self.ask_for_key(store)?,
        };
        let key = self.key.insert(key);
        let sealed = key.seal(rank, round, own).ok_or("the card is too long")?;
        store.put(&format!("{round}-{rank}"), &sealed)?;
        store.fence()?;
        let all = store.get(&Vec::from_iter(
            (0..self.size).map(|rank| format!("{round}-{rank}")),
        ))?;
        let opened = (0..)
            .zip(all)
            .map(|(rank, sealed)| key.open(rank, round, &sealed));
        opened.collect::<Option<_>>().ok_or(DAMAGED.into())
    }

    fn hand_out_key(&self, store: &mut impl Store) -> Result<JobKey, String> {
        let (leader, key) = (Leader::new(self.token.clone())?, JobKey::new()?);
        store.put("leader", &leader.public_key())?;
        store.fence()?;
        store.fence()?;
        let requests = store.get(&Vec::from_iter(
            (1..self.size).map(|rank| format!("request-{rank}")),
        ))?;
        let mut accepted = Vec::from_iter(requests.iter().map(|request| leader.accept(request)));
        let stranger = accepted
            .iter()
            .position(Option::is_none)
            .map(|at| at as u32 + 1);
        for (rank, accepted) in (1..).zip(&mut accepted) {
            let reply = match (accepted, stranger) {
                (Some((channel, reply)), None) => [&reply[..], &key.send(channel)?].concat(),
                _ => stranger.unwrap_or(rank).to_le_bytes().into(),
            };
            store.put(&format!("reply-{rank}"), &reply)?;
        }
        store.fence()?;
        stranger.map_or(Ok(key), |rank| Err(other_token(rank)))
    }

    fn ask_for_key(&self, store: &mut impl Store) -> Result<JobKey, String> {
        store.fence()?;
        let leader = store
            .get(&["leader".into()])?
            .concat()
            .try_into()
            .or(Err(DAMAGED))?;
        let (follower, request) = Follower::new(&leader, self.token.as_ref())?;
        store.put(&format!("request-{}", self.rank), &request)?;
        store.fence()?;
        store.fence()?;
        let reply = store.get(&[format!("reply-{}", self.rank)])?.concat();
        if let Ok(stranger) = reply[..].try_into() {
            return Err(other_token(u32::from_le_bytes(stranger)));
        }
        let (reply, key) = reply.split_at_checked(HANDSHAKE_LEN).ok_or(DAMAGED)?;
        let mut channel = follower.finish(reply).ok_or(DAMAGED)?;
        JobKey::receive(&mut channel, key).ok_or(DAMAGED.into())
    }
}

fn other_token(rank: u32) -> String {
    format!(
        "rank {rank} and rank 0 have different tokens, or only one has any; give every rank the same key file in \
         transport_token_file, or none"
    )
}
