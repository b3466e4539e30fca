//! A tokio service with workers that come and go. `service serve 0.0.0.0:7000` answers each request
//! with its bytes reversed, and `service call HOST:7000` is a worker.
//!
//! Both use the key file that the server makes, and the best path that they have. It needs the
//! Cargo feature `tokio`.

use std::error::Error;
use std::time::Duration;

use mca_runtime::{Context, Event, Handle, Match, Peer, TransferError};
use tokio::time::timeout;

const LONGEST: usize = 64 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let (handle, driver) = Context::new()?.open()?.into_shared()?;
    tokio::spawn(driver.run_on_tokio());
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [role, address] if role == "serve" => serve(handle, address).await,
        [role, address] if role == "call" => work(handle, address).await,
        _ => Err("usage: service serve|call HOST:PORT".into()),
    }
}

async fn serve(handle: Handle, address: &str) -> Result<(), Box<dyn Error>> {
    println!("listening on {}", handle.listen(address, None)?);
    while let Some(event) = handle.next_event().await {
        match event {
            Event::Joined(worker) => _ = tokio::spawn(answer(handle.clone(), worker)),
            Event::Left(worker, why) => println!("worker {worker} left: {why}"),
            _ => {}
        }
    }
    Ok(())
}

/// A reply has its request's tag.
async fn answer(handle: Handle, worker: Peer) {
    let request = || handle.recv_alloc(Match::new(worker, 0).mask(0), LONGEST);
    while let Ok((status, mut bytes)) = request().await.into_result() {
        bytes.bytes_mut().reverse();
        handle.send(worker, status.tag, bytes).detach();
    }
    // The worker has left, or its request was too long and it must not wait for a reply.
    handle.remove_peer(worker);
}

async fn work(handle: Handle, address: &str) -> Result<(), Box<dyn Error>> {
    let server = handle.connect(address, None).await.result?.peer;
    println!("connected over {}", handle.lanes(server)[0].transport);
    // A call that runs out of time is dropped, which cancels its requests.
    let start = |len| timeout(Duration::from_secs(60), call(handle.clone(), server, len));
    for call in [8, 100_000, LONGEST].map(|len| tokio::spawn(start(len))) {
        println!("{} bytes came back reversed", call.await???);
    }
    Ok(handle.close().await.result.map(drop)?)
}

async fn call(handle: Handle, server: Peer, len: usize) -> Result<usize, TransferError> {
    let (tag, mut request) = (len as u64, vec![0; len]);
    request[0] = 1;
    let reply = handle.recv_alloc(Match::new(server, tag), len);
    handle.send(server, tag, request).await.result?;
    let (status, reply) = reply.await.into_result()?;
    assert_eq!(reply.bytes().last(), Some(&1));
    Ok(status.len)
}
