//! `plan`: a choice for every rank of a node.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, value_parser};
use mca_core::CpuSet;
use mca_core::machine::{Machine, PciAddress, Process};
use mca_core::select::{Choice, Nearness, NicUse};
use mca_runtime::{Context, MapBy};
use serde::Serialize;

use crate::cli::{Common, MachineArgs, cpu_list};
use crate::failure::Failure;
use crate::output::{BAD, Cell, FAINT, GOOD, NOTABLE, Output, Table};
use crate::words::{self, count, grouped};
use crate::{host, select, svg};

/// With more ranks than this, those that go the same way share a row.
const ROWS: usize = 32;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("layout").required(true).multiple(true))]
pub(crate) struct PlanArgs {
    #[command(flatten)]
    host: MachineArgs,
    /// How many ranks the node runs
    #[arg(long, value_name = "N", group = "layout", conflicts_with_all = ["cpus", "gpu"])]
    #[arg(value_parser = value_parser!(u32).range(1..=4096))]
    ranks: Option<u32>,
    /// What the ranks are dealt out to in turn, and bound to [default: core]
    #[arg(long, value_name = "UNIT", ignore_case = true, conflicts_with_all = ["cpus", "gpu"])]
    #[arg(value_parser = PossibleValuesParser::new(["core", "numa", "package", "gpu", "none"])
        .try_map(|unit| unit.parse::<MapBy>()))]
    map_by: Option<MapBy>,
    /// One rank's CPUs, such as 0-3,8; give it once for each rank
    #[arg(long, value_name = "LIST", group = "layout", value_parser = cpu_list)]
    cpus: Vec<CpuSet>,
    /// One rank's GPU: a PCI address, or on this host a CUDA ordinal or UUID; give it once for each rank
    #[arg(long, value_name = "GPU", group = "layout")]
    gpu: Vec<String>,
    /// Draw the plan into this file too
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Serialize)]
struct Plan<'a> {
    ranks: &'a [Rank<'a>],
}

#[derive(Serialize)]
struct Rank<'a> {
    local_rank: usize,
    cpus: &'a CpuSet,
    gpu: Option<PciAddress>,
    #[serde(flatten)]
    choice: &'a Choice,
}

impl Rank<'_> {
    /// The NICs of its lanes, but for the first lane's.
    fn further_nics(&self) -> impl Iterator<Item = &NicUse> {
        let nics = self.choice.lanes().iter().map(|lane| &lane.nic);
        nics.filter(|nic| nic.port != self.choice.nic().port)
    }

    fn extra_ports(&self) -> Vec<&str> {
        words::in_order(self.further_nics().map(|nic| &*nic.port))
    }
}

pub(crate) fn run(args: &PlanArgs, common: &Common, out: &mut Output) -> Result<(), Failure> {
    let context = host::whole(common, &args.host)?;
    let processes = args.processes(&context)?;
    let alone = |process| context.choose_ip_for(process).map(Choice::from);
    let choices = match context.has_only_sockets() {
        true => processes.iter().map(alone).collect(),
        false => context.plan(&processes),
    };
    let choices = choices.inspect_err(|error| {
        if out.wants_json() && !error.is_usage() {
            let (rejected, error) = (error.rejected(), error.to_string());
            out.json(&serde_json::json!({ "ranks": [], "rejected": rejected, "error": error }));
        }
    })?;
    let ranks = processes.iter().zip(&choices).enumerate();
    let ranks: Vec<Rank<'_>> = ranks
        .map(|(local_rank, (process, choice))| Rank {
            local_rank,
            cpus: &process.cpus,
            gpu: process.gpu,
            choice,
        })
        .collect();

    let machine = &*context.full_machine()?;
    let title = format!(
        "{} on {}",
        args.describe(ranks.len()),
        host::name(machine, &args.host)
    );
    let first = &choices[0];
    let degraded = if first.is_degraded() {
        ", degraded"
    } else {
        ""
    };
    let way = select::way(machine, first) + degraded;
    if let Some(file) = &args.svg {
        let predicted = if first.is_predicted() {
            ", predicted"
        } else {
            ""
        };
        let subtitle = format!("{way}{predicted}; {}", host::parts(machine));
        let paths: Vec<_> = ranks.iter().map(|rank| path(machine, rank)).collect();
        args.save(file, &svg::draw(machine, &paths, &title, &subtitle))?;
    }
    if out.wants_json() {
        out.json(&Plan { ranks: &ranks });
        return Ok(());
    }
    out.heading(format!("{title}: {way}"));
    rank_table(machine, &ranks, out);
    let allowed = &context.process().allowed_cpus;
    if args.ranks.is_some() && !allowed.is_empty() && !machine.cpus.is_subset(allowed) {
        out.styled(
            NOTABLE,
            format!(
                "  Ranks are placed on CPUs {allowed} only, which is all that the cgroup allows."
            ),
        );
    }

    out.heading("Load");
    load_table(machine, &ranks, out);
    advise_on_idle_nics(&ranks, out);
    if first.is_predicted() {
        out.line("");
        out.styled(FAINT, select::PREDICTED);
    }
    Ok(())
}

