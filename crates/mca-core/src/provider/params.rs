//! The parameters of the `transport` framework itself.

use mca_param::{Kind, Param};

/// The most lanes that any limit may name.
const LANE_LIMIT: i64 = 16;

pub(super) fn declared() -> Vec<Param> {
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
            "rdma_nic_include",
            Kind::List,
            "",
            "The only ports that may be used for RDMA. Sockets may still use any",
        )
        .synonym("btl_openib_if_include")
        .level(2),
        Param::new(
            "rdma_nic_exclude",
            Kind::List,
            "",
            "Ports that may not be used for RDMA. Sockets may still use them",
        )
        .synonym("btl_openib_if_exclude")
        .level(2),
        Param::new("rdma_subnet_include", Kind::List, "", "The only subnets that may be used for RDMA, on any port that is allowed")
            .synonym("btl_openib_ipaddr_include")
            .level(4),
        Param::new("rdma_subnet_exclude", Kind::List, "", "Subnets that may not be used for RDMA")
            .synonym("btl_openib_ipaddr_exclude")
            .level(4),
        Param::new(
            "addr_family",
            Kind::one_of(&["auto", "ipv4", "ipv6"]),
            "auto",
            "The IP address family; auto takes IPv4 where every host has it, else IPv6",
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
            "max_standby_lanes",
            Kind::int(0..=8),
            "3",
            "The most tcp paths that a pair keeps for when its lanes fail; none under mca_strict unless it is set",
        )
        .level(2),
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
        Param::new(
            "atomics",
            Kind::one_of(&["auto", "card"]),
            "auto",
            "Who does the atomics on a region: auto leaves them to a card only if its are atomic with the CPU's; card sends them all, the owner's too, through one card",
        )
        .level(4),
        Param::new("gpu_ipc", Kind::Bool, "true", "Let GPU memory move straight between processes on one host").level(3),
        Param::new("gpu_rdma", Kind::Bool, "true", "Let an RDMA card move GPU memory itself, where it and the driver can").level(3),
    ]
}
