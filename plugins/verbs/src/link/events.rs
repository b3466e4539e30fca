//! What happens to the port and its queue pairs, outside any operation.

use std::net::Ipv6Addr;

use mca_core::log;

use super::{HELLO_BUFFERS, VerbsLink};
use crate::sys::Event;

pub(super) enum Health {
    Good,
    /// The address on the card leads nowhere for now, and this is why.
    Out(String),
    Dead,
}

const DEAD: &str = "the device has failed";

impl VerbsLink {
    /// The completion queue must have been emptied since the events were read. So what a peer sent before them is
    /// delivered, and a failed operation gives its own cause, which says more.
    #[cold]
    pub(super) fn handle_events(&mut self) {
        let mut has_port_changed = false;
        for event in std::mem::take(&mut self.news) {
            log!(self.log, DEBUG, "{}: {event:?}", self.name);
            match event {
                Event::Port(number) => has_port_changed |= number == self.port.number,
                Event::Broken(queue) if queue == self.address.queue => self.restart_datagrams(),
                Event::Broken(queue) | Event::Drained(queue) => {
                    if let Some(&peer) = self.by_queue.get(&queue) {
                        self.fail(peer, "the device has stopped the connection after an error");
                    }
                    if event == Event::Drained(queue) {
                        self.note_drained(queue);
                    }
                }
                Event::Fatal => self.die(DEAD),
            }
        }
        if has_port_changed {
            self.review_port();
        }
    }

    #[cold]
    pub(super) fn die(&mut self, why: &str) {
        self.health = Health::Dead;
        self.news.clear();
        self.fail_all(why);
    }

    /// Why no connection can be made now.
    pub(super) fn check_port(&mut self) -> Result<(), String> {
        // The event that ends an outage may not have been read yet.
        if let Health::Out(_) = self.health {
            self.review_port();
        }
        match &self.health {
            Health::Good => Ok(()),
            Health::Out(why) => Err(why.clone()),
            Health::Dead => Err(DEAD.to_owned()),
        }
    }

    /// Goes by the port as it is now, since an event may be long past or about another address.
    fn review_port(&mut self) {
        match (self.locate(), &self.health) {
            (_, Health::Dead) => {}
            (Err(why), Health::Out(_)) => self.health = Health::Out(why),
            (Err(why), Health::Good) => {
                self.fail_all(&why);
                self.health = Health::Out(why);
            }
            (Ok(slot), Health::Good) if slot == self.gid_slot => {}
            (Ok(slot), was) => {
                if let Health::Good = was {
                    self.fail_all("the port's GID has moved to another slot");
                }
                (self.gid_slot, self.health) = (slot, Health::Good);
                log!(
                    self.log,
                    INFO,
                    "{} is back, with its GID in slot {slot}",
                    self.name
                );
            }
        }
    }

    /// The slot of the card's GID, if the port still answers to the card.
    fn locate(&self) -> Result<u8, String> {
        let (port, ours) = (
            self.device.port(self.port.number, &self.settings)?,
            self.address,
        );
        if !port.is_up {
            return Err("the port is down; check its cable and its switch".to_owned());
        } else if port.lid != ours.lid {
            return Err(format!(
                "the port's LID has changed from {} to {}",
                ours.lid, port.lid
            ));
        }
        let is_ours = |&slot: &u8| {
            self.device.gid(port.number, slot) == Ok(ours.gid)
                && self.device.gid_kind(port.number, slot) == self.gid_kind
        };
        let mut slots = [self.gid_slot].into_iter().chain(0..=port.last_gid_slot);
        slots
            .find(is_ours)
            .ok_or_else(|| format!("the port has lost its GID {}", Ipv6Addr::from(ours.gid)))
    }

    /// One hello that cannot be sent stops the queue that all peers share. What is lost with it is repeated.
    #[cold]
    pub(super) fn restart_datagrams(&mut self) {
        self.restarts = self.restarts.wrapping_add(1);
        let restarted = self.datagrams.restart(&self.port);
        match restarted
            .and_then(|()| (0..HELLO_BUFFERS).try_for_each(|index| self.await_hello(index)))
        {
            Ok(()) => self.slots.release_hellos(),
            Err(why) => self.die(&why),
        }
    }
}
