//! Dask-CUDA's UCX switches: what they come to, and the transport list that they stand for.

use mca_core::param::{self, Params};

pub(crate) const TCP: &str = "transport_ucx_enable_tcp";
pub(crate) const INFINIBAND: &str = "transport_ucx_enable_infiniband";
pub(crate) const NVLINK: &str = "transport_ucx_enable_nvlink";
pub(crate) const RDMACM: &str = "transport_ucx_enable_rdmacm";
pub(crate) const NET_DEVICES: &str = "transport_ucx_net_devices";

/// The four switches, each on, off or unset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Switches {
    pub(crate) tcp: Option<bool>,
    pub(crate) infiniband: Option<bool>,
    pub(crate) nvlink: Option<bool>,
    pub(crate) rdmacm: Option<bool>,
}

impl Switches {
    /// The switches as the user gave them.
    pub(crate) fn read(params: &Params) -> Result<Self, param::Error> {
        Ok(Self {
            tcp: params.get(TCP)?,
            infiniband: params.get(INFINIBAND)?,
            nvlink: params.get(NVLINK)?,
            rdmacm: params.get(RDMACM)?,
        })
    }

    fn any_transport(self, value: bool) -> bool {
        [self.tcp, self.infiniband, self.nvlink].contains(&Some(value))
    }

    /// Whether the user switched anything on, and so asks for UCX.
    pub(crate) fn any_on(self) -> bool {
        self.any_transport(true) || self.rdmacm == Some(true)
    }

    /// Switching some transports off, and none on, means all the others.
    pub(crate) fn completed(self) -> Self {
        if self.any_transport(true) || !self.any_transport(false) {
            return self;
        }
        Self {
            tcp: self.tcp.or(Some(true)),
            infiniband: self.infiniband.or(Some(true)),
            nvlink: self.nvlink.or(Some(true)),
            rdmacm: self.rdmacm,
        }
    }

    /// UCX's transport list for completed switches: `None` if they leave it to UCX, and empty if
    /// they allow nothing.
    pub(crate) fn transports(self) -> Option<Vec<&'static str>> {
        let on = |switch| switch == Some(true);
        if !self.any_transport(true) {
            return self.any_transport(false).then(Vec::new);
        }
        let sets_up_without_tcp = self.tcp == Some(false) && on(self.rdmacm);
        let wanted = [
            ("rc", on(self.infiniband)),
            ("tcp", !sets_up_without_tcp),
            ("cuda_copy", true),
            ("cuda_ipc", on(self.nvlink)),
        ];
        let wanted = wanted.into_iter().filter(|&(_, wanted)| wanted);
        Some(wanted.map(|(name, _)| name).collect())
    }

    /// UCX's connection manager, or `None` if the switches leave it to UCX.
    pub(crate) fn connection_manager(self) -> Option<&'static str> {
        match self.rdmacm {
            Some(true) => Some("rdmacm"),
            Some(false) => Some("tcp"),
            None => self.any_transport(true).then_some("tcp"),
        }
    }

    /// Whether `net_devices` is `auto`, which needs InfiniBand.
    pub(crate) fn wants_nearest(self, net_devices: &str) -> Result<bool, DaskError> {
        let auto = net_devices.eq_ignore_ascii_case("auto");
        if auto && self.infiniband == Some(false) {
            return Err(DaskError(format!(
                "{NET_DEVICES}=auto picks an RDMA port, but {INFINIBAND} is false: \
                 name an interface, or leave one of the two unset"
            )));
        }
        Ok(auto)
    }
}

/// The `distributed.comm.ucx` settings that the `transport_ucx_enable_*` switches come to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DaskConfig {
    switches: Switches,
    reuse_endpoints: bool,
    net_devices: Option<String>,
}

/// One of Dask's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DaskValue<'a> {
    /// Left to Dask: `null` in JSON.
    Unset,
    /// On or off.
    Flag(bool),
    /// Text, which may be empty.
    Text(&'a str),
}

/// Switches that contradict each other.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DaskError(String);

impl From<param::Error> for DaskError {
    fn from(error: param::Error) -> Self {
        Self(error.to_string())
    }
}

impl DaskConfig {
    /// The settings under `params`, whatever hardware this host has.
    ///
    /// `nearest_port` is the RDMA port nearest the GPU, which `transport_ucx_net_devices=auto`
    /// stands for. This loads UCX, if it is installed, to learn its version.
    pub fn new(params: &Params, nearest_port: Option<&str>) -> Result<Self, DaskError> {
        let net_devices: String = params.get(NET_DEVICES)?;
        let version = crate::sys::version(&params.get::<String>(crate::settings::LIBRARY)?);
        let version = version.map(|[major, minor, _]| (major, minor));
        Self::derive(Switches::read(params)?, &net_devices, nearest_port, version)
    }

    fn derive(
        given: Switches,
        net_devices: &str,
        nearest_port: Option<&str>,
        ucx_version: Option<(u32, u32)>,
    ) -> Result<Self, DaskError> {
        let net_devices = if given.wants_nearest(net_devices)? {
            Some(nearest_port.unwrap_or_default())
        } else {
            Some(net_devices).filter(|names| !names.is_empty())
        };
        Ok(Self {
            switches: given.completed(),
            reuse_endpoints: ucx_version.is_some_and(|version| version < (1, 11)),
            net_devices: net_devices.map(str::to_owned),
        })
    }

