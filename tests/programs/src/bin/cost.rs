//! Repeats one pattern between two endpoints on one thread, for `scripts/cost` to count:
//! `cost TRANSPORT PATTERN LEN ROUNDS`. It prints the nanoseconds taken, and uses only what release 0.1
//! has.

use std::error::Error;

use mca_runtime::{Buffer, Context, Endpoint, Match, Request, Sources, TransferError};

const WINDOW: usize = 64;

/// Collects a request of `own`'s that needs `other` to make progress.
fn finish(
    own: &mut Endpoint,
    other: &mut Endpoint,
    request: Request,
) -> Result<Buffer, TransferError> {
    loop {
        other.progress();
        if let Some(done) = own.test(request) {
            return done.result.map(|_| done.buffer);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [transport, pattern, len, rounds] = &arguments[..] else {
        return Err("usage: cost TRANSPORT PATTERN LEN ROUNDS".into());
    };
    let (len, rounds): (usize, u64) = (len.parse()?, rounds.parse()?);
    let builder = Context::builder()
        .sources(Sources::none())
        .set("transport", transport);
    let context = builder.set("transport_tcp_if_include", "lo").build()?;
    let (mut a, mut b) = (context.open()?, context.open()?);
    let cards = [a.card().clone(), b.card().clone()];
    a.add_job(&cards)?;
    b.add_job(&cards)?;

    let region = b.expose(len.max(8))?;
    let remote = std::thread::scope(|scope| {
        scope.spawn(|| b.recv(Match::any(), &mut []));
        a.attach(region.key())
            .and_then(|remote| a.send(1, 0, &[]).map(|()| remote))
    })?;
    let mut bytes = vec![1; len];
    let mut buffers: Vec<Buffer> = (0..2 * WINDOW).map(|_| Vec::new().into()).collect();
    let used = if pattern == "window" { 2 * WINDOW } else { 2 };
    buffers
        .iter_mut()
        .rev()
        .take(used)
        .for_each(|it| *it = bytes.clone().into());
    let (mut receives, mut sends) = (Vec::new(), Vec::new());
    let (from_a, from_b) = (Match::new(0, 1), Match::new(1, 1));

    let repeat = |round: &mut dyn FnMut() -> Result<(), TransferError>| {
        (0..rounds).try_for_each(|_| round())
    };
    let start = std::time::Instant::now();
    match pattern.as_str() {
        "ping-pong" => repeat(&mut || {
            a.send(1, 1, &bytes)?;
            b.recv(from_a, &mut bytes)?;
            b.send(0, 1, &bytes)?;
            a.recv(from_b, &mut bytes).map(drop)
        }),
        "unexpected" => repeat(&mut || {
            (0..WINDOW).try_for_each(|_| a.send(1, 1, &bytes))?;
            a.send(1, 2, &[])?;
            b.recv(Match::new(0, 2), &mut [])?;
            (0..WINDOW).try_for_each(|_| b.recv(from_a, &mut bytes).map(drop))
        }),
        "window" => repeat(&mut || {
            receives.extend(buffers.drain(WINDOW..).map(|it| b.irecv(from_a, it)));
            sends.extend(buffers.drain(..).map(|it| a.isend(1, 1, it)));
            for (endpoint, requests) in [(&mut a, &mut sends), (&mut b, &mut receives)] {
                for request in requests.drain(..) {
                    let done = endpoint.wait(request);
                    done.result?;
                    buffers.push(done.buffer);
                }
            }
            Ok(())
        }),
        "polled" => repeat(&mut || {
            let receive = b.irecv(from_a, buffers.pop().unwrap_or_default());
            let send = a.isend(1, 1, buffers.pop().unwrap_or_default());
            buffers.extend([
                finish(&mut b, &mut a, receive)?,
                finish(&mut a, &mut b, send)?,
            ]);
            Ok(())
        }),
        "iput" | "iget" => repeat(&mut || {
            let buffer = buffers.pop().unwrap_or_default();
            let request = match pattern == "iput" {
                true => a.iput(remote, 0, buffer),
                false => a.iget(remote, 0, buffer),
            };
            buffers.push(finish(&mut a, &mut b, request)?);
            Ok(())
        }),
        "put" => repeat(&mut || a.put(remote, 0, &bytes)),
        "get" => repeat(&mut || a.get(remote, 0, &mut bytes)),
        "atomic" => repeat(&mut || a.fetch_add(remote, 0, 1).map(drop)),
        "idle" => repeat(&mut || {
            a.arm();
            Ok(())
        }),
        _ => return Err("no such pattern".into()),
    }?;
    println!("{}", start.elapsed().as_nanos());
    // Only the pattern is to be counted.
    std::process::exit(0)
}
