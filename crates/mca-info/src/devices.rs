//! `devices`: the host's ports, and what each provider makes of them.

use mca_core::machine::{Machine, Nic, PortState};
use mca_core::{Offer, Offers};
use serde::Serialize;

use crate::cli::{Common, MachineArgs};
use crate::failure::Failure;
use crate::host;
use crate::output::{BAD, Cell, FAINT, GOOD, Output, Table, warn};
use crate::select;
use crate::words::{self, grouped};

#[derive(Serialize)]
struct Listing<'a> {
    nics: &'a [Nic],
    transports: Vec<Transport<'a>>,
}

#[derive(Serialize)]
struct Transport<'a> {
    transport: &'a str,
    /// `None` for a transport that is excluded or not loaded.
    priority: Option<i32>,
    #[serde(flatten)]
    offers: &'a Offers,
}

pub(crate) fn run(args: &MachineArgs, common: &Common, out: &mut Output) -> Result<(), Failure> {
    let context = host::whole(common, args)?;
    let (machine, reports) = (&*context.full_machine()?, context.devices());
    let transports = reports.iter().map(|report| Transport {
        transport: &report.transport,
        priority: report.priority,
        offers: &report.offers,
    });
    let listing = Listing {
        nics: &machine.nics,
        transports: transports.collect(),
    };
    listing
        .transports
        .iter()
        .flat_map(|transport| &transport.offers.warnings)
        .for_each(warn);
    if out.wants_json() {
        out.json(&listing);
        return Ok(());
    }
    out.heading(format!(
        "Ports of {} ({})",
        host::name(machine, args),
        host::parts(machine)
    ));
    ports(machine, out);
    for transport in &listing.transports {
        offers(transport, out);
    }
    Ok(())
}

fn ports(machine: &Machine, out: &mut Output) {
    let titles = [
        "PORT",
        "INTERFACE",
        "FABRIC",
        "STATE",
        "SPEED",
        "PCI",
        "CPUS",
        "ADDRESSES",
    ];
    let mut table = Table::new(&titles);
    for nic in &machine.nics {
        let state = match words::trouble(nic) {
            Some(trouble) => Cell::new(BAD, trouble),
            None if nic.state == PortState::Up => Cell::new(GOOD, "up"),
            None => Cell::new(FAINT, "unknown"),
        };
        table.row([
            (&nic.name).into(),
            words::shown(nic.interface.as_ref().filter(|&name| *name != nic.name)).into(),
            nic.fabric.to_string().into(),
            state,
            words::speed(nic.bandwidth).into(),
            words::shown(nic.location.pci).into(),
            nic.location.cpus.to_string().into(),
            words::joined(nic.addresses.iter().map(ToString::to_string)).into(),
        ]);
    }
    out.table(&table);
}

fn offers(transport: &Transport<'_>, out: &mut Output) {
    let Offers {
        offers,
        refusals,
        library,
        ..
    } = transport.offers;
    let predicted = offers.iter().any(|offer| offer.predicted);
    let facts = [
        words::shown(library.as_ref()),
        transport
            .priority
            .map_or("not asked".to_owned(), |priority| {
                format!("priority {priority}")
            }),
        words::shown(predicted.then_some("predicted from the hardware")),
    ];
    out.heading(format!(
        "{} ({})",
        transport.transport,
        words::joined(facts)
    ));

    let by_driver = offers
        .iter()
        .map(|offer| ((&offer.device, &offer.driver, offer.fabric), offer));
    let rows = grouped(by_driver)
        .into_iter()
        .map(|((device, driver, fabric), offers)| {
            let addresses = offers
                .iter()
                .map(|offer| words::shown(offer.address.map(|at| at.address())));
            (
                (
                    device,
                    fabric,
                    abilities(offers[0]),
                    words::joined(addresses),
                ),
                driver.clone(),
            )
        });
    let mut table = Table::new(&["DEVICE", "DRIVERS", "FABRIC", "SUPPORTS", "ADDRESSES"]);
    for ((device, fabric, abilities, addresses), drivers) in grouped(rows) {
        table.row(
            [
                device.clone(),
                words::joined(drivers),
                fabric.to_string(),
                abilities,
                addresses,
            ]
            .map(Cell::from),
        );
    }
    out.table(&table);

    let mut table = Table::default();
    for ((reason, detail), refusals) in grouped(refusals.iter().map(|r| ((r.reason, &r.detail), r)))
    {
        let devices = words::in_order(
            refusals
                .iter()
                .filter_map(|refusal| refusal.device.as_deref()),
        );
        let subject = match devices.as_slice() {
            [] => "no offer:".to_owned(),
            _ => format!("not {}:", words::folded(&devices)),
        };
        table.row([Cell::new(FAINT, subject), select::cause(reason, detail)]);
    }
    out.table(&table);
}

fn abilities(offer: &Offer) -> String {
    let abilities = [
        (offer.remote_memory, "remote memory"),
        (offer.gpu_memory, "GPU memory"),
    ];
    words::joined(abilities.map(|(has, name)| words::shown(has.then_some(name))))
}
