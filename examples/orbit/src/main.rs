//! Sends itself a message, over the address and through the codec that were chosen.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = orbit::builder().build()?;
    let codec = context.select::<orbit::Codecs>(|_| Ok(()))?.one()?;
    let listener = TcpListener::bind(context.choose_ip()?.socket_addr(0))?;
    let address = listener.local_addr()?;

    TcpStream::connect(address)?.write_all(&codec.component.encode(b"aaaaaaab"))?;
    let mut received = Vec::new();
    listener.accept()?.0.read_to_end(&mut received)?;
    println!("{} on {address}: {received:?}", codec.name);
    Ok(())
}
