//! `select`: one choice, with reasons.

use std::fmt::Display;

use mca_core::machine::{Fabric, Machine, Process};
use mca_core::select::{Choice, Nearness, NicUse, Rejection};
use mca_core::{CpuSet, Reason};
use mca_runtime::Context;
use serde_json::{Value, json};

use crate::cli::{Common, ProcessArgs};
use crate::failure::Failure;
use crate::host;
use crate::output::{BAD, Cell, FAINT, GOOD, NOTABLE, Output, PLAIN, Table};
use crate::words::{self, grouped};

pub(crate) const PREDICTED: &str =
    "Predicted from the hardware: the file holds no answer from this transport's library.";

#[derive(Debug, clap::Args)]
pub(crate) struct SelectArgs {
    #[command(flatten)]
    process: ProcessArgs,
    /// Choose the address for a runtime's own sockets, in place of a transport
    #[arg(long)]
    ip: bool,
}

pub(crate) fn run(args: &SelectArgs, common: &Common, out: &mut Output) -> Result<(), Failure> {
    let context = host::context(common, &args.process)?;
    let choice = host::choose(&context, args.ip).inspect_err(|error| {
        if out.wants_json() && !error.is_usage() {
            out.json(&no_choice(error, error.rejected()));
        }
    })?;
    if out.wants_json() {
        out.json(&choice);
        return Ok(());
    }
    let name = host::name(context.machine(), &args.process.host);
    out.heading(format!(
        "Choice on {name} for {}",
        process(context.process())
    ));
    summary(&context, &choice, out);
    lanes(context.machine(), &choice, out);
    rejections(choice.rejected(), out);
    if choice.is_predicted() {
        out.line("");
        out.styled(FAINT, PREDICTED);
    }
    Ok(())
}

/// A failed selection, with the keys of a choice.
pub(crate) fn no_choice(error: &impl Display, rejected: &[Rejection]) -> Value {
    json!({
        "transport": null,
        "nic": null,
        "degraded": false,
        "lanes": [],
        "rejected": rejected,
        "error": error.to_string(),
    })
}

/// `local rank 0, CPUs 0-3`.
pub(crate) fn process(process: &Process) -> String {
    let gpu = process
        .gpu
        .map(|gpu| format!(", GPU {gpu}"))
        .unwrap_or_default();
    format!(
        "local rank {}, {}{gpu}",
        process.local_rank,
        words::binding(&process.cpus)
    )
}

/// What was chosen and why, in a few lines.
pub(crate) fn summary(context: &Context, choice: &Choice, out: &mut Output) {
    let machine = context.machine();
    let label = |text| Cell::new(FAINT, text);
    let mut table = Table::default();
    let transport = match choice.is_degraded() {
        true => Cell::new(NOTABLE.bold(), format!("{} (degraded)", transport(choice))),
        false => Cell::new(GOOD.bold(), transport(choice)),
    };
    table.row([label("transport"), transport]);
    table.row([label("NIC"), describe(machine, choice.nic()).into()]);
    for (index, note) in choice.notes().iter().enumerate() {
        table.row([label(if index == 0 { "why" } else { "note" }), note.into()]);
    }
    if !is_far(choice) && is_bound_far(machine, &context.process().cpus, choice) {
        let advice = "its CPUs are in another NUMA node than its GPU and NIC; bind it beside them";
        table.row([label("note"), Cell::new(NOTABLE, advice)]);
    }
    out.table(&table);
}

/// `ofi (efa)`, or `tcp` where the transport has no drivers.
fn transport(choice: &Choice) -> String {
    match choice.nic().offer.driver.as_str() {
        "" => choice.transport().to_owned(),
        driver => format!("{} ({driver})", choice.transport()),
    }
}

/// Whether traffic between the process and its NIC leaves their NUMA node.
pub(crate) fn is_far(choice: &Choice) -> bool {
    matches!(choice.nearness(), Nearness::Package | Nearness::Remote)
}

/// `ucx (ib) over InfiniBand`.
pub(crate) fn way(machine: &Machine, choice: &Choice) -> String {
    format!(
        "{} over {}",
        transport(choice),
        network(machine, choice.nic())
    )
}

/// Sockets rank as Ethernet on any port, but nobody calls `ib0` that.
fn network(machine: &Machine, nic: &NicUse) -> String {
    match machine.nic(&nic.port).map(|port| port.fabric) {
        Some(Fabric::InfiniBand) if nic.fabric == Fabric::Ethernet => "IPoIB".to_owned(),
        _ => nic.fabric.to_string(),
    }
}

