//! The variables of Open MPI's own transports. It refuses an include list beside an exclude list.

use std::net::IpAddr;

use mca_core::machine::{Cidr, Fabric, Nic};
use mca_core::select::{Choice, NicUse};

use super::picks::Picks;
use super::ports::Share;
use super::sockets::{self, FamilySetting, Sockets};
use super::stop::Stop;
use super::variables::{Variables, list};

const NAME: &str = "Open MPI's TCP";
const FAMILY: FamilySetting = ["OMPI_MCA_btl_tcp_disable_family", "6", "4"];

pub(super) fn add(picks: &Picks, out: &mut Variables) -> Result<(), Stop> {
    let choice = picks.choice()?;
    if let Fabric::InfiniBand | Fabric::Roce | Fabric::Iwarp = choice.nic().fabric {
        let ports = Share::of_rank(picks, choice);
        let name = |name| format!("OMPI_MCA_btl_openib_{name}");
        let rivals = ["if_exclude", "ipaddr_include", "ipaddr_exclude"].map(name);
        let rivals = rivals.each_ref().map(String::as_str);
        if out.set_unless(&name("if_include"), list(ports.names())?, &rivals)
            && let Some(key) = ports.partition_key(picks)
        {
            out.set(&name("pkey"), format!("{key:#x}"));
        }
    }
    let added = over_sockets(picks, choice, out);
    out.tolerate(added, false)
}

fn over_sockets(picks: &Picks, choice: &Choice, out: &mut Variables) -> Result<(), Stop> {
    let interfaces = Sockets::new(picks, choice, NAME, Some(FAMILY))?.of_rank(choice);
    let mut terms = Vec::new();
    for nic in &interfaces {
        let term = match subnet(picks, nic, &interfaces) {
            None => sockets::names(picks, std::slice::from_ref(nic), NAME, out)?,
            subnet => subnet,
        };
        let Some(term) = term else { return Ok(()) };
        terms.push(term);
    }
    let rivals = ["OMPI_MCA_btl_tcp_if_exclude"];
    if out.set_unless("OMPI_MCA_btl_tcp_if_include", list(terms)?, &rivals)
        && let Some(IpAddr::V6(_)) = interfaces[0].address
    {
        out.set(FAMILY[0], FAMILY[2]);
    }
    Ok(())
}

/// The user's own subnet, which suits the other hosts too, unless it means an interface that is not `given`. Else the
/// chosen one, where the interface's name would mean another.
fn subnet(picks: &Picks, nic: &NicUse, given: &[NicUse]) -> Option<String> {
    let chosen = nic.offer.address.filter(|own| own.address().is_ipv4())?;
    // Open MPI turns a subnet into its interface's name.
    picks.nic(nic).filter(|it| it.fabric != Fabric::Loopback)?;
    let is_other = |port: &&Nic| given.iter().all(|own| own.port != port.name);
    let others = picks.machine.nics.iter().filter(is_other);
    let mut others = others.flat_map(|port| &port.addresses);
    let users: Option<Cidr> = picks.term_for(nic).and_then(|term| term.parse().ok());
    let users = users.filter(|term| !others.any(|other| term.contains(other.address())));
    let own = (!sockets::is_first_address(picks, nic)).then_some(chosen);
    // Open MPI takes no prefix of 0 or 32 bits.
    let is_taken = |it: &Cidr| (1..32).contains(&it.prefix());
    let subnet = users.filter(is_taken).or(own.filter(is_taken))?;
    Some(subnet.subnet().to_string())
}
