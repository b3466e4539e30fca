//! Peers that compute, are frozen or are behind a slow cable.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mca_runtime::{Cause, Clock, Endpoint, Match};
use mca_system::{Order, Process, builder, connect, on_loopback, shaped_pair};

use crate::{converse, launcher, local, with_partner};

/// The default of `transport_peer_timeout`. Setting that would say that silence is death.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A clock by which a sleep of any length is over in a millisecond.
struct Hasty(Instant, Cell<Duration>);

impl Clock for Hasty {
    fn now(&self) -> Duration {
        self.0.elapsed() + self.1.get()
    }

    fn give_way(&self) {}

    fn sleep(&self, _: &[BorrowedFd<'_>], limit: Duration) {
        std::thread::sleep(Duration::from_millis(1));
        self.1
            .set(self.1.get() + limit.max(Duration::from_millis(200)));
    }
}

fn hasty_pair(transport: &str) -> (Endpoint, Process) {
    let settings = builder(&on_loopback(transport)).set("transport_spin_time", 0);
    let (mut endpoint, mut partner) = with_partner(settings, &local(transport));
    converse(&mut endpoint, &mut partner, 8);
    // Until every connection is made, since those have deadlines too.
    endpoint.wait_next(Duration::from_millis(200));
    endpoint.set_clock(Hasty(Instant::now(), Cell::default()));
    (endpoint, partner)
}

fn silence_alone_warns_once(transport: &str) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    let (mut endpoint, mut partner) = hasty_pair(transport);
    partner.suspend();
    let receive = endpoint.irecv(Match::new(1, 0), Vec::new());
    assert!(endpoint.wait_timeout(receive, TIMEOUT * 5 / 4).is_none() && endpoint.cancel(receive));
    partner.resume();
    converse(&mut endpoint, &mut partner, 8);
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(log.matches("may only be computing").count(), 1, "{log}");
}

fn silence_fails_a_peer_with_a_progress_thread(transport: &str) {
    let (mut endpoint, mut partner) = hasty_pair(transport);
    partner.ask::<()>(Order::Attend);
    let receive = endpoint.irecv(Match::new(1, 0), Vec::new());
    assert!(endpoint.wait_timeout(receive, TIMEOUT * 9 / 8).is_none());
    partner.suspend();
    assert_eq!(
        endpoint.wait(receive).result.unwrap_err().cause(),
        Some(Cause::Silent)
    );
}

crate::on_every_transport!(
    silence_alone_warns_once,
    silence_fails_a_peer_with_a_progress_thread
);

fn a_job_that_was_suspended_while_closing_goes_on(transport: &str) {
    let mut ranks = local(transport)
        .with(&[("transport_close_timeout", "1s")])
        .job(2);
    let (len, count) = (1 << 20, 1);
    ranks[0].ask::<()>(Order::Offer {
        peer: 1,
        len,
        count,
    });
    ranks[0].tell(&Order::Close);
    std::thread::sleep(Duration::from_millis(100));
    ranks.iter().for_each(Process::suspend);
    std::thread::sleep(Duration::from_millis(1500));
    ranks[1].tell(&Order::Drain(len, count));
    ranks.iter().for_each(Process::resume);
    ranks
        .iter_mut()
        .for_each(|rank| rank.answer::<()>().unwrap());
}

crate::on_tcp_and_shm!(a_job_that_was_suspended_while_closing_goes_on);

/// Each message takes 1.5 times the timeouts to cross.
#[test]
fn on_a_slow_cable_no_deadline_passes_and_a_short_message_overtakes() {
    let Some(hosts) = shaped_pair("8mbit") else {
        return;
    };
    let launcher = launcher().with(&[
        ("transport_peer_timeout", "1s"),
        ("transport_close_timeout", "1s"),
    ]);
    let mut ranks = hosts
        .each_ref()
        .map(|host| launcher.clone().on(host).start());
    connect(&mut ranks);
    let len = 1_500_000;
    ranks[1].tell(&Order::Overtaken(0, len));
    ranks[0].ask::<()>(Order::Overtake(1, len));
    let (_, came_before) = ranks[1].answer::<(u64, usize)>().unwrap();
    assert!(came_before < 3, "it waited for {came_before} of the four");

    ranks[0].ask::<()>(Order::Offer {
        peer: 1,
        len,
        count: 1,
    });
    ranks[1].tell(&Order::Drain(len, 1));
    ranks[0].ask::<()>(Order::Close);
    ranks[1].answer::<()>().unwrap();
}
