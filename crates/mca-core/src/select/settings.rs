//! The values of the `transport` framework's own parameters.

use mca_param::Params;

use super::error::SelectError;
use super::lanes::LaneLimits;
use crate::Family;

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
                // A strict job would rather fail than slow down.
                standby: match params.get("mca_strict")? {
                    true if !params.is_set("transport_max_standby_lanes") => 0,
                    _ => params.get("transport_max_standby_lanes")?,
                },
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
