//! The parameters of `ucx`, and what they allow.

use mca_core::param::{Kind, Layer, Param, Params};

use crate::dask::{self, NET_DEVICES, Switches};
use crate::grammar::List;

pub(crate) const TLS: &str = "transport_ucx_tls";
const TCP_ZERO_COPY: &str = "transport_ucx_tcp_zero_copy";
pub(crate) const LIBRARY: &str = "transport_ucx_library";
pub(crate) const MEMORY_HOOKS: &str = "transport_ucx_memory_hooks";

pub(crate) fn params() -> Vec<Param> {
    let switch = |name, help| Param::new(name, Kind::TriState, "auto", help).level(2);
    let tls =
        "UCX transports to allow, as in UCX_TLS: `rc,tcp` or `^ud`. Empty: those of the chosen NIC";
    let devices = "Devices to choose from, as in UCX_NET_DEVICES, or `auto` for the RDMA port nearest the GPU";
    let hooks = "Let UCX cache memory registrations, which relies on its mmap hooks. \
                 Faster over RDMA for large messages from slices, C and Python";
    let least = "Over RDMA, shorter messages go in frames, which costs less than registering them";
    let zero_copy = "Over TCP, hand large messages, puts and gets to UCX without copying. \
                     UCX can then crash when a peer stops in the middle of one";
    vec![
        Param::new("tls", Kind::Text, "", tls).level(2),
        Param::new("net_devices", Kind::Text, "", devices).level(2),
        switch("enable_tcp", "Dask-CUDA's switch for TCP over UCX"),
        switch(
            "enable_infiniband",
            "Dask-CUDA's switch for InfiniBand and RoCE",
        ),
        switch(
            "enable_nvlink",
            "Dask-CUDA's switch for NVLink. False stages GPU memory between neighbours, on any transport",
        ),
        switch(
            "enable_cuda_copy",
            "Dask-CUDA's switch for GPU memory. False refuses it on any transport, unless NVLink is on",
        ),
        switch(
            "enable_rdmacm",
            "Dask-CUDA's switch for the RDMA connection manager",
        ),
        Param::new("memory_hooks", Kind::Bool, "false", hooks).level(4),
        Param::new("min_registration", Kind::size(0..=1 << 40), "64k", least).level(5),
        Param::new("tcp_zero_copy", Kind::Bool, "false", zero_copy)
            .level(5)
            .job_wide(),
        Param::new(
            "library",
            Kind::Text,
            "libucp.so.0",
            "The name or path of libucp",
        )
        .level(4),
    ]
}

/// Whether `net_devices` is only the runtime's default, and the user has a list of ports to replace it.
pub(crate) fn devices_give_way(params: &Params) -> bool {
    let layer = |name: &str| params.source(name).map(|source| source.layer());
    let is_users = |stem: &str| {
        let name = format!("transport_{stem}_include");
        layer(&name) > Some(Layer::Runtime) && params.text(&name) != Some("")
    };
    let stems = ["nic", "rdma_nic", "rdma_subnet"];
    layer(NET_DEVICES) == Some(Layer::Runtime)
        && (stems.into_iter().any(is_users) || std::env::var_os("UCX_NET_DEVICES").is_some())
}

/// What the parameters allow UCX to use.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// Completed, and all unset where `transport_ucx_tls` outranks them.
    pub(crate) switches: Switches,
    pub(crate) transports: Option<List>,
    pub(crate) devices: Option<List>,
    pub(crate) library: String,
    pub(crate) memory_hooks: bool,
    pub(crate) min_registration: usize,
    pub(crate) tcp_zero_copy: bool,
    pub(crate) warnings: Vec<String>,
}

impl Settings {
    /// An error says how the parameters contradict each other.
    pub(crate) fn read(params: &Params) -> Result<Self, String> {
        let list = |name| List::parse(params.text(name).unwrap_or_default(), params.cite(name));
        let given = Switches::read(params).map_err(|error| error.to_string())?;
        let devices = params.text(NET_DEVICES).unwrap_or_default();
        let nearest = given.wants_nearest(devices)?;
        let mut settings = Self {
            switches: given.completed(),
            transports: list(TLS),
            // Selection takes the nearest port anyway.
            devices: list(NET_DEVICES).filter(|_| !nearest && !devices_give_way(params)),
            library: params.text(LIBRARY).unwrap_or_default().to_owned(),
            memory_hooks: params.get(MEMORY_HOOKS).unwrap_or_default(),
            min_registration: (params.get("transport_ucx_min_registration")).unwrap_or_default(),
            tcp_zero_copy: params.get(TCP_ZERO_COPY).unwrap_or_default(),
            warnings: Vec::new(),
        };
        settings.apply_switches(params)?;
        Ok(settings)
    }

    /// The switches and `tls` each give a whole transport list, so the higher source wins.
    fn apply_switches(&mut self, params: &Params) -> Result<(), String> {
        let Some(transports) = self.switches.transports() else {
            return Ok(());
        };
        let set = [dask::TCP, dask::INFINIBAND, dask::NVLINK];
        let set = set.into_iter().filter(|name| params.is_set(name));
        let cited: Vec<_> = set.clone().map(|name| params.cite(name)).collect();
        let origin = cited.join(", ");
        if let (Some(tls), Some(source)) = (&self.transports, params.source(TLS)) {
            let tls = &tls.origin;
            let mut sources = set.filter_map(|name| params.source(name));
            if sources.clone().all(|switch| source.outranks(switch)) {
                self.warnings
                    .push(format!("{tls} overrides {origin}: unset one of them"));
                self.switches = Switches {
                    rdmacm: self.switches.rdmacm,
                    cuda_copy: self.switches.cuda_copy,
                    ..Switches::default()
                };
                return Ok(());
            }
            if !sources.any(|switch| switch.outranks(source)) {
                return Err(format!(
                    "{tls} and {origin} both choose UCX's transports: unset one of them"
                ));
            }
            self.warnings
                .push(format!("{origin} overrides {tls}: unset one of them"));
        }
        let text = if transports.is_empty() {
            "^ib,tcp".to_owned()
        } else {
            transports.join(",")
        };
        self.transports = List::parse(&text, origin);
        Ok(())
    }

    /// The setting that keeps data off `device`, which has `transports`, if one does.
    pub(crate) fn rules_out(&self, device: &str, transports: &[&str]) -> Option<&str> {
        // Where tcp is off, it is in the list only to set connections up.
        let carries = |list: &List, name| {
            list.allows_transport(name) && (name != "tcp" || self.switches.tcp != Some(false))
        };
        let by_transport = self.transports.iter();
        let by_transport =
            by_transport.filter(|list| !transports.iter().any(|name| carries(list, name)));
        let by_device = self
            .devices
            .iter()
            .filter(|list| !list.allows_device(device));
        by_transport
            .chain(by_device)
            .next()
            .map(|list| &*list.origin)
    }
}
