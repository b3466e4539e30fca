//! When a context asks and opens its providers, and what it refuses.

// The signal test reads and sets dispositions.
#![allow(unsafe_code)]

mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use mca_core::job::{Card, agree, route};
use mca_core::link::{Abilities, Head, Identity, Link, LinkError, PeerIndex, Sink};
use mca_core::machine::{Fabric, Launch, Machine, Nic};
use mca_core::param::Params;
use mca_core::{Catalog, Component, Description, Offer, Offers, Opening, Provider};

use crate::{Builder, Context, Error, Reason, Snapshot, Sources};

/// A provider for ports of one fabric, whose library the test controls.
#[derive(Clone)]
struct Probe(&'static str, i32, Fabric, Arc<Library>);

#[derive(Default)]
struct Library {
    loads: AtomicUsize,
    is_missing: AtomicBool,
    will_not_open: AtomicBool,
    takes_signal: AtomicBool,
}

extern "C" fn hosts_handler(_: libc::c_int) {}

/// No other test uses it, and its default is to be ignored.
const SIGNAL: libc::c_int = libc::SIGWINCH;

fn swap_handler(handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: callers give SIG_IGN, SIG_DFL or a function that does nothing.
    unsafe { libc::signal(SIGNAL, handler) }
}

impl Probe {
    fn new(name: &'static str, priority: i32, fabric: Fabric) -> Self {
        Self(name, priority, fabric, Arc::default())
    }

    fn loads(&self) -> usize {
        self.3.loads.load(Relaxed)
    }

    fn misbehave(&self) {
        if self.3.takes_signal.load(Relaxed) {
            swap_handler(libc::SIG_IGN);
        }
    }
}

impl Component for Probe {
    fn describe(&self) -> Description {
        Description::new(self.0, "1", self.1, "A probe")
    }
}

impl Provider for Probe {
    fn predict(&self, machine: &Machine, _: &Params) -> Offers {
        let mut all = Offers::default();
        let ports = machine.nics.iter().filter(|nic| nic.fabric == self.2);
        all.offers
            .extend(ports.map(|nic| Offer::new(nic, &nic.name, nic.fabric)));
        all
    }

    fn offer(&self, machine: &Machine, params: &Params) -> Offers {
        self.3.loads.fetch_add(1, Relaxed);
        self.misbehave();
        match self.3.is_missing.load(Relaxed) {
            true => Offers::none(
                Reason::Library,
                format!("lib{}.so is not installed", self.0),
            ),
            false => self.predict(machine, params),
        }
    }

    fn open(&self, _: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        self.misbehave();
        match self.3.will_not_open.load(Relaxed) {
            true => Err(LinkError::new("out of locked memory")),
            false => Ok(Box::new(Mute("mute".into(), false))),
        }
    }
}

/// Its address, and whether it reports a death.
struct Mute(String, bool);

impl Link for Mute {
    fn address(&self) -> Vec<u8> {
        self.0.clone().into()
    }
    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(1024);
        abilities.reports_death = self.1;
        abilities
    }
    fn add_peer(&mut self, _: PeerIndex, _: Identity, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }
    fn remove_peer(&mut self, _: PeerIndex) {}
    fn send(&mut self, _: PeerIndex, _: Head, _: &[u8]) -> bool {
        true
    }
    fn poll(&mut self, _: &mut dyn Sink) {}
}

/// Two for InfiniBand, and one for Ethernet.
fn probes() -> [Probe; 3] {
    [
        Probe::new("first", 60, Fabric::InfiniBand),
        Probe::new("second", 50, Fabric::InfiniBand),
        Probe::new("plain", 30, Fabric::Ethernet),
    ]
}

fn builder(probes: &[Probe]) -> Builder {
    let mut machine = Machine::default();
    (machine.name, machine.cpus) = ("ash".into(), (0..8).collect());
    machine.nics = vec![
        Nic::rdma("rd0", 1, Fabric::InfiniBand),
        Nic::interface("eth0"),
    ];
    let builder = Context::builder()
        .sources(Sources::none())
        .catalog(Catalog::new());
    probes.iter().cloned().fold(
        builder.machine(machine).launch(Launch::default()),
        Builder::provider,
    )
}