/// Whether a process is bound to other NUMA nodes than its NIC's, as it can be when a GPU decides.
pub(crate) fn is_bound_far(machine: &Machine, cpus: &CpuSet, choice: &Choice) -> bool {
    let beside = machine
        .nic(&choice.nic().port)
        .map(|port| &port.location.cpus);
    let beside = beside.filter(|beside| !beside.is_empty() && !cpus.is_empty());
    beside.is_some_and(|beside| {
        let mut nodes = machine
            .numa_nodes
            .iter()
            .map(|node| &node.cpus)
            .chain([beside]);
        !nodes.any(|node| node.overlaps(cpus) && node.overlaps(beside))
    })
}

/// Where the line rate is unknown, the figure is the PCI link's and only an upper bound.
pub(crate) fn speed(machine: &Machine, nic: &NicUse) -> String {
    let line_rate = machine
        .nic(&nic.port)
        .and_then(|port| port.bandwidth)
        .or(nic.offer.bandwidth);
    let bound = if line_rate.is_none() && nic.bandwidth.is_some() {
        "up to "
    } else {
        ""
    };
    format!("{bound}{}", words::speed(nic.bandwidth))
}

fn describe(machine: &Machine, nic: &NicUse) -> String {
    let facts = [
        match nic
            .interface
            .as_ref()
            .filter(|&interface| *interface != nic.name)
        {
            Some(interface) => format!("{} ({interface})", nic.name),
            None => nic.name.clone(),
        },
        words::shown(nic.address),
        network(machine, nic),
        speed(machine, nic),
        words::shown(nic.pci.map(|pci| format!("PCI {pci}"))),
    ];
    words::joined(facts)
}

fn lanes(machine: &Machine, choice: &Choice, out: &mut Output) {
    let mut table = Table::new(&["TRANSPORT", "NIC", "ADDRESS", "SPEED", "ROLES"]);
    let by_port = grouped(
        choice
            .lanes()
            .iter()
            .map(|lane| ((&lane.transport, &lane.nic.name), lane)),
    );
    for ((transport, name), lanes) in &by_port {
        let nic = &lanes[0].nic;
        let roles = words::joined(lanes.iter().map(|lane| lane.role.to_string()));
        let (address, speed) = (words::shown(nic.address), speed(machine, nic));
        table.row([
            transport.into(),
            name.into(),
            address.into(),
            speed.into(),
            roles.into(),
        ]);
    }
    match choice.bandwidth().filter(|_| by_port.len() > 1) {
        Some(bits) => out.heading(format!("Lanes, up to {} together", words::rate(bits))),
        None => out.heading("Lanes"),
    }
    out.table(&table);
}

/// One row for each cause, however many ports and transports share it. The runners-up come first.
fn rejections<'a>(rejected: impl Iterator<Item = &'a Rejection>, out: &mut Output) {
    let by_cause =
        grouped(rejected.map(|lost| ((lost.reason, &lost.detail, &lost.transport), lost)));
    let mut by_ports = Vec::new();
    for ((reason, detail, transport), lost) in by_cause {
        // libfabric offers each port under many drivers, and a list drops each with its own words.
        let drivers_alike = reason == Reason::Excluded && lost[0].driver.is_some();
        by_ports.push((
            (
                reason,
                transport,
                ports(&lost),
                (!drivers_alike).then_some(detail),
            ),
            lost[0],
        ));
    }
    let rows = grouped(by_ports)
        .into_iter()
        .map(|((reason, transport, ports, _), lost)| {
            let detail = match lost[1..]
                .iter()
                .filter_map(|lost| lost.driver.clone())
                .collect::<Vec<_>>()
            {
                others if others.is_empty() => lost[0].detail.clone(),
                others => format!("{} (also excluded: {})", lost[0].detail, others.join(", ")),
            };
            ((reason, detail, ports), transport.as_str())
        });
    let mut table = Table::new(&["TRANSPORT", "NIC", "WHY"]);
    for ((reason, detail, ports), transports) in grouped(rows).into_iter().rev() {
        table.row([
            transports.join(", ").into(),
            ports.into(),
            cause(reason, &detail),
        ]);
    }
    if !table.is_empty() {
        out.heading("Not chosen");
        out.table(&table);
    }
}

fn ports(lost: &[&Rejection]) -> String {
    let names = words::folded(&words::in_order(
        lost.iter().filter_map(|lost| lost.nic.as_deref()),
    ));
    // A port can be chosen by one address and passed over by another.
    let only_ipv6 = lost
        .iter()
        .all(|lost| lost.address.is_some_and(|address| address.is_ipv6()));
    if only_ipv6 { names + " (IPv6)" } else { names }
}

/// A reason, coloured if it is a fault that someone could repair.
pub(crate) fn cause(reason: Reason, detail: &str) -> Cell {
    let style = match reason {
        Reason::Down | Reason::CannotOpen | Reason::Misconfigured => BAD,
        Reason::Library | Reason::Excluded => NOTABLE,
        _ => PLAIN,
    };
    Cell::new(style, detail)
}