impl PlanArgs {
    fn mapping(&self) -> MapBy {
        self.map_by.unwrap_or(MapBy::Core)
    }

    fn processes(&self, context: &Context) -> Result<Vec<Process>, Failure> {
        if let Some(ranks) = self.ranks {
            return Ok(context.bindings(self.mapping(), ranks)?);
        }
        let (lists, gpus) = (self.cpus.len(), self.gpu.len());
        if lists > 0 && gpus > 0 && lists != gpus {
            return Err(Failure::usage(format!(
                "there are {lists} --cpus and {gpus} --gpu; used together, each is given once for each rank"
            )));
        }
        let process = |rank: usize| {
            let gpu = self.gpu.get(rank).map(String::as_str);
            Ok(context.process_on(self.cpus.get(rank).cloned(), gpu, rank as u32)?)
        };
        (0..lists.max(gpus)).map(process).collect()
    }

    fn describe(&self, ranks: usize) -> String {
        let ranks = count(ranks, "rank");
        match self.ranks.map(|_| self.mapping()) {
            None => ranks,
            Some(MapBy::None) => format!("{ranks}, unbound,"),
            Some(MapBy::Gpu) => format!("{ranks} by GPU"),
            Some(MapBy::Numa) => format!("{ranks} by NUMA node"),
            Some(unit) => format!("{ranks} by {unit}"),
        }
    }

    fn save(&self, file: &Path, picture: &str) -> Result<(), Failure> {
        let machine = self
            .host
            .machine
            .as_ref()
            .and_then(|file| file.canonicalize().ok());
        let name = file.display();
        if machine.is_some() && machine == file.canonicalize().ok() {
            return Err(Failure::usage(format!(
                "{name} is the machine file; give --svg another name"
            )));
        }
        std::fs::write(file, picture)
            .map_err(|error| Failure::usage(format!("cannot write {name}: {error}")))
    }
}

fn path(machine: &Machine, rank: &Rank<'_>) -> svg::Path {
    svg::Path {
        cpus: rank.cpus.clone(),
        gpu: rank.gpu,
        nic: rank.choice.nic().port.clone(),
        lanes: rank.extra_ports().into_iter().map(str::to_owned).collect(),
        far: select::is_bound_far(machine, rank.cpus, rank.choice),
        far_from_gpu: select::is_far(rank.choice),
    }
}

