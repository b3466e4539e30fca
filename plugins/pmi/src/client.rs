//! PMI-1's wire protocol: one line of `name=value` words for each request, and one for each reply.

use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use mca_core::Patience;
use mca_sys::Socket;

/// Slurm reads a request in one piece of at most this.
const LONGEST_REQUEST: usize = 1024;
const LONGEST_REPLY: usize = 16 * LONGEST_REQUEST;
/// Room for a `put` without its value and the name of its store.
const PUT_OVERHEAD: usize = 128;
/// Far more than the longest card has.
const MOST_PIECES: usize = 1 << 14;

pub(crate) struct Client {
    pub(crate) rank: u32,
    pub(crate) size: u32,
    socket: Socket,
    store: String,
    /// How many bytes fit in one value.
    piece: usize,
    process: u32,
    /// Set after any failure, since a late reply would be taken for that of the next request.
    fault: Option<String>,
}

struct Reply(String);

impl Reply {
    fn word(&self, name: &str) -> Option<&str> {
        let mut words = self.0.split_ascii_whitespace();
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn parse<T: std::str::FromStr>(&self, name: &str) -> Result<T, String> {
        let value = self.word(name).and_then(|word| word.parse().ok());
        value.ok_or_else(|| format!("the launcher's PMI server gave no {name} in {:?}", self.0))
    }
}

impl Client {
    /// Over the socket of `PMI_FD`.
    pub(crate) fn new(
        socket: OwnedFd,
        rank: u32,
        size: u32,
        patience: &mut Patience,
    ) -> Result<Self, String> {
        Self::over(socket.into(), rank, size).init(patience)
    }

    /// At the address of `PMI_PORT`, where the server tells rank and size.
    pub(crate) fn dial(address: &str, id: u32, patience: &mut Patience) -> Result<Self, String> {
        let socket = address
            .to_socket_addrs()
            .and_then(|addresses| Socket::connect(addresses, patience.timeout()))
            .map_err(|error| format!("cannot reach the launcher at PMI_PORT={address}: {error}"))?;
        let mut client = Self::over(socket, id, 0);
        client.ask(&format!("initack pmiid={id}"), "initack", patience)?;
        client.size = client.reply("set", patience)?.parse("size")?;
        client.rank = client.reply("set", patience)?.parse("rank")?;
        client.reply("set", patience)?;
        client.init(patience)
    }

    fn over(socket: Socket, rank: u32, size: u32) -> Self {
        Self {
            rank,
            size,
            socket,
            store: String::new(),
            piece: 0,
            process: std::process::id(),
            fault: None,
        }
    }

    fn init(mut self, patience: &mut Patience) -> Result<Self, String> {
        if self.rank >= self.size {
            return Err(format!(
                "PMI gives rank {} in a job of size {}",
                self.rank, self.size
            ));
        }
        self.ask(
            "init pmi_version=1 pmi_subversion=1",
            "response_to_init",
            patience,
        )?;
        let longest: usize = self
            .ask("get_maxes", "maxes", patience)?
            .parse("vallen_max")?;
        self.store = self
            .ask("get_my_kvsname", "my_kvsname", patience)?
            .parse("kvsname")?;
        let room = LONGEST_REQUEST.saturating_sub(PUT_OVERHEAD + self.store.len());
        // Two digits a byte, after a mark and before C's terminator.
        self.piece = (longest.min(room).saturating_sub(2) / 2).max(1);
        Ok(self)
    }

    /// Stores `bytes` in as many values as it takes. Each begins with `m` if more follow, and else with `e`.
    pub(crate) fn put(
        &mut self,
        key: &str,
        mut bytes: &[u8],
        patience: &mut Patience,
    ) -> Result<(), String> {
        for index in 0.. {
            let piece;
            (piece, bytes) = bytes.split_at(self.piece.min(bytes.len()));
            let mark = if bytes.is_empty() { 'e' } else { 'm' };
            let (store, piece) = (&self.store, hex::encode(piece));
            let request = format!("put kvsname={store} key=mca1-{key}-{index} value={mark}{piece}");
            self.ask(&request, "put_result", patience)?;
            if bytes.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// What some rank has put before the last barrier.
    pub(crate) fn get(&mut self, key: &str, patience: &mut Patience) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        for index in 0..MOST_PIECES {
            let request = format!("get kvsname={} key=mca1-{key}-{index}", self.store);
            let value: String = self.ask(&request, "get_result", patience)?.parse("value")?;
            let piece = value.get(1..).and_then(|digits| hex::decode(digits).ok());
            let Some(piece) = piece else { break };
            bytes.extend(piece);
            if !value.starts_with('m') {
                return Ok(bytes);
            }
        }
        Err("the launcher's PMI server has damaged a value".to_owned())
    }

    pub(crate) fn barrier(&mut self, patience: &mut Patience) -> Result<(), String> {
        self.ask("barrier_in", "barrier_out", patience).map(drop)
    }

    /// After a failure it says nothing, so that the launcher ends the job.
    pub(crate) fn finalize(&mut self) {
        let mut patience = Patience::new(Duration::from_secs(5));
        let _ = self.ask("finalize", "finalize_ack", &mut patience);
    }

    fn ask(
        &mut self,
        request: &str,
        expected: &str,
        patience: &mut Patience,
    ) -> Result<Reply, String> {
        if std::process::id() != self.process {
            return Err("a forked child cannot use its parent's PMI socket".to_owned());
        }
        self.fault.clone().map_or(Ok(()), Err)?;
        self.socket
            .write(format!("cmd={request}\n").as_bytes(), patience)
            .map_err(|error| self.explain(&error, expected, patience))
            .and_then(|()| self.reply(expected, patience))
            .inspect_err(|why| self.fault = Some(why.clone()))
    }

    fn reply(&mut self, expected: &str, patience: &mut Patience) -> Result<Reply, String> {
        let line = self.socket.read_line(LONGEST_REPLY, patience);
        let line = line.map_err(|error| self.explain(&error, expected, patience))?;
        let reply = Reply(String::from_utf8_lossy(&line).trim().to_owned());
        if reply.word("cmd") == Some(expected) && reply.word("rc").is_none_or(|code| code == "0") {
            return Ok(reply);
        }
        Err(format!(
            "the launcher's PMI server answered {:?} in place of {expected}. Check that every rank runs \
             this program, and that none has died",
            reply.0
        ))
    }

    fn explain(&self, error: &io::Error, expected: &str, patience: &Patience) -> String {
        let what = match (error.kind(), expected) {
            (ErrorKind::TimedOut, "barrier_out") => {
                "the other ranks to join through PMI. Check that every rank runs this program and gets this far"
            }
            (ErrorKind::TimedOut, _) => {
                "an answer from the launcher's PMI server. Check that nothing else in this rank uses it"
            }
            _ => {
                return format!(
                    "the launcher has closed its PMI socket ({error}): the job is ending, or an earlier \
                     program of this rank has used it, as only one can"
                );
            }
        };
        let (rank, timeout) = (self.rank, patience.timeout());
        format!("rank {rank} waited {timeout:?} (bootstrap_timeout) for {what}")
    }
}
