//! The parameters of the `transport` framework itself.

use mca_param::{Kind, Param, Params};

use super::error::SelectError;
use super::lanes::LaneLimits;
use crate::Family;

/// The most lanes that any limit may name.
const LANE_LIMIT: i64 = 16;

pub(crate) fn declared() -> Vec<Param> {
    let count = |name, least, default, help| {
        Param::new(name, Kind::int(least..=LANE_LIMIT), default, help).level(4)
    };
    vec![
        Param::new("base_verbose", Kind::Verbosity, "0", "How much the transport framework and its components log")
            .synonym("btl_base_verbose")
            .level(2),
        Param::new(
            "nic_include",
            Kind::List,
            "",
            "The only ports that any transport may use: names (ib0, mlx5_0:1), globs or subnets",
        )
        .level(1),
        Param::new(
            "nic_exclude",
            Kind::List,
            "",
            "Ports that no transport may use: names (ib0, mlx5_0:1), globs or subnets",
        )
        .level(1),
        Param::new(
            "addr_family",
            Kind::one_of(&["auto", "ipv4", "ipv6"]),
            "auto",
            "The IP address format; auto takes IPv4 where every host has it, else IPv6",
        )
        .synonym_with_values(
            "btl_tcp_disable_family",
            &[("0", "auto"), ("4", "ipv6"), ("6", "ipv4")],
        )
        .level(2),
        Param::new(
            "nic_policy",
            Kind::one_of(&["auto", "modulo"]),
            "auto",
            "How ranks share NICs: auto balances them over the nearest; modulo is Open MPI's 2020 rule",
        )
        .level(2),
        Param::new(
            "require",
            Kind::any_of(&["rdma", "local_nic", "gpu_direct"]),
            "",
            "Fail rather than run without these",
        )
        .level(1),
        Param::new(
            "min_bandwidth",
            Kind::Bandwidth,
            "0",
            "Use only NICs known to be at least this fast",
        )
        .level(2),
        count("max_lanes", 1, "8", "The most lanes to one peer, counting each role on each NIC"),
        count("max_rndv_lanes", 0, "2", "The most NICs that one large message is striped over; unless it is set, a rank takes all of its share"),
        count("max_rma_lanes", 0, "2", "The most NICs that one put or get is striped over"),
        Param::new(
            "rndv_mode",
            Kind::one_of(&["auto", "am", "get", "put", "rkey_ptr"]),
            "auto",
            "How large messages move: am copies them in pieces, get and put use remote memory, rkey_ptr maps it",
        )
        .job_wide()
        .level(4),
        Param::new(
            "remote_memory",
            Kind::Bool,
            "false",
            "Keep rma_bw lanes for put and get even when large messages need none",
        )
        .level(4),
    ]
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) family: Option<Family>,
    pub(crate) modulo: bool,
    pub(crate) rdma: bool,
    pub(crate) local_nic: bool,
    pub(crate) gpu_direct: bool,
    pub(crate) min_bandwidth: u64,
    pub(crate) limits: LaneLimits,
    /// No count of NICs is set, so a rank has a lane on each of its share.
    pub(crate) takes_share: bool,
    pub(crate) job_wide: Vec<(String, String)>,
    params: Params,
}

impl Settings {
    pub(super) fn read(params: &Params) -> Result<Self, SelectError> {
        let required: Vec<String> = params.get("transport_require")?;
        let requires = |word| required.iter().any(|required| required == word);
        let mode: String = params.get("transport_rndv_mode")?;
        let job_wide = params.job_wide();
        Ok(Self {
            family: match &*params.get::<String>("transport_addr_family")? {
                "ipv4" => Some(Family::Ipv4),
                "ipv6" => Some(Family::Ipv6),
                _ => None,
            },
            modulo: params.get::<String>("transport_nic_policy")? == "modulo",
            rdma: requires("rdma"),
            local_nic: requires("local_nic"),
            gpu_direct: requires("gpu_direct"),
            min_bandwidth: params.get("transport_min_bandwidth")?,
            limits: LaneLimits {
                total: params.get("transport_max_lanes")?,
                rendezvous: params.get("transport_max_rndv_lanes")?,
                one_sided: params.get("transport_max_rma_lanes")?,
                rendezvous_copies: matches!(&*mode, "am" | "rkey_ptr"),
                remote_memory: params.get("transport_remote_memory")?,
            },
            takes_share: !params.is_set("transport_max_rndv_lanes")
                && !params.is_set("transport_max_rma_lanes"),
            job_wide: job_wide.map(|(n, v)| (n.into(), v.into())).collect(),
            params: params.clone(),
        })
    }

    pub(crate) fn requires_anything(&self) -> bool {
        self.rdma || self.local_nic || self.gpu_direct || self.min_bandwidth > 0
    }

    /// A setting and its source, as `transport_require=rdma from environment`.
    pub(super) fn cite(&self, name: &str) -> String {
        match self.params.entry(name) {
            Some(entry) => format!("{name}={} from {}", entry.text(), entry.source()),
            None => name.to_owned(),
        }
    }
}