fn rank_table(machine: &Machine, ranks: &[Rank<'_>], out: &mut Output) {
    let mut table = Table::new(&[
        "RANK",
        "CPUS",
        "GPU",
        "NIC",
        "ADDRESS",
        "PATH",
        "MORE LANES",
    ]);
    let rows = ranks.iter().map(|rank| {
        let alone = (ranks.len() <= ROWS).then_some(rank.local_rank);
        let choice = rank.choice;
        let place = (
            choice.nearness(),
            select::is_bound_far(machine, rank.cpus, choice),
        );
        ((alone, rank.gpu, &choice.nic().name, place), rank)
    });
    for ((_, gpu, nic, (nearness, is_bound_far)), ranks) in grouped(rows) {
        let further = ranks.iter().flat_map(|rank| rank.further_nics());
        let extra = words::in_order(further.map(|nic| &*nic.name));
        let numbers: Vec<usize> = ranks.iter().map(|rank| rank.local_rank).collect();
        let cpus: CpuSet = ranks.iter().flat_map(|rank| rank.cpus.iter()).collect();
        let path = match nearness {
            Nearness::Package => Cell::new(NOTABLE, "far: another NUMA node"),
            Nearness::Remote => Cell::new(NOTABLE, "far: another package"),
            _ if is_bound_far => Cell::new(NOTABLE, format!("{nearness}, but far from its CPUs")),
            Nearness::Unknown => Cell::new(FAINT, nearness.to_string()),
            _ => Cell::new(GOOD, nearness.to_string()),
        };
        table.row([
            words::shortened(&words::numbers(&numbers), 36).into(),
            words::shortened(&words::cpus(&cpus), 36).into(),
            words::shown(gpu).into(),
            nic.into(),
            words::shown(ranks[0].choice.nic().address).into(),
            path,
            words::folded(&extra).into(),
        ]);
    }
    out.table(&table);
}

fn advise_on_idle_nics(ranks: &[Rank<'_>], out: &mut Output) {
    let lanes = ranks.iter().flat_map(|rank| rank.choice.lanes());
    let used: HashSet<&str> = lanes.map(|lane| &*lane.nic.port).collect();
    let nearest = ranks.iter().flat_map(|rank| rank.choice.nearest());
    let idle = words::in_order(
        nearest
            .map(|nic| &*nic.port)
            .filter(|port| !used.contains(port)),
    );
    if !idle.is_empty() {
        out.line("");
        out.styled(FAINT, format!(
            "Idle, though as near as those in use: {}. Raise transport_max_rndv_lanes and transport_max_lanes to stripe over more.",
            count(idle.len(), "NIC")
        ));
    }
}

/// Every NIC that a rank could have had, and those of its fabric that are out of order.
fn load_table(machine: &Machine, ranks: &[Rank<'_>], out: &mut Output) {
    const BAR: usize = 24;
    let usable = ranks[0].choice.usable();
    let carried = |port: &str| {
        ranks
            .iter()
            .filter(|rank| rank.choice.nic().port == port)
            .count()
    };
    let extra: Vec<&str> = ranks.iter().flat_map(Rank::extra_ports).collect();
    let most = usable
        .iter()
        .map(|nic| carried(&nic.port))
        .max()
        .unwrap_or(0)
        .max(BAR);

    let mut table = Table::new(&["NIC", "SPEED", "BESIDE CPUS", "AS EXTRA LANE", "RANKS", ""]);
    let beside = |port| words::shown(machine.nic(port).map(|nic| &nic.location.cpus));
    for nic in usable {
        let load = carried(&nic.port);
        let as_extra = extra.iter().filter(|&&port| port == nic.port).count();
        let bar = match load {
            0 if as_extra == 0 => Cell::new(FAINT, "idle"),
            _ => Cell::new(GOOD, "#".repeat((load * BAR).div_ceil(most))),
        };
        table.row([
            (&nic.name).into(),
            select::speed(machine, nic).into(),
            beside(&nic.port).into(),
            words::shown((as_extra > 0).then_some(as_extra)).into(),
            load.to_string().into(),
            bar,
        ]);
    }
    let fabric = ranks[0].choice.nic().fabric;
    for nic in machine
        .nics
        .iter()
        .filter(|nic| nic.fabric == fabric && !nic.is_virtual)
    {
        if let Some(trouble) = words::trouble(nic) {
            let (name, beside) = ((&nic.name).into(), beside(&nic.name).into());
            table.row([
                name,
                "".into(),
                beside,
                "".into(),
                "0".into(),
                Cell::new(BAD, trouble),
            ]);
        }
    }
    out.table(&table);
}
