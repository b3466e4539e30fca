//! Interfaces for libraries that speak sockets.

use mca_core::machine::{Cidr, Fabric, Nic};
use mca_core::select::{Choice, NicUse};
use mca_core::words::natural;
use mca_core::{Family, Offer};

use super::picks::Picks;
use super::stop::Stop;
use super::variables::{Variables, list};
use super::{ports, reach};

/// A library's variable for the address family, and its values for only IPv4 and only IPv6.
pub(super) type FamilySetting = [&'static str; 3];

/// The interfaces that one library could be given.
#[derive(Clone)]
pub(super) struct Sockets<'a> {
    picks: &'a Picks<'a>,
    family: Option<Family>,
    /// Every one that is as good as the best, this rank's first. There is at least one.
    all: Vec<NicUse>,
}

impl<'a> Sockets<'a> {
    pub(super) fn new(
        picks: &'a Picks<'a>,
        choice: &Choice,
        library: &str,
        setting: Option<FamilySetting>,
    ) -> Result<Self, Stop> {
        let family = setting.and_then(|[variable, ipv4, ipv6]| match picks.own.get(variable)? {
            value if value == ipv4 => Some(Family::Ipv4),
            value => (value == ipv6).then_some(Family::Ipv6),
        });
        let all = choice.ip_interfaces().to_vec();
        let mut it = Self { picks, family, all };
        it.all.retain(|nic| is_in(family, &nic.offer));
        if it.all.is_empty() && !it.choose_among(|_| true) {
            let info = picks.params.info_command();
            let lack = format!("no IP interface is usable, so {library} is given none");
            return Err(
                match family.and(setting).and_then(|it| picks.own.cite(it[0])) {
                    Some(theirs) => Stop::Yielded(format!("{theirs}; in that family {lack}")),
                    None => Stop::Unserved(format!("{lack}; `{info} select --ip` says why")),
                },
            );
        }
        // With no word of the job's size, several cables are a mesh, and one may lead to the only other host.
        let hosts = picks.hosts().unwrap_or(it.all.len().min(2) as u32 + 1);
        let is_small = |nic: &Nic| reach::is_too_small(nic, hosts);
        if it.all.iter().filter_map(|nic| picks.nic(nic)).any(is_small) {
            it.choose_among(|nic| !is_small(nic) && reach::leads_out(nic));
        }
        it.all.sort_by_key(|nic| nic.port != choice.nic().port);
        Ok(it)
    }

    /// Takes the best of the ports that `keep` allows. False, with no change, if none of them is usable.
    fn choose_among(&mut self, keep: impl Fn(&Nic) -> bool) -> bool {
        let (picks, machine) = (self.picks, self.picks.machine);
        let keep = |it: &Offer| is_in(self.family, it) && machine.nic(&it.nic).is_some_and(&keep);
        let found = picks.interfaces(keep);
        found.map(|all| self.all = all).is_ok()
    }

    /// The interfaces of the whole node, alike on every rank.
    pub(super) fn of_node(mut self) -> Vec<NicUse> {
        self.all.sort_by(|a, b| natural(&a.name, &b.name));
        self.all
    }

    /// For a library that takes a list and pairs the networks itself: this rank's own, if any peer can reach that.
    pub(super) fn of_rank(mut self, choice: &Choice) -> Vec<NicUse> {
        let picks = self.picks;
        // A launcher's workers all inherit the list. Beside RDMA, sockets carry too little for that to matter.
        let has_rdma = picks.choice().is_ok_and(|it| it.nic().fabric.is_rdma());
        if self.sort_if_apart() {
            // Three hosts or more may be cabled in pairs, so that no one of these joins them all.
            if picks.hosts() == Some(2) {
                self.all.truncate(1);
            }
        } else if picks.is_single() || has_rdma {
            let (first, lanes) = (self.all[0].port.clone(), ports::lanes(picks, choice));
            let is_lane = |nic: &NicUse| lanes.iter().any(|lane| lane.name == nic.name);
            self.all.retain(|nic| nic.port == first || is_lane(nic));
        }
        self.all
    }

    /// For a library that listens on one interface, which every rank must reach.
    pub(super) fn shared(mut self) -> NicUse {
        // From here, rails that every host is on look like cables to one neighbour each. Only a fabric is sure to be switched.
        let is_switched =
            |nic: &Nic| nic.fabric.is_rdma() && !matches!(nic.fabric, Fabric::Roce | Fabric::Iwarp);
        if self.sort_if_apart()
            && !self.picks.nic(&self.all[0]).is_some_and(is_switched)
            && let Some(known) = reach::way_to_master(self.picks)
        {
            self.choose_among(|nic| nic.name == known);
        }
        self.all.swap_remove(0)
    }

    /// In the same order on every host, whatever each calls its ports: the way to the master, then by subnet.
    fn sort_if_apart(&mut self) -> bool {
        let are_apart = reach::are_apart(self.picks, &self.all);
        if are_apart {
            let known = reach::way_to_master(self.picks);
            let subnet = |nic: &NicUse| nic.offer.address.map(Cidr::subnet);
            self.all
                .sort_by_key(|nic| (Some(&*nic.port) != known, subnet(nic)));
        }
        are_apart
    }
}

fn is_in(family: Option<Family>, offer: &Offer) -> bool {
    family.is_none_or(|only| offer.address.is_none_or(|own| own.family() == only))
}

/// Whether the chosen address is the one that a library finds if it is given the interface's name.
pub(super) fn is_first_address(picks: &Picks, nic: &NicUse) -> bool {
    let (Some(port), Some(chosen)) = (picks.nic(nic), nic.offer.address) else {
        return true;
    };
    let kind = |own: &Cidr| (own.family(), own.is_link_local());
    port.addresses.iter().find(|own| kind(own) == kind(&chosen)) == Some(&chosen)
}

pub(super) fn name(nic: &NicUse) -> &str {
    nic.interface.as_ref().unwrap_or(&nic.name)
}

/// A list for a library that takes interfaces' names only, and so their first addresses.
///
/// `None` for a routable address on loopback, where the name would keep the library to this host.
pub(super) fn names(
    picks: &Picks,
    nics: &[NicUse],
    library: &str,
    out: &mut Variables,
) -> Result<Option<String>, Stop> {
    for (nic, address) in nics.iter().filter_map(|nic| Some((nic, nic.address?))) {
        let (name, fabric) = (name(nic), picks.nic(nic).map(|port| port.fabric));
        if fabric == Some(Fabric::Loopback) && !address.is_loopback() {
            out.warn(format!(
                "{library} is given no interface, since it would take {name} for a loopback address and not {address}; \
                 move that to a dummy interface"
            ));
            return Ok(None);
        } else if !is_first_address(picks, nic) && picks.term_for(nic).is_some() {
            out.warn(format!(
                "{library} takes no subnet, and may use another address of {name} than {address}; \
                 make that the first, or give it an interface of its own"
            ));
        }
    }
    list(nics.iter().map(name)).map(Some)
}