impl Context {
    fn links_for(&self, introductions: &[Card]) -> Result<(Card, Vec<Box<dyn Link>>), Error> {
        let job =
            (!introductions.is_empty()).then(|| (introductions, agree(introductions).unwrap()));
        self.open_links(super::random_identity()?, job)
    }
}

#[test]
fn only_a_provider_that_can_win_is_asked_and_only_once() {
    let probes = probes();
    let context = builder(&probes).build().unwrap();
    assert_eq!(probes.each_ref().map(Probe::loads), [0, 0, 0]);
    for _ in 0..2 {
        let choice = context.choose().unwrap();
        assert_eq!(
            (choice.transport(), choice.is_predicted()),
            ("first", false)
        );
    }
    assert_eq!(probes.each_ref().map(Probe::loads), [1, 0, 0]);
    assert_eq!(context.devices().len(), 3);
    assert_eq!(probes.each_ref().map(Probe::loads), [1, 1, 1]);
}

#[test]
fn a_worse_answer_than_predicted_chooses_again_and_warns_once() {
    let probes = probes();
    probes[..2]
        .iter()
        .for_each(|probe| probe.3.is_missing.store(true, Relaxed));
    let mut context = builder(&probes).build().unwrap();
    for _ in 0..2 {
        assert_eq!(context.choose().unwrap().transport(), "plain");
    }
    let [warning] = &context.warnings()[..] else {
        panic!("{:?}", context.warnings())
    };
    assert!(
        warning.contains("libfirst.so") && warning.contains("libsecond.so"),
        "{warning}"
    );

    let strict = builder(&probes)
        .set("mca_strict", true)
        .build()
        .unwrap()
        .choose();
    assert!(matches!(strict, Err(Error::Strict(text)) if text == *warning));
    let required = builder(&probes)
        .set("transport_require", "rdma")
        .build()
        .unwrap();
    let error = required.choose().unwrap_err();
    assert!(
        !error.is_usage()
            && error
                .rejected()
                .iter()
                .any(|lost| lost.reason == Reason::Library)
    );
    assert!(agree(&[required.introduction()]).is_err());

    probes[1].3.is_missing.store(false, Relaxed);
    context.rescan().unwrap();
    assert_eq!(context.choose().unwrap().transport(), "second");
}

#[test]
fn a_confined_context_stays_so_after_a_rescan() {
    let mut context = builder(&probes()).build().unwrap().confined_to("eth0");
    context.rescan().unwrap();
    assert_eq!(context.choose().unwrap().transport(), "plain");
    assert!(context.warnings().is_empty(), "{:?}", context.warnings());
}

#[test]
fn an_excluded_provider_is_never_asked_and_a_probed_one_keeps_no_signal() {
    let probes = probes();
    probes[0].3.takes_signal.store(true, Relaxed);
    let handler = hosts_handler as *const () as libc::sighandler_t;
    swap_handler(handler);

    let context = builder(&probes).set("transport", "^first").build().unwrap();
    context.links_for(&[]).unwrap();
    context.snapshot().unwrap();
    let excluded = context
        .devices()
        .into_iter()
        .find(|report| report.transport == "first")
        .unwrap();
    assert_eq!(
        (probes[0].loads(), excluded.offers.refusals[0].reason),
        (0, Reason::Excluded)
    );

    builder(&probes).build().unwrap().links_for(&[]).unwrap();
    assert_eq!(probes[0].loads(), 1);
    assert_eq!(swap_handler(libc::SIG_DFL), handler);
}

