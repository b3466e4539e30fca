//! NCCL's topology XML: what a cloud writes for `NCCL_TOPO_FILE`, and what `NCCL_TOPO_DUMP_FILE` gets.

use std::collections::HashSet;

use mca_core::CpuSet;
use mca_core::machine::{Domain, Fabric, Location, Machine, Nic};

use super::dialect::{Dialect, check_count};
use super::element::Element;
use crate::outline::{Function, Outline};
use crate::pci::{self, PciId};

pub(super) const ROOT: &str = "system";

/// An element that has begun and not yet ended.
enum Open {
    /// A NUMA node's CPUs.
    Cpu(CpuSet),
    /// An index into the outline's functions.
    Pci(usize),
    Other,
}

#[derive(Default)]
pub(super) struct Walk {
    has_root: bool,
    open: Vec<Open>,
    outline: Outline,
    nics: Vec<Nic>,
}

impl Dialect for Walk {
    const REMEDY: &str = "correct it, or have NCCL write one with NCCL_TOPO_DUMP_FILE";

    fn enter(&mut self, tag: &Element<'_>) -> Result<(), String> {
        check_count(
            self.outline.functions.len() + self.outline.numa_nodes.len() + self.nics.len(),
        )?;
        let mut open = Open::Other;
        if self.open.is_empty() {
            if !tag.is(ROOT) || std::mem::replace(&mut self.has_root, true) {
                return Err(format!("NCCL's topology is one <{ROOT}> element"));
            }
        } else if tag.is("cpu") {
            open = Open::Cpu(self.cpu(tag)?);
        } else if tag.is("pci") {
            open = Open::Pci(self.pci(tag)?);
        } else if let (true, Some(index)) = (tag.is("gpu"), self.functions().last()) {
            self.outline.functions[index].computes = true;
        } else if tag.is("net") {
            self.nics.extend(self.net(tag));
        }
        self.open.push(open);
        Ok(())
    }

    fn leave(&mut self) {
        self.open.pop();
    }

    fn finish(self) -> Machine {
        let Self {
            mut outline,
            mut nics,
            ..
        } = self;
        let named: HashSet<_> = nics.iter().map(|nic| nic.location.pci).collect();
        let unnamed = outline
            .functions
            .iter()
            .filter(|function| !named.contains(&function.location.pci));
        nics.extend(unnamed.filter_map(Function::unnamed_nic));
        let mut names = HashSet::new();
        nics.retain(|nic| names.insert(nic.name.clone()));
        // NCCL takes each node for a package.
        outline.packages.clone_from(&outline.numa_nodes);
        outline.tidy();
        let mut machine = outline.into_machine();
        machine.nics = nics;
        machine
    }
}

impl Walk {
    /// The functions that enclose what comes next, outermost first.
    fn functions(&self) -> impl Iterator<Item = usize> {
        self.open.iter().filter_map(|open| match open {
            Open::Pci(index) => Some(*index),
            _ => None,
        })
    }

    fn cpu(&mut self, tag: &Element<'_>) -> Result<CpuSet, String> {
        let outline = &mut self.outline;
        let position = outline.numa_nodes.len() as u32;
        // A file that names no CPUs gets one for each node.
        let cpus = tag.cpus("affinity")?.filter(|cpus| !cpus.is_empty());
        let cpus = cpus.unwrap_or_else(|| CpuSet::from_iter([position]));
        outline.cpus = outline.cpus.iter().chain(cpus.iter()).collect();
        let id = tag.get("numaid").and_then(|id| id.parse().ok());
        outline
            .numa_nodes
            .push(Domain::new(id.unwrap_or(position), cpus.clone()));
        Ok(cpus)
    }

    fn location(&self) -> Location {
        let mut location = Location::default();
        for open in &self.open {
            if let Open::Cpu(cpus) = open {
                location.cpus = cpus.clone();
            }
        }
        let switches = self
            .functions()
            .filter_map(|index| self.outline.functions[index].location.pci);
        location.bridges = switches.map(|switch| switch.to_string()).collect();
        // NCCL lists no host bridges, so each outermost switch is given its own.
        if let Some(outermost) = location.bridges.first() {
            location.bridges.insert(0, format!("pci{outermost}"));
        }
        location
    }

    fn pci(&mut self, tag: &Element<'_>) -> Result<usize, String> {
        let hex = |key| u32::from_str_radix(tag.get(key)?.trim_start_matches("0x"), 16).ok();
        let number = |key| tag.get(key)?.split(' ').next()?.parse().ok();
        let id = PciId {
            class: (hex("class").unwrap_or(0) >> 8) as u16,
            vendor: hex("vendor").unwrap_or(0) as u16,
            device: hex("device").unwrap_or(0) as u16,
        };
        let mut location = self.location();
        location.pci = Some(tag.address("busid")?);
        let link = number("link_speed").zip(number("link_width"));
        location.slot_bandwidth =
            link.and_then(|(transfers, lanes)| pci::link_bandwidth(transfers, lanes));
        self.outline.functions.push(Function {
            id,
            model: (id.vendor == 0).then(|| "GPU".to_owned()),
            location,
            // The file lists no GPU that NCCL would not use.
            computes: id.is_display(),
        });
        Ok(self.outline.functions.len() - 1)
    }

    /// A port as NCCL found it. Only its sockets have no port number.
    fn net(&self, tag: &Element<'_>) -> Option<Nic> {
        let name = tag.get("name")?;
        let card = self
            .functions()
            .last()
            .map(|index| &self.outline.functions[index]);
        let id = card.map(|card| card.id).unwrap_or_default();
        let by_class = if id.is_infiniband() {
            Fabric::InfiniBand
        } else {
            Fabric::Roce
        };
        let mut nic = match tag.get("port").and_then(|port| port.parse().ok()) {
            Some(port @ 1..) => Nic::rdma(name, port, id.own_fabric().unwrap_or(by_class)),
            _ => Nic::interface(name),
        };
        let megabits = tag.get("speed").and_then(|speed| speed.parse::<u32>().ok());
        nic.bandwidth = megabits
            .filter(|&speed| speed > 0)
            .map(|speed| u64::from(speed) * 1_000_000);
        nic.location = card.map(|card| card.location.clone()).unwrap_or_default();
        Some(nic)
    }
}
