//! The conformance suite on tcp stripped to a link's required methods, with and without a fault.

use std::sync::Arc;

use mca_conformance::Suite;
use mca_core::link::{Abilities, Head, Identity, Link, LinkError, PeerIndex, Sink};
use mca_core::machine::Machine;
use mca_core::param::Params;
use mca_core::{Component, Description, Offers, Opening, Provider, TransportFramework};
use mca_system::{builder, on_loopback};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// A bit is flipped in each frame that is as long as a frame can be.
    SpoilsFullFrames,
    /// The frame with this number is lost.
    Drops(usize),
}

struct Bare {
    tcp: Arc<dyn Provider>,
    fault: Fault,
}

impl Component for Bare {
    fn describe(&self) -> Description {
        Description::new("bare", "1.0", 10, "tcp with no optional method")
    }
}

impl Provider for Bare {
    fn predict(&self, machine: &Machine, params: &Params) -> Offers {
        self.tcp.predict(machine, params)
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let (tcp, fault) = (self.tcp.open(opening)?, self.fault);
        Ok(Box::new(BareLink {
            tcp,
            fault,
            room: 0,
            sent: 0,
        }))
    }
}

/// The least that a link may offer.
const MAX_BODY: usize = 1_024;

struct BareLink {
    tcp: Box<dyn Link>,
    fault: Fault,
    /// How many more frames it takes before the next poll.
    room: usize,
    sent: usize,
}

impl Link for BareLink {
    fn address(&self) -> Vec<u8> {
        self.tcp.address()
    }

    fn abilities(&self) -> Abilities {
        Abilities::frames(MAX_BODY)
    }

    fn add_peer(&mut self, peer: PeerIndex, who: Identity, at: &[u8]) -> Result<(), LinkError> {
        self.tcp.add_peer(peer, who, at)
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        self.tcp.remove_peer(peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        assert!(body.len() <= MAX_BODY, "a frame of {} bytes", body.len());
        if self.room == 0 {
            return false;
        }
        (self.room, self.sent) = (self.room - 1, self.sent + 1);
        if self.fault == Fault::Drops(self.sent) {
            return true;
        }
        let mut body = body.to_vec();
        if self.fault == Fault::SpoilsFullFrames && body.len() == MAX_BODY {
            body[MAX_BODY - 1] ^= 1;
        }
        let taken = self.tcp.send(peer, head, &body);
        self.tcp.flush();
        taken
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        self.tcp.holds(peer)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        self.tcp.settled(peer)
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.room = 5;
        // The socket link looks for new connections only after this.
        self.tcp.arm();
        self.tcp.poll(sink);
    }
}

fn suite(fault: Fault) -> Suite {
    let context = builder(&on_loopback("tcp")).build().unwrap();
    let found = context
        .catalog()
        .candidates::<TransportFramework>(context.params());
    let tcp = found.unwrap().chosen.remove(0).component;
    Suite::new("bare", move || {
        let tcp = Arc::clone(&tcp);
        builder(&on_loopback("bare")).provider(Bare { tcp, fault })
    })
}

#[test]
fn a_link_with_small_frames_and_no_descriptor_is_enough() {
    let suite = suite(Fault::None).light();
    // In light mode these wait long for a silent peer.
    for case in Suite::cases().filter(|case| !case.ends_with("silent")) {
        suite.run_case(case).unwrap();
    }
}

#[test]
fn a_link_that_spoils_a_byte_fails() {
    let failure = suite(Fault::SpoilsFullFrames)
        .run_case("sizes::blocking")
        .unwrap_err();
    let text = failure.to_string();
    assert!(
        text.contains("sizes::blocking on bare: rank 1") && text.contains("is wrong"),
        "{text}"
    );
}

#[test]
fn a_link_that_drops_a_frame_fails() {
    let suite = suite(Fault::Drops(1));
    suite
        .run_case("matching::order_across_protocols")
        .unwrap_err();
}