#[test]
fn an_offer_that_will_not_open_is_replaced_aloud() {
    let opened = |broken: &[usize]| {
        let probes = probes();
        broken
            .iter()
            .for_each(|&probe| probes[probe].3.will_not_open.store(true, Relaxed));
        let context = builder(&probes).build().unwrap();
        let (card, links) = context.links_for(&[])?;
        assert_eq!(links.len(), card.ports().len());
        assert!(card.ports().iter().all(|port| port.link == b"mute"));
        let transports = card.ports().iter().map(|port| &*port.transport);
        Ok::<_, Error>((
            Vec::from_iter(transports).join(" "),
            context.warnings().join("\n"),
        ))
    };
    assert_eq!(
        opened(&[2]).unwrap(),
        ("first second".into(), String::new())
    );
    let (transports, warnings) = opened(&[0, 1]).unwrap();
    assert_eq!(transports, "plain");
    assert!(
        warnings.contains("degraded") && warnings.contains("out of locked memory"),
        "{warnings}"
    );
    assert!(
        opened(&[0, 1, 2])
            .unwrap_err()
            .to_string()
            .contains("out of locked memory")
    );
}

#[test]
fn a_snapshot_replays_to_the_same_choice_and_asks_nobody() {
    let probes = probes();
    probes[0].3.is_missing.store(true, Relaxed);
    let live = builder(&probes).build().unwrap();
    let choice = live.choose().unwrap();
    let snapshot = Snapshot::parse(&live.snapshot().unwrap().to_json()).unwrap();
    let elsewhere = self::probes();
    let replayed = builder(&elsewhere).snapshot(snapshot).build().unwrap();
    assert_eq!(replayed.choose().unwrap(), choice);
    assert!(replayed.links_for(&[]).is_err_and(|error| error.is_usage()));
    assert_eq!(elsewhere.each_ref().map(Probe::loads), [0, 0, 0]);
}

#[test]
fn cpus_and_gpus_that_the_machine_lacks_are_usage_errors() {
    let refusal = |builder: Builder| {
        let error = builder.build().unwrap_err();
        assert!(error.is_usage(), "{error}");
        error.to_string()
    };
    assert!(refusal(builder(&[]).cpus("".parse().unwrap())).contains("empty"));
    assert!(refusal(builder(&[]).cpus("6-9".parse().unwrap())).contains("8-9"));
    assert!(refusal(builder(&[]).gpu("0000:3b:00.0")).contains("0000:3b:00.0"));
    assert!(refusal(builder(&[]).gpu("0")).contains("PCI address"));
    assert!(refusal(builder(&probes()).set("transport", "frist")).contains("frist"));
}

#[test]
fn a_rank_whose_library_will_not_open_is_still_reached() {
    let (sound, faulty) = (probes(), probes());
    faulty[0].3.will_not_open.store(true, Relaxed);
    let contexts = [&sound, &faulty].map(|probes| builder(probes).build().unwrap());
    let introductions = contexts.each_ref().map(Context::introduction);
    let cards = contexts
        .each_ref()
        .map(|context| context.links_for(&introductions).unwrap().0);
    let route = route(&cards[0], &cards[1], agree(&cards).unwrap().family).unwrap();
    assert_eq!(cards[0].ports()[route.lanes[0].local].transport, "plain");
    assert!(route.degraded.is_some());
    assert!(contexts[1].warnings()[0].contains("out of locked memory"));
    assert_eq!(sound[1].loads(), 0, "no peer was limited to it");
    assert_ne!(
        cards[0].identity(),
        contexts[0].links_for(&introductions).unwrap().0.identity()
    );
}

#[test]
fn a_context_and_its_endpoints_warn_of_degradation_once() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    let probes = probes();
    probes[..2]
        .iter()
        .for_each(|probe| probe.3.is_missing.store(true, Relaxed));
    let context = builder(&probes).build().unwrap();
    let peer = builder(&self::probes())
        .set("transport", "plain")
        .build()
        .unwrap();
    let mut endpoint = context.open().unwrap();
    endpoint.add_peer(&peer.introduction()).unwrap();
    assert!(endpoint.degraded().is_some());
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(
        log.lines().filter(|line| line.contains("WARN")).count(),
        1,
        "{log}"
    );
}
