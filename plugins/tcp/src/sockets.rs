//! Making sockets that use one address and one interface.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use mca_core::link::LinkError;
use mca_core::machine::Fabric;
use mca_core::{Log, Opening};
use mca_sys::CloseOnFork;
use rustix::net::netdevice;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::settings::Settings;
use crate::sys;

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// Before Linux 5.7 it takes `CAP_NET_RAW`.
pub(crate) fn may_bind_devices() -> bool {
    let bound = Socket::new(Domain::IPV4, Type::STREAM, None)
        .and_then(|socket| socket.bind_device(Some(b"lo")));
    bound.is_ok()
}

/// An error in words, with the remedy where there is a usual one.
pub(crate) fn explain(error: &io::Error) -> String {
    let remedy = match error.raw_os_error() {
        Some(libc::ECONNREFUSED) => "; the peer has exited, or a firewall rejects the port",
        Some(libc::EHOSTUNREACH | libc::ENETUNREACH) => {
            "; check routes and firewalls, or name another interface in transport_tcp_if_include"
        }
        _ => "",
    };
    mca_sys::explain(error) + remedy
}

/// This end of every connection of a link.
#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) settings: Settings,
    pub(crate) log: Log,
    pub(crate) interface: String,
    ip: IpAddr,
    binds_device: bool,
    /// Every address of this host, with its interface.
    own: Vec<(IpAddr, String)>,
}

impl Local {
    pub(crate) fn new(opening: &Opening<'_>) -> Result<Self, LinkError> {
        let offer = opening.offer;
        let no_address = || LinkError::new(format!("tcp: {} has no IP address", offer.device));
        let ip = offer.address.ok_or_else(no_address)?.address();
        let own = opening.machine.nics.iter().flat_map(|nic| {
            let interface = nic.interface.as_ref().unwrap_or(&nic.name);
            let addresses = nic.addresses.iter();
            addresses.map(move |cidr| (cidr.address(), interface.clone()))
        });
        Ok(Self {
            settings: Settings::read(opening.params, ip_version(ip))?,
            log: Log::component(opening.params, "transport", "tcp"),
            interface: offer.device.clone(),
            ip,
            binds_device: offer.binds_device && offer.fabric != Fabric::Loopback,
            own: own.collect(),
        })
    }

    /// Listens on the first free port of the range.
    pub(crate) fn listen(&self) -> Result<(Vec<CloseOnFork<Socket>>, SocketAddr), LinkError> {
        let Self { ip, interface, .. } = self;
        let failed =
            |why| LinkError::new(format!("tcp cannot listen on {ip} ({interface}): {why}"));
        let ports = &self.settings.ports;
        for port in ports.clone() {
            match self.listen_on(port) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && port != 0 => {}
                outcome => return outcome.map_err(|error| failed(explain(&error))),
            }
        }
        let (first, last, v) = (ports.start(), ports.end(), ip_version(*ip));
        Err(failed(format!(
            "ports {first} to {last} are all in use; each process needs one, so raise \
             transport_tcp_port_range_v{v} or move transport_tcp_port_min_v{v}"
        )))
    }

    fn listen_on(&self, port: u16) -> io::Result<(Vec<CloseOnFork<Socket>>, SocketAddr)> {
        let any = self.socket()?;
        // A port of a narrow range must not stay taken by the last job's closed connections.
        any.set_reuse_address(port != 0)?;
        let address = scoped(&any, SocketAddr::new(self.ip, port), &self.interface)?;
        any.bind(&address.into())?;
        any.listen(BACKLOG)?;
        let bound = any.local_addr()?;
        let address = bound.as_socket().ok_or(ErrorKind::InvalidData)?;
        if !self.binds_device || is_scoped(self.ip) {
            return Ok((vec![any], address));
        }
        // What arrives by our interface goes to this second listener, whose connections answer by
        // it too. The first takes what arrives by another. It shares its port only now that it
        // holds it, so no other link can have the same.
        let by_device = self.socket()?;
        by_device.bind_device(Some(self.interface.as_bytes()))?;
        by_device.set_reuse_address(true)?;
        by_device.set_reuse_port(true)?;
        any.set_reuse_port(true)?;
        by_device.bind(&bound)?;
        by_device.listen(BACKLOG)?;
        Ok((vec![any, by_device], address))
    }

    /// Starts a connection, and does not wait for it.
    pub(crate) fn dial(&self, to: SocketAddr) -> io::Result<CloseOnFork<Socket>> {
        let socket = self.socket()?;
        let neighbour = self.own.iter().find(|(ip, _)| *ip == to.ip());
        // Traffic within a host passes no NIC, and a socket tied to one could not carry it.
        if neighbour.is_none() {
            if self.binds_device {
                socket.bind_device(Some(self.interface.as_bytes()))?;
            }
            sys::choose_port_at_connect(socket.as_fd());
            socket.bind(&scoped(&socket, SocketAddr::new(self.ip, 0), &self.interface)?.into())?;
        }
        let interface = neighbour.map_or(&self.interface, |(_, interface)| interface);
        match socket.connect(&scoped(&socket, to, interface)?.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    /// Accepted sockets inherit these options from their listener.
    fn socket(&self) -> io::Result<CloseOnFork<Socket>> {
        let domain = Domain::for_address(SocketAddr::new(self.ip, 0));
        let socket = CloseOnFork::new(Socket::new(domain, Type::STREAM.nonblocking(), None)?);
        socket.set_tcp_nodelay(true)?;
        if self.settings.send_buffer > 0 {
            socket.set_send_buffer_size(self.settings.send_buffer)?;
        }
        if self.settings.receive_buffer > 0 {
            socket.set_recv_buffer_size(self.settings.receive_buffer)?;
        }
        if let Some(limit) = self.settings.link_timeout {
            let seconds = |time: Duration| Duration::from_secs(time.as_secs().clamp(1, 32767));
            let keepalive = TcpKeepalive::new()
                .with_time(seconds(limit / 2))
                .with_interval(seconds(limit / 10))
                .with_retries(5);
            socket.set_tcp_keepalive(&keepalive)?;
        }
        Ok(socket)
    }
}

fn ip_version(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 4 } else { 6 }
}

fn is_scoped(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// A link-local IPv6 address means nothing without its interface.
fn scoped(socket: &Socket, mut address: SocketAddr, interface: &str) -> io::Result<SocketAddr> {
    if is_scoped(address.ip())
        && let SocketAddr::V6(address) = &mut address
    {
        address.set_scope_id(netdevice::name_to_index(socket, interface)?);
    }
    Ok(address)
}
