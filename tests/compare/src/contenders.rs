//! Everything that is measured, and its settings. All traffic stays on loopback.

pub(crate) type Settings = &'static [(&'static str, &'static str)];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Program {
    /// `patterns` with this environment, and who makes its handle's progress if it has one.
    Ours(Settings, Option<&'static str>),
    /// The same program through MPI.
    Mpi(Settings),
    Floor(&'static str),
    /// It only joins the job.
    PmixFloor,
    /// `mca-perf`'s puts.
    OursPut,
    /// `mca-perf` over links shaped to these Mb/s.
    OursOverLinks(&'static [u32]),
    UcxPerftest,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) program: Program,
    /// The size that it is measured at, whatever its rival's.
    pub(crate) size: Option<u64>,
}

const fn entry(name: &'static str, program: Program) -> Contender {
    let size = None;
    Contender {
        name,
        program,
        size,
    }
}

const LOOPBACK: (&str, &str) = ("MCA_transport_nic_include", "lo");
const BY_SHM: Settings = &[("MCA_transport", "shm")];
const BY_TCP: Settings = &[("MCA_transport", "tcp"), LOOPBACK];
const BY_UCX: Settings = &[
    ("MCA_transport", "ucx"),
    ("MCA_transport_ucx_tls", "tcp"),
    LOOPBACK,
];
const RXM: &str = "tcp;ofi_rxm";
const BY_OFI: Settings = &[
    ("MCA_transport", "ofi"),
    ("MCA_transport_ofi_provider_include", RXM),
    LOOPBACK,
];

pub(crate) const SHM: Contender = entry("shm", Program::Ours(BY_SHM, None));
pub(crate) const TCP: Contender = entry("tcp", Program::Ours(BY_TCP, None));
pub(crate) const UCX: Contender = entry("ucx", Program::Ours(BY_UCX, None));
pub(crate) const OFI: Contender = entry("ofi", Program::Ours(BY_OFI, None));
pub(crate) const PUT: Contender = entry("shm put", Program::OursPut);
pub(crate) const MEMORY: Contender = entry("memcpy", Program::Floor("memory"));
pub(crate) const SOCKET: Contender = entry("socket", Program::Floor("socket"));
pub(crate) const PMIX: Contender = entry("PMIx", Program::PmixFloor);
pub(crate) const PERFTEST: Contender = entry("ucx_perftest", Program::UcxPerftest);
pub(crate) const ONE_LINK: Contender = entry("1 Gb/s", Program::OursOverLinks(&[1000]));
pub(crate) const EVEN_LINKS: Contender = entry("1 + 1 Gb/s", Program::OursOverLinks(&[1000, 1000]));
pub(crate) const UNEVEN_LINKS: Contender =
    entry("1 + 0.5 Gb/s", Program::OursOverLinks(&[1000, 500]));
pub(crate) const ONE_NEIGHBOUR: Contender = Contender {
    name: "one neighbour",
    size: Some(1),
    ..SHM
};

/// Each way to share an endpoint, beside the plain one.
pub(crate) const HANDLES: [(Contender, &[Contender]); 6] = [
    (
        entry("shm, drive", Program::Ours(BY_SHM, Some("driven"))),
        &[SHM],
    ),
    (
        entry("shm, tokio", Program::Ours(BY_SHM, Some("tokio"))),
        &[SHM],
    ),
    (
        entry("shm, thread", Program::Ours(BY_SHM, Some("threaded"))),
        &[SHM],
    ),
    (
        entry("tcp, drive", Program::Ours(BY_TCP, Some("driven"))),
        &[TCP],
    ),
    (
        entry("tcp, tokio", Program::Ours(BY_TCP, Some("tokio"))),
        &[TCP],
    ),
    (
        entry("tcp, thread", Program::Ours(BY_TCP, Some("threaded"))),
        &[TCP],
    ),
];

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
pub(crate) const MPI_SHM: &[Contender] = &[
    entry("ob1/sm", Program::Mpi(&[OB1, ("OMPI_MCA_btl", "self,vader")])),
    entry("ucx/shm", Program::Mpi(&[PML_UCX, NO_BTL, ANY_TLS, ANY_DEVICE, ("UCX_TLS", "self,sm")])),
];
#[rustfmt::skip]
pub(crate) const MPI_TCP: &[Contender] = &[
    entry("ob1/tcp", Program::Mpi(&[OB1, ("OMPI_MCA_btl", "self,tcp"), ("OMPI_MCA_btl_tcp_if_include", "lo")])),
    entry("ucx/tcp", Program::Mpi(&[PML_UCX, NO_BTL, ANY_TLS, ANY_DEVICE, ("UCX_TLS", "self,tcp"), ("UCX_NET_DEVICES", "lo")])),
    entry("ofi/tcp", Program::Mpi(&[CM, MTL_OFI, NO_BTL, (PROVIDER, RXM), ("FI_PROVIDER", RXM), ("FI_TCP_IFACE", "lo")])),
];
pub(crate) const MPI_UCX: &[Contender] = &[MPI_TCP[1]];
pub(crate) const MPI_OFI: &[Contender] = &[MPI_TCP[2]];
