//! The light build: it describes the host and moves a message, with no system library.

use mca_runtime::{Context, Error, Match};

fn main() -> Result<(), Error> {
    let context = Context::new()?;
    let machine = context.machine();
    println!("cores: {}", machine.cores.len());
    println!("NUMA nodes: {}", machine.numa_nodes.len());
    println!("NICs: {}", machine.nics.len());
    println!("GPUs: {}", machine.gpus.len());

    let (mut here, mut there) = (context.open()?, context.open()?);
    let (to, from) = (here.add_peer(there.card())?, there.add_peer(here.card())?);
    let sender = std::thread::spawn(move || here.send(to, 7, b"hello").and(here.close()));
    let mut inbox = [0; 64];
    let got = there.recv(Match::new(from, 7), &mut inbox)?;
    println!("received: {}", String::from_utf8_lossy(&inbox[..got.len]));
    there.close()?;
    Ok(sender.join().expect("it does not panic")?)
}
