//! Gathering through the launcher's store, which its daemons pass around in clear and may log. So cards are sealed.

use mca_core::Patience;
use mca_seal::{Follower, HANDSHAKE_LEN, JobKey, Leader};

use crate::client::Client;

const DAMAGED: &str = "the launcher's PMI server has damaged a value";

pub(crate) struct Session {
    pub(crate) client: Client,
    key: Option<JobKey>,
    round: u64,
}

impl Session {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            client,
            key: None,
            round: 0,
        }
    }

    pub(crate) fn all_gather(
        &mut self,
        mine: &[u8],
        patience: &mut Patience,
    ) -> Result<Vec<Vec<u8>>, String> {
        let (client, round) = (&mut self.client, self.round);
        self.round += 1;
        let key = match &mut self.key {
            Some(key) => key,
            none if client.rank == 0 => none.insert(hand_out_key(client, patience)?),
            none => none.insert(ask_for_key(client, patience)?),
        };
        let sealed = key
            .seal(client.rank, round, mine)
            .ok_or("the card is too long")?;
        client.put(&format!("{round}-{}", client.rank), &sealed, patience)?;
        client.barrier(patience)?;
        let size = client.size;
        let fetch = |rank| {
            let sealed = client.get(&format!("{round}-{rank}"), patience)?;
            key.open(rank, round, &sealed)
                .ok_or_else(|| DAMAGED.to_owned())
        };
        (0..size).map(fetch).collect()
    }
}

fn hand_out_key(client: &mut Client, patience: &mut Patience) -> Result<JobKey, String> {
    let (leader, key) = (Leader::new(None)?, JobKey::new()?);
    client.put("leader", &leader.public_key(), patience)?;
    client.barrier(patience)?;
    client.barrier(patience)?;
    for rank in 1..client.size {
        let request = client.get(&format!("request-{rank}"), patience)?;
        let (mut channel, reply) = leader.accept(&request).ok_or(DAMAGED)?;
        let reply = [&reply[..], &key.send(&mut channel)?].concat();
        client.put(&format!("reply-{rank}"), &reply, patience)?;
    }
    client.barrier(patience)?;
    Ok(key)
}

fn ask_for_key(client: &mut Client, patience: &mut Patience) -> Result<JobKey, String> {
    let rank = client.rank;
    client.barrier(patience)?;
    let leader = client
        .get("leader", patience)?
        .try_into()
        .or(Err(DAMAGED))?;
    let (follower, request) = Follower::new(&leader, None)?;
    client.put(&format!("request-{rank}"), &request, patience)?;
    client.barrier(patience)?;
    client.barrier(patience)?;
    let reply = client.get(&format!("reply-{rank}"), patience)?;
    let (reply, key) = reply.split_at_checked(HANDSHAKE_LEN).ok_or(DAMAGED)?;
    let mut channel = follower.finish(reply).ok_or(DAMAGED)?;
    JobKey::receive(&mut channel, key).ok_or_else(|| DAMAGED.to_owned())
}
