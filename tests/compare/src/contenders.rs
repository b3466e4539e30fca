//! Everything that is measured, and its settings. All traffic stays on loopback.

use crate::Group::{self, Coll, Lanes, Ofi, Put, Shm, Tcp, Ucx};

pub(crate) type Settings = &'static [(&'static str, &'static str)];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Program {
    /// `mca-perf --np 2` with these parameters.
    Ours(Settings),
    /// `mca-perf` under `mpirun`, for its start-up time.
    OursUnderMpirun,
    OursPut,
    /// `mca-perf` over links shaped to these Mb/s.
    OursOverLinks(&'static [u32]),
    /// The MPI benchmark with this environment.
    Mpi(Settings),
    UcxPerftest,
    Floor(&'static str),
}

#[derive(Debug)]
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) groups: &'static [Group],
    pub(crate) program: Program,
}

impl Contender {
    pub(crate) fn is_ours(&self) -> bool {
        !self.is_peer() && !matches!(self.program, Program::Floor(_))
    }

    pub(crate) fn is_peer(&self) -> bool {
        matches!(self.program, Program::Mpi(_) | Program::UcxPerftest)
    }
}

/// The names of the peers in a group.
pub(crate) fn peers(group: Group) -> impl Iterator<Item = &'static str> {
    let rivals = ALL
        .iter()
        .filter(move |it| it.is_peer() && it.groups.contains(&group));
    rivals.map(|it| it.name)
}

const fn entry(name: &'static str, groups: &'static [Group], program: Program) -> Contender {
    Contender {
        name,
        groups,
        program,
    }
}

pub(crate) const SHM: &str = "mca shm";
pub(crate) const SHM_UNDER_MPIRUN: &str = "mca shm, mpirun";
pub(crate) const TCP: &str = "mca tcp";
pub(crate) const UCX: &str = "mca ucx/tcp";
pub(crate) const OFI: &str = "mca ofi/tcp";
pub(crate) const PUT: &str = "mca shm put";
pub(crate) const MEMORY: &str = "cache line, memcpy";
pub(crate) const SOCKET: &str = "polled socket";
pub(crate) const ONE_LINK: &str = "mca tcp, 1 Gb/s";
pub(crate) const EVEN_LINKS: &str = "mca tcp, 1 + 1 Gb/s";
pub(crate) const UNEVEN_LINKS: &str = "mca tcp, 1 + 0.5 Gb/s";

const LOOPBACK: (&str, &str) = ("transport_nic_include", "lo");
const OB1: (&str, &str) = ("OMPI_MCA_pml", "ob1");
const CM: (&str, &str) = ("OMPI_MCA_pml", "cm");
const PML_UCX: (&str, &str) = ("OMPI_MCA_pml", "ucx");
const MTL_OFI: (&str, &str) = ("OMPI_MCA_mtl", "ofi");
const NO_BTL: (&str, &str) = ("OMPI_MCA_btl", "self");
const PROVIDER: &str = "OMPI_MCA_opal_common_ofi_provider_include";
// Without these two, Open MPI uses UCX only on RDMA hardware.
const ANY_TLS: (&str, &str) = ("OMPI_MCA_pml_ucx_tls", "any");
const ANY_DEVICE: (&str, &str) = ("OMPI_MCA_pml_ucx_devices", "any");

#[rustfmt::skip]
pub(crate) const ALL: &[Contender] = &[
    entry(SHM, &[Shm, Coll], Program::Ours(&[("transport", "shm")])),
    entry(SHM_UNDER_MPIRUN, &[Shm], Program::OursUnderMpirun),
    entry("Open MPI ob1/sm", &[Shm, Coll], Program::Mpi(&[OB1, ("OMPI_MCA_btl", "self,vader")])),
    entry("Open MPI ucx/shm", &[Shm, Coll], Program::Mpi(&[PML_UCX, NO_BTL, ANY_TLS, ANY_DEVICE, ("UCX_TLS", "self,sm")])),
    entry(MEMORY, &[Shm], Program::Floor("memory")),
    entry(PUT, &[Put], Program::OursPut),
    entry("ucx_perftest put", &[Put], Program::UcxPerftest),
    entry(SOCKET, &[Tcp], Program::Floor("socket")),
    entry(TCP, &[Tcp], Program::Ours(&[("transport", "tcp"), LOOPBACK])),
    entry("Open MPI ob1/tcp", &[Tcp], Program::Mpi(&[OB1, ("OMPI_MCA_btl", "self,tcp"), ("OMPI_MCA_btl_tcp_if_include", "lo")])),
    entry(UCX, &[Ucx], Program::Ours(&[("transport", "ucx"), ("transport_ucx_tls", "tcp"), LOOPBACK])),
    entry("Open MPI ucx/tcp", &[Tcp, Ucx], Program::Mpi(&[PML_UCX, NO_BTL, ANY_TLS, ANY_DEVICE, ("UCX_TLS", "self,tcp"), ("UCX_NET_DEVICES", "lo")])),
    entry(OFI, &[Ofi], Program::Ours(&[("transport", "ofi"), ("transport_ofi_provider_include", "tcp;ofi_rxm"), LOOPBACK])),
    entry("Open MPI ofi/tcp", &[Tcp, Ofi], Program::Mpi(&[CM, MTL_OFI, NO_BTL, (PROVIDER, "tcp;ofi_rxm"), ("FI_PROVIDER", "tcp;ofi_rxm"), ("FI_TCP_IFACE", "lo")])),
    entry(ONE_LINK, &[Lanes], Program::OursOverLinks(&[1000])),
    entry(EVEN_LINKS, &[Lanes], Program::OursOverLinks(&[1000, 1000])),
    entry(UNEVEN_LINKS, &[Lanes], Program::OursOverLinks(&[1000, 500])),
];
