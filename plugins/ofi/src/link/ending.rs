//! Getting lent memory back from libfabric, which has no call that cuts off one peer.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use mca_core::link::PeerIndex;
use mca_core::log;

use super::OfiLink;
use super::task::{Purpose, Stage, Task};
use crate::endpoint::Operation;

/// How long transfers of lent memory get to end when their peer is removed.
const DRAIN_TIME: Duration = Duration::from_secs(1);
/// After this much of it, see whether the peer still exists.
const PROBE_TIME: Duration = Duration::from_millis(50);

/// Reads a `sockaddr_in` or `sockaddr_in6`.
pub(super) fn socket_address(name: &[u8]) -> Option<SocketAddr> {
    let (&[low, high, port @ ..], rest) = name.split_first_chunk::<4>()?;
    let address: IpAddr = match i32::from(u16::from_ne_bytes([low, high])) {
        libc::AF_INET => (*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some((address, u16::from_be_bytes(port)).into())
}

fn is_closed(listener: SocketAddr) -> bool {
    TcpStream::connect_timeout(&listener, PROBE_TIME)
        .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

impl OfiLink {
    /// Stops hearing a peer, and gets back the memory lent for it.
    pub(super) fn disconnect(&mut self, index: PeerIndex) {
        let Some(peer) = self.peers.get_mut(index as usize).and_then(Option::as_mut) else {
            return;
        };
        peer.failed = true;
        self.sequencer.ignore(&peer.outbound);
        let mut listener = peer.listener;
        let its = |task: &Task| task.peer == Some(index);
        let receives =
            |task: &Task| matches!(task.purpose, Purpose::Place(_)) && task.stage == Stage::Started;
        for task in self.tasks.find(|task| its(task) && receives(task)) {
            self.endpoint.cancel(self.tasks.context(task));
        }
        let (began, mut is_gone) = (Instant::now(), false);
        // rxm never ends a send whose receiver died before fetching it, but nothing will read it now.
        let is_forsaken = |task: &Task, is_gone| {
            is_gone && matches!(task.operation, Operation::SendTagged { .. })
        };
        loop {
            let worked = self.progress(None);
            for task in self
                .tasks
                .find(|task| its(task) && task.stage != Stage::Started)
            {
                self.waiting.retain(|&waiting| waiting != task);
                self.end_task(task);
            }
            let lent = self
                .tasks
                .find(|task| its(task) && task.borrows() && !is_forsaken(task, is_gone));
            if lent.is_empty() {
                break;
            } else if began.elapsed() > DRAIN_TIME {
                self.give_up(index);
            } else if began.elapsed() > PROBE_TIME && listener.is_some() {
                is_gone = listener.take().is_some_and(is_closed);
            } else if !worked {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        // Messages in our own buffers may still end, and concern nobody.
        for task in self.tasks.find(its) {
            self.tasks.get(task).and_then(|task| task.peer.take());
        }
        self.reports.retain(|&(peer, _)| peer != index);
        self.keys.retain(|_, key| key.peer != index);
    }

    /// A transfer that is under way ends only with the endpoint.
    #[cold]
    fn give_up(&mut self, stuck: PeerIndex) {
        let cause = format!(
            "the ofi endpoint was closed to take back memory from a transfer with peer {stuck}, \
             which had stopped; with transport_rndv_mode=am, no peer's stop affects another"
        );
        log!(self.log, WARN, "{cause}");
        self.shut();
        (0..self.peers.len()).for_each(|peer| self.fail(peer as PeerIndex, cause.clone()));
    }

    pub(super) fn shut(&mut self) {
        let under_way =
            |task: &Task| task.peer.is_some() && task.borrows() && task.stage == Stage::Started;
        let interrupts = !self.tasks.find(under_way).is_empty();
        let limits = &self.endpoint.limits;
        if limits.never_closes || (interrupts && limits.fragile) {
            self.endpoint.abandon();
        }
        // rxm reads the descriptors of our buffers while it closes, but an endpoint that has
        // registrations bound to it refuses to close before them.
        if !self.endpoint.limits.binds_registrations {
            self.endpoint.shut();
        }
        let tasks = self.tasks.find(|_| true);
        for &task in &tasks {
            self.tasks
                .get(task)
                .and_then(|task| task.registration.take());
        }
        let exposed: Vec<_> = self.registrations.keys().copied().collect();
        exposed
            .into_iter()
            .for_each(|name| mca_core::link::RemoteMemory::deregister(self, name));
        self.buffers.deregister();
        self.endpoint.shut();
        self.waiting.clear();
        tasks.into_iter().for_each(|task| self.end_task(task));
    }
}
