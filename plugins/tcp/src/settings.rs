//! The component's parameters.

use std::ops::RangeInclusive;
use std::time::Duration;

use mca_core::param::{Error, Kind, Param, Params};

/// Where a port range starts when only its length is given, as in Open MPI.
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

pub(crate) fn declare() -> impl Iterator<Item = Param> {
    let shared = |name: &str, kind, default, help: &str, level| {
        let param = Param::new(name, kind, default, help).level(level);
        param.synonym(&format!("btl_tcp_{name}"))
    };
    let list = |name, verb| {
        let help = format!("Interfaces to {verb}: names, globs, and IPv4 or IPv6 subnets");
        shared(name, Kind::List, "", &help, 1)
    };
    let ports = |v| {
        let min = format!("First IPv{v} port to listen on; 0 lets the kernel choose");
        let range = format!("How many IPv{v} ports to try; 0 means all that follow the first");
        [
            shared(
                &format!("port_min_v{v}"),
                Kind::int(0..=65535),
                "0",
                &min,
                2,
            ),
            shared(
                &format!("port_range_v{v}"),
                Kind::int(0..=65535),
                "0",
                &range,
                2,
            ),
        ]
    };
    let buffer = |name, which| {
        let help = format!("Size of each socket's {which} buffer; 0 lets the kernel tune it");
        shared(name, Kind::size(0..=1 << 30), "0", &help, 4)
    };
    let time = |name, default, help| Param::new(name, Kind::Duration, default, help).level(5);
    [list("if_include", "use"), list("if_exclude", "leave out")]
        .into_iter()
        .chain(ports(4))
        .chain(ports(6))
        .chain([
            buffer("sndbuf", "send"),
            buffer("rcvbuf", "receive"),
            time(
                "connect_timeout",
                "10s",
                "How long a peer's host may take to accept a connection; 0 leaves it to the kernel",
            ),
            time(
                "hello_timeout",
                "10s",
                "How long an incoming connection may take to prove that it knows the secret; 0 is no limit",
            ),
            time(
                "link_timeout",
                "60s",
                "How long a peer's host may leave packets unanswered; 0 leaves it to the kernel",
            ),
        ])
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// `0..=0` asks the kernel for any.
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) send_buffer: usize,
    pub(crate) receive_buffer: usize,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) hello_timeout: Option<Duration>,
    pub(crate) link_timeout: Option<Duration>,
}

impl Settings {
    pub(crate) fn read(params: &Params, ip_version: u8) -> Result<Self, Error> {
        let first: u16 = params.get(&format!("transport_tcp_port_min_v{ip_version}"))?;
        let count: u16 = params.get(&format!("transport_tcp_port_range_v{ip_version}"))?;
        let counted = |first: u16| first..=first.saturating_add(count - 1);
        let limit = |name| {
            let time: Result<Duration, Error> = params.get(name);
            time.map(|time| (!time.is_zero()).then_some(time))
        };
        Ok(Self {
            ports: match (first, count) {
                (0, 0) => 0..=0,
                (0, _) => counted(FIRST_UNPRIVILEGED_PORT),
                (_, 0) => first..=u16::MAX,
                _ => counted(first),
            },
            send_buffer: params.get("transport_tcp_sndbuf")?,
            receive_buffer: params.get("transport_tcp_rcvbuf")?,
            connect_timeout: limit("transport_tcp_connect_timeout")?,
            hello_timeout: limit("transport_tcp_hello_timeout")?,
            link_timeout: limit("transport_tcp_link_timeout")?,
        })
    }
}
