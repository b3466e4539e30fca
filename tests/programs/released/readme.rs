use mca_runtime::{Context, Job, Match};

fn main() -> Result<(), mca_runtime::Error> {
    let context = Context::new()?;
    let Job { rank, size, mut endpoint, .. } = context.join()?;

    let text = format!("hello from rank {rank}");
    let sent = endpoint.isend((rank + 1) % size, 7, text.into_bytes());
    let mut inbox = [0; 64];
    let got = endpoint.recv(Match::any_source(7), &mut inbox)?;
    println!("{}", String::from_utf8_lossy(&inbox[..got.len]));

    endpoint.wait(sent).result?;
    Ok(endpoint.close()?)
}
