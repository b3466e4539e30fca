//! A provider that the tests use both linked and loaded.

pub mod parting;

use mca_core::link::{Abilities, Head, Identity, Link, LinkError, PeerIndex, Sink};
use mca_core::machine::Machine;
use mca_core::param::{Kind, Param, Params};
use mca_core::{
    Component, Description, ListRule, ListSubject, Log, Offer, Offers, Opening, Provider, Reason,
    Refusal, log,
};

/// Repeats in its offers all that it is told, and panics where `transport_echo_panic` says.
pub struct Echo;

impl Component for Echo {
    fn describe(&self) -> Description {
        let places = Kind::one_of(&["never", "offer", "open", "add_peer", "send", "poll", "drop"]);
        let params = [
            Param::new("panic", places, "never", "Where to panic").level(9),
            Param::new("keen", Kind::Bool, "no", "")
                .synonym_with_values("echo_mood", &[("up", "yes"), ("down", "no")]),
            Param::new("maybe", Kind::TriState, "auto", "")
                .synonym("echo_perhaps")
                .deprecated("echo_old"),
            Param::new("count", Kind::int(-5..=0), "-1", "").job_wide(),
            Param::new("bytes", Kind::size(1..=u64::MAX), "4k", ""),
            Param::new("time", Kind::Duration, "1.5s", ""),
            Param::new("rate", Kind::Bandwidth, "12.5Gb/s", ""),
            Param::new("some", Kind::any_of(&["a", "b"]), "b", ""),
            Param::new("text", Kind::Text, "é, \"x\"", ""),
            Param::new("ratio", Kind::float(-0.5..=1e9), "0.1", ""),
            Param::new("key", Kind::Text, "hunter2", "").secret(),
            Param::new("driver_include", Kind::List, "", ""),
            Param::new("driver_exclude", Kind::List, "x,y", ""),
        ];
        let description = Description::new("echo", "1.2.3", -7, "Repeats what it is told");
        let description = description
            .alias("parrot")
            .priority_synonym("echo_rank")
            .verbose_synonym("echo_talk")
            .open_mpi_name("btl", "echo");
        params.into_iter().fold(description, Description::param)
    }
}

fn panic_in(place: &str, chosen: &str) {
    assert!(place != chosen, "asked to in {place}");
}

impl Provider for Echo {
    fn predict(&self, machine: &Machine, params: &Params) -> Offers {
        let mut offers = Offers::default();
        for (index, nic) in machine.nics.iter().enumerate() {
            let mut offer = Offer::new(nic, "device", nic.fabric);
            offer.driver = "a;b".to_owned();
            (offer.address, offer.pci, offer.bandwidth) = (
                nic.addresses.first().copied(),
                nic.location.pci,
                nic.bandwidth,
            );
            offer.preference = index as u8;
            [
                offer.remote_memory,
                offer.needs_registration,
                offer.gpu_memory,
                offer.binds_device,
                offer.predicted,
            ] = std::array::from_fn(|flag| flag == index);
            offers.offers.push(offer);
        }
        offers.refusals = vec![
            Refusal::new(Some("rd1"), Reason::CannotOpen, "denied"),
            Refusal::new(None, Reason::Misconfigured, "odd"),
        ];
        offers.library = params.get("transport_echo_key").ok();
        offers.warnings = params.iter().map(|entry| format!("{entry:?}")).collect();
        offers.warnings.push(format!("{machine:?}"));
        offers
    }

    fn offer(&self, _: &Machine, params: &Params) -> Offers {
        panic_in(
            "offer",
            params.text("transport_echo_panic").unwrap_or_default(),
        );
        let log = Log::component(params, "transport", "echo");
        log!(log, WARN, "at warn \x1b[2J");
        log!(log, INFO, "at info");
        log!(log, DEBUG, "at debug");
        tracing::warn!(answer = 42, "unfiltered");
        Offers::none(Reason::NoDevice, "it only repeats")
    }

    fn lists(&self) -> Vec<ListRule> {
        vec![ListRule::new("driver", ListSubject::Driver)]
    }

    fn asked_for(&self, params: &Params) -> bool {
        params.get("transport_echo_keen").unwrap_or(false)
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let panic: String = opening.params.get("transport_echo_panic")?;
        panic_in("open", &panic);
        let address = format!(
            "{:?} {:?} {:?}",
            opening.offer, opening.identity, opening.identity.secret
        );
        Ok(Box::new(Mirror {
            panic,
            address,
            frames: Vec::new(),
        }))
    }
}

/// Delivers each frame as if its peer had sent it back.
struct Mirror {
    panic: String,
    address: String,
    frames: Vec<(PeerIndex, Head, Vec<u8>)>,
}

impl Link for Mirror {
    fn address(&self) -> Vec<u8> {
        self.address.clone().into_bytes()
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(2000);
        abilities.eager_limit = 5000;
        abilities
    }

    fn add_peer(&mut self, peer: PeerIndex, _: Identity, address: &[u8]) -> Result<(), LinkError> {
        if peer > 0 {
            panic_in("add_peer", &self.panic);
        }
        if address.is_empty() {
            Err(LinkError::new("no address"))
        } else {
            Ok(())
        }
    }

    fn remove_peer(&mut self, _: PeerIndex) {}

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        panic_in("send", &self.panic);
        self.frames.push((peer, head, body.to_vec()));
        true
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        panic_in("poll", &self.panic);
        for (peer, head, body) in self.frames.drain(..) {
            sink.frame(peer, head, &body);
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        panic_in("drop", &self.panic);
    }
}