    /// Each setting under Dask's name for it.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, DaskValue<'_>)> {
        let flag = |switch: Option<bool>| switch.map_or(DaskValue::Unset, DaskValue::Flag);
        let switches = self.switches;
        let net_devices = self.net_devices.as_deref();
        [
            ("create-cuda-context", DaskValue::Flag(true)),
            ("reuse-endpoints", DaskValue::Flag(self.reuse_endpoints)),
            ("tcp", flag(switches.tcp)),
            ("infiniband", flag(switches.infiniband)),
            ("nvlink", flag(switches.nvlink)),
            ("rdmacm", flag(switches.rdmacm)),
            (
                "cuda-copy",
                flag(switches.any_transport(true).then_some(true)),
            ),
            (
                "net-devices",
                net_devices.map_or(DaskValue::Unset, DaskValue::Text),
            ),
        ]
        .into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// tcp, infiniband and nvlink as given; then those and cuda-copy as they come out; then the
    /// transport list. `-` is unset.
    const TABLE: &str = "
        --- ----  *                          --T --TT tcp,cuda_copy,cuda_ipc     --F TTFT rc,tcp,cuda_copy
        -T- -T-T  rc,tcp,cuda_copy           -TT -TTT rc,tcp,cuda_copy,cuda_ipc  -TF -TFT rc,tcp,cuda_copy
        -F- TFTT  tcp,cuda_copy,cuda_ipc     -FT -FTT tcp,cuda_copy,cuda_ipc     -FF TFFT tcp,cuda_copy
        T-- T--T  tcp,cuda_copy              T-T T-TT tcp,cuda_copy,cuda_ipc     T-F T-FT tcp,cuda_copy
        TT- TT-T  rc,tcp,cuda_copy           TTT TTTT rc,tcp,cuda_copy,cuda_ipc  TTF TTFT rc,tcp,cuda_copy
        TF- TF-T  tcp,cuda_copy              TFT TFTT tcp,cuda_copy,cuda_ipc     TFF TFFT tcp,cuda_copy
        F-- FTTT  rc,tcp,cuda_copy,cuda_ipc  F-T F-TT tcp,cuda_copy,cuda_ipc     F-F FTFT rc,tcp,cuda_copy
        FT- FT-T  rc,tcp,cuda_copy           FTT FTTT rc,tcp,cuda_copy,cuda_ipc  FTF FTFT rc,tcp,cuda_copy
        FF- FFTT  tcp,cuda_copy,cuda_ipc     FFT FFTT tcp,cuda_copy,cuda_ipc     FFF FFF- none";

    fn switches(letters: &str) -> Switches {
        let at = |index| {
            letters
                .chars()
                .nth(index)
                .filter(|&c| c != '-')
                .map(|c| c == 'T')
        };
        Switches {
            tcp: at(0),
            infiniband: at(1),
            nvlink: at(2),
            rdmacm: at(3),
        }
    }

    fn value<'a>(config: &'a DaskConfig, key: &str) -> DaskValue<'a> {
        config.entries().find(|&(name, _)| name == key).unwrap().1
    }

    fn letters(config: &DaskConfig, keys: &[&str]) -> String {
        let letter = |key: &&str| match value(config, key) {
            DaskValue::Flag(true) => 'T',
            DaskValue::Flag(false) => 'F',
            _ => '-',
        };
        keys.iter().map(letter).collect()
    }

    #[test]
    fn every_combination_with_every_kind_of_net_devices() {
        let words: Vec<_> = TABLE.split_whitespace().collect();
        assert_eq!(words.len(), 27 * 3);
        for row in words.chunks(3) {
            let given = switches(row[0]);
            let list = match given.completed().transports() {
                None => "*".to_owned(),
                Some(list) if list.is_empty() => "none".to_owned(),
                Some(list) => list.join(","),
            };
            assert_eq!(list, row[2], "{row:?}");
            for (net_devices, expected) in [
                ("", DaskValue::Unset),
                ("eth0", DaskValue::Text("eth0")),
                ("auto", DaskValue::Text("mlx5_2:1")),
            ] {
                let config =
                    DaskConfig::derive(given, net_devices, Some("mlx5_2:1"), Some((1, 13)));
                if net_devices == "auto" && given.infiniband == Some(false) {
                    assert!(config.unwrap_err().to_string().contains(INFINIBAND));
                    continue;
                }
                let config = config.unwrap();
                let flags = letters(&config, &["tcp", "infiniband", "nvlink", "cuda-copy"]);
                assert_eq!(flags, row[1], "{row:?}");
                let rest = letters(
                    &config,
                    &["create-cuda-context", "reuse-endpoints", "rdmacm"],
                );
                assert_eq!(rest, "TF-");
                assert_eq!(value(&config, "net-devices"), expected);
            }
        }
    }

    #[test]
    fn rdmacm_passes_through_and_alone_spares_tcp() {
        let list = |letters| switches(letters).completed().transports();
        assert_eq!(list("FTFT").unwrap(), ["rc", "cuda_copy"]);
        assert_eq!(list("-TFT").unwrap(), ["rc", "tcp", "cuda_copy"]);
        assert_eq!(list("---T"), None);
        assert_eq!(switches("---F").completed(), switches("---F"));
        assert_eq!(switches("-T-T").connection_manager(), Some("rdmacm"));
        assert_eq!(switches("-T--").connection_manager(), Some("tcp"));
        assert_eq!(switches("----").connection_manager(), None);
    }

    #[test]
    fn auto_is_empty_without_a_port_and_old_ucx_reuses_endpoints() {
        let config = DaskConfig::derive(Switches::default(), "auto", None, Some((1, 10))).unwrap();
        assert_eq!(value(&config, "net-devices"), DaskValue::Text(""));
        assert_eq!(value(&config, "reuse-endpoints"), DaskValue::Flag(true));
    }
}
