//! The replies of a launcher's PMI server.
//!
//! The first byte gives the rank in a job of two, and the rest is all that the server says.

use std::time::Duration;

use mca_core::Patience;

use crate::input::{Input, socket_with};
use crate::private::client::Client;
use crate::private::session::Session;

const PUT: &str = "cmd=put_result rc=0 msg=success\n";
const BARRIER: &str = "cmd=barrier_out\n";

pub(crate) fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    let rank = input.pick(&[0, 1]);
    converse(rank, input.0).is_ok()
}

fn converse(rank: u32, replies: &[u8]) -> Result<(), String> {
    let (socket, _server) = socket_with(replies);
    let patience = &mut Patience::new(Duration::ZERO);
    let mut client = Client::new(socket, rank, 2, patience)?;
    client.put("key", b"value", patience)?;
    client.barrier(patience)?;
    client.get("key", patience)?;
    // Its keys are new each time, so no recorded replies get through all of this.
    let mut session = Session::new(client);
    let _ = session.all_gather(b"card", patience);
    session.client.finalize();
    Ok(())
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let got = |mark: char, len: usize| {
        let digits = hex::encode(vec![9u8; len]);
        format!("cmd=get_result rc=0 msg=success value={mark}{digits}\n")
    };
    let opening = format!(
        "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n\
         cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024\n\
         cmd=my_kvsname kvsname=kvs_1_0\n{PUT}{BARRIER}{}{}",
        got('m', 3),
        got('e', 2)
    );
    let (key, request, reply) = (got('e', 32), got('e', 48), got('e', 96));
    let seeds = [
        format!("\x00{opening}{PUT}{BARRIER}{BARRIER}{request}{PUT}{BARRIER}cmd=finalize_ack\n"),
        format!("\x01{opening}{BARRIER}{key}{PUT}{BARRIER}{BARRIER}{reply}cmd=finalize_ack\n"),
    ];
    seeds.map(String::into_bytes).into()
}
