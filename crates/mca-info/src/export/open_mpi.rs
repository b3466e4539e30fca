//! The variables of Open MPI's own transports. It refuses an include list beside an exclude list.

use std::net::IpAddr;

use mca_core::machine::{Fabric, Nic};
use mca_core::select::NicUse;

use super::picks::Picks;
use super::ports::Share;
use super::sockets;
use super::variables::{Variables, list};
use crate::failure::Failure;

const NAME: &str = "Open MPI's TCP";

pub(super) fn add(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let choice = picks.choice()?;
    if matches!(
        choice.nic().fabric,
        Fabric::InfiniBand | Fabric::Roce | Fabric::Iwarp
    ) {
        let ports = Share::of_rank(picks, choice);
        let rivals = [
            "OMPI_MCA_btl_openib_if_exclude",
            "OMPI_MCA_btl_openib_ipaddr_include",
        ];
        if out.set_unless(
            "OMPI_MCA_btl_openib_if_include",
            list(ports.names())?,
            &rivals,
        ) && let Some(key) = ports.partition_key(picks)
        {
            out.set("OMPI_MCA_btl_openib_pkey", format!("{key:#x}"));
        }
    }
    let added = over_sockets(picks, out);
    out.tolerate(added)
}

fn over_sockets(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let interfaces = sockets::of_rank(picks, picks.choice()?, NAME)?;
    let mut terms = Vec::new();
    for nic in &interfaces {
        let term = match subnet(picks, nic) {
            None => sockets::names(picks, std::slice::from_ref(nic), NAME, out)?,
            subnet => subnet,
        };
        let Some(term) = term else { return Ok(()) };
        terms.push(term);
    }
    let rivals = ["OMPI_MCA_btl_tcp_if_exclude"];
    if out.set_unless("OMPI_MCA_btl_tcp_if_include", terms.join(","), &rivals)
        && let Some(IpAddr::V6(_)) = interfaces[0].address
    {
        out.set("OMPI_MCA_btl_tcp_disable_family", 4);
    }
    Ok(())
}

/// The chosen IPv4 subnet, where the interface's name would mean another, or the user gave a subnet and it means no
/// other interface.
fn subnet(picks: &Picks, nic: &NicUse) -> Option<String> {
    let chosen = nic.offer.address.filter(|own| own.address().is_ipv4())?;
    let is_inside = |port: &&Nic| {
        port.addresses
            .iter()
            .any(|own| chosen.contains(own.address()))
    };
    let is_exact = picks.machine.nics.iter().filter(is_inside).count() == 1;
    let is_needed = !sockets::is_first_address(picks, nic)
        || is_exact && sockets::is_asked_for(picks, chosen.address());
    // Open MPI takes no prefix of 32 bits.
    (is_needed && chosen.prefix() < 32).then(|| chosen.subnet().to_string())
}
