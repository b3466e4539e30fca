//! `lstopo` XML, formats 1 to 3.
//!
//! It is read here and not by hwloc, which refuses formats newer than itself, prints to stderr,
//! and aborts in its consistency check on files that have been trimmed by hand.

use mca_core::CpuSet;
use mca_core::machine::{Domain, Location, Machine};

use super::devices::{self, OsDevice};
use super::dialect::{Dialect, check_count};
use super::element::Element;
use crate::outline::{Function, Outline};
use crate::{management, pci};

const NEWEST_FORMAT: u32 = 3;

/// An element that has begun and not yet ended.
enum Open {
    /// An object that has CPUs, and its number if it is a package.
    Place(CpuSet, Option<u32>),
    Bridge(String),
    /// An index into the outline's functions.
    Function(usize),
    /// An index into the devices.
    Device(usize),
    Other,
}

#[derive(Default)]
pub(super) struct Walk {
    format: Option<u32>,
    open: Vec<Open>,
    outline: Outline,
    devices: Vec<OsDevice>,
}

impl Dialect for Walk {
    const REMEDY: &str = "export it again with `lstopo host.xml`";

    fn enter(&mut self, tag: &Element<'_>) -> Result<(), String> {
        check_count(self.outline.functions.len().max(self.devices.len()))?;
        let mut open = Open::Other;
        if self.open.is_empty() {
            self.root(tag)?;
        } else if tag.is("object") {
            open = self.object(tag)?;
        } else if let (true, Some(name), Some(value)) =
            (tag.is("info"), tag.get("name"), tag.get("value"))
        {
            self.info(name, value);
        }
        self.open.push(open);
        Ok(())
    }

    fn leave(&mut self) {
        self.open.pop();
    }

    fn finish(mut self) -> Machine {
        self.outline.tidy();
        let nics = devices::nics(self.devices, &self.outline.functions);
        let mut machine = self.outline.into_machine();
        machine.nics = nics;
        management::mark_switch_ports(&mut machine);
        machine
    }
}

impl Walk {
    fn root(&mut self, tag: &Element<'_>) -> Result<(), String> {
        if !tag.is("topology") {
            return Err("this XML is not an lstopo topology, nor one of NCCL's".to_owned());
        }
        if self.format.is_some() {
            return Err("a second topology begins, and a file describes one host".to_owned());
        }
        let version = tag.get("version").unwrap_or("1");
        let major = version.split('.').next().and_then(|n| n.parse().ok());
        self.format = major.filter(|major| (1..=NEWEST_FORMAT).contains(major));
        self.format.map(drop).ok_or_else(|| {
            format!(
                "XML format {version:?} is not one of 1 to {NEWEST_FORMAT}, \
                 which `--export-xml-flags v2` gives"
            )
        })
    }

    fn object(&mut self, tag: &Element<'_>) -> Result<Open, String> {
        let kind = tag.get("type").ok_or("an object has no type")?;
        match kind {
            "Bridge" => return Ok(Open::Bridge(tag.bridge_name()?)),
            "PCIDev" => return self.function(tag).map(Open::Function),
            "OSDev" => return Ok(self.device(tag)),
            _ => {}
        }
        let Some(cpus) = tag.cpus("cpuset")? else {
            return Ok(Open::Other);
        };
        let outline = &mut self.outline;
        let add = |domains: &mut Vec<Domain>| {
            let id = tag.get("os_index").and_then(|id| id.parse().ok());
            let id = id.unwrap_or(domains.len() as u32);
            domains.push(Domain::new(id, cpus.clone()));
            id
        };
        let mut package = None;
        match kind {
            _ if self.open.len() == 1 => outline.cpus = cpus.clone(),
            "Core" => outline.cores.push(cpus.clone()),
            "NUMANode" => _ = add(&mut outline.numa_nodes),
            "Package" | "Socket" => package = Some(add(&mut outline.packages)),
            _ => {}
        }
        // Exported from inside a cgroup, a far package keeps its devices but loses its CPUs.
        let whole = if cpus.is_empty() {
            tag.cpus("complete_cpuset")?
        } else {
            None
        };
        Ok(Open::Place(whole.unwrap_or(cpus), package))
    }

    fn location(&self) -> Location {
        let mut location = Location::default();
        let (mut nearest, mut package) = (None, None);
        for open in &self.open {
            match open {
                Open::Place(cpus, id) => (nearest, package) = (Some(cpus), id.or(package)),
                Open::Bridge(name) => location.bridges.push(name.clone()),
                _ => {}
            }
        }
        location.cpus = nearest.cloned().unwrap_or_default();
        if nearest.is_some_and(|cpus| !cpus.overlaps(&self.outline.cpus)) {
            location.package = Some(package.unwrap_or(0));
        }
        location
    }

    fn add_function(&mut self, function: Function) -> usize {
        self.outline.functions.push(function);
        self.outline.functions.len() - 1
    }

    fn function(&mut self, tag: &Element<'_>) -> Result<usize, String> {
        let mut location = self.location();
        location.pci = Some(tag.address("pci_busid")?);
        let speed = tag.get("pci_link_speed").and_then(|gb| gb.parse().ok());
        location.slot_bandwidth = speed.and_then(pci::slot_bandwidth);
        Ok(self.add_function(Function {
            id: tag.pci_id()?,
            location,
            ..Function::default()
        }))
    }

    fn device(&mut self, tag: &Element<'_>) -> Open {
        let parent = self.open.iter().rev().find_map(|open| match open {
            Open::Function(index) => Some(*index),
            _ => None,
        });
        let function = parent.unwrap_or_else(|| {
            self.add_function(Function {
                location: self.location(),
                ..Function::default()
            })
        });
        let device = OsDevice::new(tag, self.format.unwrap_or(1), function);
        self.outline.functions[function].computes |= device.computes();
        self.devices.push(device);
        Open::Device(self.devices.len() - 1)
    }

    fn info(&mut self, name: &str, value: &str) {
        match (self.open.last(), name) {
            (Some(&Open::Device(index)), _) => self.devices[index].note(name, value),
            (Some(&Open::Function(index)), "PCIDevice") => {
                self.outline.functions[index].model = Some(value.to_owned());
            }
            (_, "HostName") => self.outline.name = value.to_owned(),
            _ => {}
        }
    }
}
