//! Cores, NUMA nodes and the PCI tree of this host, from hwloc.

use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::{
    DownstreamAttributes, ObjectAttributes, PCIDeviceAttributes, UpstreamAttributes,
};
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};
use mca_core::CpuSet;
use mca_core::machine::{Domain, Location, PciAddress};

use crate::outline::{Function, Outline};
use crate::pci::{self, PciId};

/// `None` if hwloc fails or describes some other machine, as `HWLOC_XMLFILE` can make it do.
pub(super) fn outline() -> Option<Outline> {
    if ["HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
    {
        return None;
    }
    read()
        .inspect_err(|error| tracing::warn!("hwloc failed, so sysfs is read instead: {error}"))
        .ok()
}

pub(super) fn read() -> Result<Outline, Box<dyn std::error::Error>> {
    let topology = load()?;
    let domains = |kind| {
        let objects = topology.objects_with_type(kind).enumerate();
        let domain = |(position, object): (usize, &TopologyObject)| {
            Domain::new(object.os_index().unwrap_or(position) as u32, cpus(object))
        };
        objects.map(domain).collect()
    };
    let cores = topology.objects_with_type(ObjectType::Core);
    let functions = topology.objects_with_type(ObjectType::PCIDevice);
    Ok(Outline {
        cpus: cpus(topology.root_object()),
        cores: cores.map(cpus).collect(),
        numa_nodes: domains(ObjectType::NUMANode),
        packages: domains(ObjectType::Package),
        functions: functions.filter_map(function).collect(),
        ..Outline::default()
    })
}

/// Operating-system devices stay filtered out, which also keeps hwloc from starting CUDA, OpenCL
/// or an X11 connection to look for them.
fn load() -> Result<Topology, Box<dyn std::error::Error>> {
    // The x86 component would move the calling thread over every CPU. Other processors lack it.
    let builder = Topology::builder().without_component("x86");
    Ok(builder
        .unwrap_or_else(|_| Topology::builder())
        .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
        .with_type_filter(ObjectType::PCIDevice, TypeFilter::KeepAll)?
        .with_type_filter(ObjectType::Bridge, TypeFilter::KeepImportant)?
        .build()?)
}

fn cpus(object: &TopologyObject) -> CpuSet {
    let Some(set) = object.cpuset() else {
        return CpuSet::default();
    };
    set.iter_set().map(|cpu| usize::from(cpu) as u32).collect()
}

fn address(pci: &PCIDeviceAttributes) -> PciAddress {
    let domain = pci.domain().into();
    PciAddress::new(domain, pci.bus_id(), pci.bus_device(), pci.function())
}

fn function(object: &TopologyObject) -> Option<Function> {
    let ObjectAttributes::PCIDevice(attributes) = object.attributes()? else {
        return None;
    };
    let mut location = Location::default();
    location.pci = Some(address(attributes));
    location.bridges = object.ancestors().filter_map(bridge_name).collect();
    location.bridges.reverse();
    location.cpus = object.first_non_io_ancestor().map(cpus).unwrap_or_default();
    location.slot_bandwidth = pci::slot_bandwidth(attributes.link_speed());
    Some(Function {
        id: PciId {
            class: attributes.class_id(),
            vendor: attributes.vendor_id(),
            device: attributes.device_id(),
        },
        location,
        ..Function::default()
    })
}

fn bridge_name(object: &TopologyObject) -> Option<String> {
    let ObjectAttributes::Bridge(bridge) = object.attributes()? else {
        return None;
    };
    match (bridge.upstream_attributes(), bridge.downstream_attributes()) {
        (Some(UpstreamAttributes::PCI(own)), _) => Some(address(own).to_string()),
        (_, Some(DownstreamAttributes::PCI(buses))) => Some(pci::host_bridge(
            buses.domain().into(),
            buses.secondary_bus(),
        )),
        _ => None,
    }
}
