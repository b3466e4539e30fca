//! A Rust provider behaves the same from a file as it does linked, but for its panics.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use mca_core::link::{Head, Identity, Link, LinkError, PeerIndex, Sink, Span};
use mca_core::param::Sources;
use mca_core::{Component, Offer, Opening, Provider, Reason};
use mca_plugin_tests::Echo;
use mca_runtime::Context;

use crate::support::{Folder, alone, machine, provider};

fn identity() -> Identity {
    Identity::new(7, [9; 16])
}

fn loaded(folder: &Folder, name: &str, value: &str) -> (Context, Arc<dyn Provider>) {
    let context = folder.builder().set(name, value).build().unwrap();
    let echo = provider(&context, "echo").unwrap();
    (context, echo)
}

fn open(
    provider: &dyn Provider,
    context: &Context,
    offer: &Offer,
) -> Result<Box<dyn Link>, LinkError> {
    provider.open(&Opening::new(
        offer,
        &machine(),
        context.params(),
        identity(),
    ))
}

#[derive(Default)]
struct Heard(Vec<String>);

// SAFETY: it lends no memory.
unsafe impl Sink for Heard {
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]) {
        assert_ne!(body, b"poison");
        self.0.push(format!("{peer} {head:?} {body:?}"));
    }

    fn early_frame(&mut self, _: u64, _: Head, _: &[u8]) {}

    fn place(&mut self, _: PeerIndex, _: Head, _: usize) -> Option<Span> {
        None
    }

    fn placed(&mut self, _: PeerIndex, _: Head, _: usize) {}

    fn done(&mut self, _: u64, _: u64) {}

    fn failed(&mut self, peer: PeerIndex, error: LinkError) {
        self.0.push(format!("{peer}: {error}"));
    }
}

#[test]
fn descriptions_parameters_machines_and_offers_cross_whole() {
    let folder = Folder::with_rust("echo");
    let file = folder.path().join("site.conf");
    fs::write(
        &file,
        "\ntransport_echo_time = 3ms\necho_mood = up\ntransport_echo_driver_include = p,q\n",
    )
    .unwrap();
    let sources = Sources::none()
        .tune([&file])
        .environment([("MCA_transport_echo_time", "4ms"), ("MCA_echo_rank", "3")]);
    let sources = sources
        .default_value("transport_echo_count", -3)
        .set("mca_component_path", folder.path().display());
    let context = Context::builder().sources(sources).build().unwrap();
    let (echo, params) = (provider(&context, "echo").unwrap(), context.params());

    assert_eq!(
        format!("{:?}", echo.describe()),
        format!("{:?}", Echo.describe())
    );
    assert_eq!(echo.lists(), Echo.lists());
    assert!(echo.asked_for(params));
    assert_eq!(
        echo.offer(&machine(), params),
        Echo.offer(&machine(), params)
    );
    let offers = Echo.predict(&machine(), params);
    assert!(
        offers
            .warnings
            .iter()
            .any(|entry| entry.contains("site.conf"))
    );
    assert_eq!(echo.predict(&machine(), params), offers);
    for offer in &offers.offers {
        let [mut from_file, linked] =
            [&*echo, &Echo].map(|provider| open(provider, &context, offer).unwrap());
        assert_eq!(
            (from_file.address(), from_file.abilities()),
            (linked.address(), linked.abilities())
        );
        assert_eq!(
            from_file.add_peer(0, identity(), b""),
            Err(LinkError::new("no address"))
        );
        assert!(from_file.remote_memory().is_none() && from_file.descriptor().is_none());
    }
}

#[test]
fn events_reach_the_hosts_subscriber_as_verbosity_allows() {
    if !alone() {
        return;
    }
    let folder = Folder::with_rust("echo");
    let (context, echo) = loaded(&folder, "transport_echo_verbose", "10");
    let path = folder.path().join("log");
    let subscriber = tracing_subscriber::fmt()
        .without_time()
        .with_max_level(tracing::Level::TRACE);
    let subscriber = subscriber
        .with_ansi(false)
        .with_writer(File::create(&path).unwrap())
        .finish();
    tracing::subscriber::with_default(subscriber, || echo.offer(&machine(), context.params()));
    assert_eq!(
        fs::read_to_string(path).unwrap(),
        " WARN mca: transport/echo: at warn \\x1b[2J\n INFO mca: transport/echo: at info\n WARN mca_abi: mca_plugin_tests: unfiltered answer=42\n"
    );
}

#[test]
fn a_panic_is_an_error_and_prints_nothing() {
    if !alone() {
        return;
    }
    let _logged = tracing::subscriber::set_default(tracing_subscriber::registry());
    let folder = Folder::with_rust("echo");
    let panicking = |place| loaded(&folder, "transport_echo_panic", place);
    let message = |place| format!("the plugin panicked: asked to in {place}");

    let (context, echo) = panicking("offer");
    let refusal = &echo.offer(&machine(), context.params()).refusals[0];
    assert_eq!(
        (refusal.reason, &refusal.detail),
        (Reason::Library, &message("offer"))
    );

    let (context, echo) = panicking("open");
    assert_eq!(
        open(&*echo, &context, &Offer::default()).err(),
        Some(LinkError::new(message("open")))
    );

    for place in ["add_peer", "send", "poll", "drop"] {
        let (context, echo) = panicking(place);
        let (mut link, mut heard) = (
            open(&*echo, &context, &Offer::default()).unwrap(),
            Heard::default(),
        );
        link.add_peer(0, identity(), b"a").unwrap();
        assert_eq!(
            link.add_peer(1, identity(), b"b").is_err(),
            place == "add_peer"
        );
        link.remove_peer(1);
        link.send(0, [1, 2], &[3]);
        link.poll(&mut heard);
        link.poll(&mut heard);
        let expected = if place == "drop" {
            "0 [1, 2] [3]".to_owned()
        } else {
            format!("0: {}", message(place))
        };
        assert_eq!(heard.0, [expected]);
    }
}

#[test]
fn a_panic_of_the_host_does_not_unwind_through_the_plugin() {
    let folder = Folder::with_rust("echo");
    let (context, echo) = loaded(&folder, "transport_echo_panic", "never");
    let (mut link, mut heard) = (
        open(&*echo, &context, &Offer::default()).unwrap(),
        Heard::default(),
    );
    link.send(0, [0, 0], b"poison");
    assert!(catch_unwind(AssertUnwindSafe(|| link.poll(&mut heard))).is_err());
    link.send(0, [1, 2], &[]);
    link.poll(&mut heard);
    assert_eq!(heard.0, ["0 [1, 2] []"]);
}
