//! What the torchrun bootstrap reads: the replies of torch's store, and the messages between rank 0 and another rank.
//!
//! The first byte says which of these the rest is. The address in a notice is never called.

use std::time::Duration;

use mca_core::Patience;
use mca_seal::{Follower, Leader};

use crate::input::{Input, socket_with};
use crate::private::protocol::{Connection, Entry, Notice, Verdict};
use crate::private::store::Store;

#[derive(Clone, Copy)]
enum Form {
    Replies,
    Entry,
    Verdict,
    /// Bytes in place of a sealed frame.
    Unsealed,
}

pub(crate) fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    match input.pick(&[Form::Replies, Form::Entry, Form::Verdict, Form::Unsealed]) {
        Form::Replies => find_notice(input.0).is_some(),
        Form::Entry => matches!(connection(input.0, true).try_entry(), Ok(Some(_))),
        Form::Unsealed => matches!(connection(input.0, false).try_entry(), Ok(Some(_))),
        Form::Verdict => match connection(input.0, true).try_receive(usize::MAX) {
            Ok(Some(message)) => postcard::from_bytes::<Verdict>(&message).is_ok(),
            _ => false,
        },
    }
}

/// Asks until the key is there, as a follower does.
fn find_notice(replies: &[u8]) -> Option<Notice> {
    let (socket, _server) = socket_with(replies);
    let (mut store, mut patience) = (Store(socket.into()), Patience::new(Duration::ZERO));
    loop {
        if let Some(value) = store.get("key", &mut patience).ok()? {
            return postcard::from_bytes(&value).ok();
        }
    }
}

/// One on which `message` has come.
fn connection(message: &[u8], is_sealed: bool) -> Connection {
    let leader = Leader::new(None).expect("keys can be made");
    let (follower, request) = Follower::new(&leader.public_key(), None).expect("keys can be made");
    let (channel, reply) = leader.accept(&request).expect("neither has a token");
    let mut other = follower.finish(&reply).expect("neither has a token");
    let bytes = match is_sealed {
        true => other.frame(message).expect("it is short"),
        false => message.to_vec(),
    };
    Connection::new(socket_with(&bytes).0.into(), channel)
}

fn encoded(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("it is plain data")
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let replies = |address: &str| {
        let notice = encoded(&Notice {
            address: address.parse().expect("it is an address"),
            call: [1; 8],
            key: [2; 32],
        });
        // The key is absent at first.
        let mut seed = vec![Form::Replies as u8, 1, 0];
        seed.extend((notice.len() as u64).to_ne_bytes());
        [seed, notice].concat()
    };
    let entry = Entry {
        job: "job".into(),
        size: 2,
        rank: 1,
        data: b"card".to_vec(),
    };
    let verdicts: [Verdict; 2] = [Ok(vec![b"card".to_vec(); 2]), Err("rank 1 is late".into())];
    let mut seeds = vec![replies("127.0.0.1:1"), replies("[::1]:1")];
    seeds.push([vec![Form::Entry as u8], encoded(&entry)].concat());
    seeds.extend(verdicts.map(|it| [vec![Form::Verdict as u8], encoded(&it)].concat()));
    seeds
}
