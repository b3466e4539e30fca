//! Rank 1 pulls 2,000 blocks of rank 0's KV cache into its own, while rank 0 computes:
//! `mpirun -n 2 kv_pull`. Neither cache is copied on the way.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use mca_runtime::{Block, Context, Endpoint, Key, Match, Op};

const BLOCKS: usize = 2000;
const BLOCK: usize = 64 << 10;
const KEY: u64 = 1;
const DONE: u64 = 2;

fn contents(block: usize) -> Vec<u8> {
    block.to_le_bytes().repeat(BLOCK / size_of::<usize>())
}

fn own(endpoint: Endpoint) -> Result<(), Box<dyn Error>> {
    let mut cache = Vec::with_capacity(BLOCKS * BLOCK);
    (0..BLOCKS).for_each(|block| cache.extend(contents(block)));
    let cache = Arc::new(cache);

    let handle = endpoint.into_threaded()?;
    let region = handle.expose_buffer(Arc::clone(&cache))?;
    handle.send(1, KEY, region.key().to_bytes()).detach();

    // The cache stays this rank's to read, and no call is needed to serve it.
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let bytes = cache.iter().cycle();
            let bytes = bytes.take_while(|_| !is_done.load(Ordering::Relaxed));
            println!(
                "rank 0 computed {} meanwhile",
                bytes.fold(0, |sum, byte| sum ^ byte)
            );
        });
        let done = handle.recv(Match::new(1, DONE), Vec::new()).wait();
        is_done.store(true, Ordering::Relaxed);
        done.result
    })?;
    Ok(handle.close().wait().result.map(drop)?)
}

fn pull(mut endpoint: Endpoint) -> Result<(), Box<dyn Error>> {
    let cache = vec![0xff; BLOCKS * BLOCK];
    let (_, key) = endpoint.recv_vec(Match::new(0, KEY), 1024)?;
    let remote = endpoint.attach(Key::from_bytes(&key)?)?;

    // A paged cache puts each block wherever it has a free page.
    let page = |block: usize| block * 7 % BLOCKS * BLOCK;
    let blocks = (0..BLOCKS).map(|block| Block {
        remote: block * BLOCK,
        local: page(block),
        len: BLOCK,
    });
    let start = Instant::now();
    let pulled = endpoint.run(Op::get_blocks(remote, blocks.collect(), cache));
    let (took, cache) = (start.elapsed(), pulled.into_result()?.1.into_vec());
    endpoint.send(0, DONE, &[])?;

    assert!((0..BLOCKS).all(|block| cache[page(block)..][..BLOCK] == contents(block)));
    println!("rank 1 pulled {BLOCKS} blocks in {took:.0?}");
    Ok(endpoint.close()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let job = Context::new()?.join()?;
    match (job.rank, job.size) {
        (0, 2) => own(job.endpoint),
        (1, 2) => pull(job.endpoint),
        _ => Err("this takes two ranks".into()),
    }
}
