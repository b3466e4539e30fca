//! Interfaces, addresses and routes from rtnetlink, which answers for the caller's own network
//! namespace whatever is mounted on `/sys`.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use mca_core::machine::{Cidr, Route};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST_DUMP: u16 = 0x301;
const NLM_F_DUMP_INTR: u16 = 0x10;

/// A request's type, and the size of the fixed part of its messages.
struct Table(u16, usize);
const LINKS: Table = Table(18, 16);
const ADDRESSES: Table = Table(22, 8);
const ROUTES: Table = Table(26, 12);
const QUEUEING: Table = Table(38, 20);

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

const IFF_UP: u32 = 0x1;
const IFF_LOOPBACK: u32 = 0x8;
const IFF_RUNNING: u32 = 0x40;
const IFF_DORMANT: u32 = 0x2_0000;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_LINK: u16 = 5;
const IFLA_QDISC: u16 = 6;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_CARRIER: u16 = 33;
const IFLA_LINK_NETNSID: u16 = 37;
const IFLA_PARENT_DEV_NAME: u16 = 56;
const IFLA_PARENT_DEV_BUS_NAME: u16 = 57;
const IFLA_INFO_KIND: u16 = 1;

const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_F_DADFAILED: u8 = 0x08;
const IFA_F_DEPRECATED: u8 = 0x20;
const IFA_F_TENTATIVE: u8 = 0x40;

const RTN_UNICAST: u8 = 1;
const RTM_F_CLONED: u32 = 0x200;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RTA_MULTIPATH: u16 = 9;
const RTA_VIA: u16 = 18;

const TC_H_ROOT: u32 = u32::MAX;
const TCA_KIND: u16 = 1;
const TCA_OPTIONS: u16 = 2;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;

/// A network interface as the kernel describes it.
#[derive(Debug, Clone, Default)]
pub(super) struct Link {
    pub(super) index: u32,
    pub(super) name: String,
    pub(super) is_up: bool,
    pub(super) is_loopback: bool,
    pub(super) hardware_address: Vec<u8>,
    /// `bond`, `veth` and so on. Most hardware has none.
    pub(super) kind: Option<String>,
    /// The interface that it is stacked on, if that is in this namespace.
    pub(super) lower: Option<u32>,
    /// The bond or bridge that it is a member of.
    pub(super) master: Option<u32>,
    /// Its device's bus and name there, from Linux 5.16 on.
    pub(super) parent_device: Option<(String, String)>,
    pub(super) addresses: Vec<Cidr>,
    pub(super) routes: Vec<Route>,
    pub(super) has_token_bucket: bool,
    /// The bits per second to which that bucket holds it.
    pub(super) shaped_to: Option<u64>,
}

pub(super) fn links() -> io::Result<Vec<Link>> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = net::socket_with(family, SocketType::RAW, flags, None)?;
    let links = dump(&socket, &LINKS, link)?.into_iter();
    let mut links: BTreeMap<_, _> = links.map(|link| (link.index, link)).collect();
    for (index, address) in dump(&socket, &ADDRESSES, address)? {
        if let Some(link) = links.get_mut(&index) {
            link.addresses.push(address);
        }
    }
    let mut seen = HashSet::new();
    for (index, route) in dump(&socket, &ROUTES, routes)?.into_iter().flatten() {
        if let Some(link) = links.get_mut(&index)
            && seen.insert((index, route))
            && !is_own_subnet(link, route)
        {
            link.routes.push(route);
        }
    }
    if links.values().any(|link| link.has_token_bucket) {
        for (index, rate) in dump(&socket, &QUEUEING, token_bucket)? {
            if let Some(link) = links.get_mut(&index) {
                link.shaped_to = Some(rate);
            }
        }
    }
    Ok(links.into_values().collect())
}

fn is_own_subnet(link: &Link, route: Route) -> bool {
    let link_local =
        matches!(route.destination.address(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    let mut subnets = link.addresses.iter().map(|address| address.subnet());
    !route.by_gateway && (link_local || subnets.any(|subnet| subnet == route.destination))
}

/// Reads a message from its fixed part and its attributes.
type Parser<T> = fn(&[u8], Attributes<'_>) -> Option<T>;

/// A whole table. One that changes while it is read is read again, a few times at most.
fn dump<T>(socket: &OwnedFd, table: &Table, parse: Parser<T>) -> io::Result<Vec<T>> {
    let mut rows = Vec::new();
    for _ in 0..5 {
        rows.clear();
        if dump_once(socket, table, parse, &mut rows)? {
            break;
        }
    }
    Ok(rows)
}

/// Whether the table stayed unchanged.
fn dump_once<T>(
    socket: &OwnedFd,
    &Table(kind, fixed): &Table,
    parse: Parser<T>,
    rows: &mut Vec<T>,
) -> io::Result<bool> {
    let mut request = vec![0; HEADER + fixed];
    request[..4].copy_from_slice(&((HEADER + fixed) as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&kind.to_ne_bytes());
    request[6..8].copy_from_slice(&NLM_F_REQUEST_DUMP.to_ne_bytes());
    retry_on_intr(|| net::send(socket, &request, SendFlags::empty()))?;
    // The kernel fills at most 32 KiB at a time.
    let mut buffer = vec![0; 32 << 10];
    let mut unchanged = true;
    loop {
        let (size, _) = retry_on_intr(|| net::recv(socket, &mut buffer[..], RecvFlags::empty()))?;
        if size == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for message in records(&buffer[..size], HEADER, |at| u32_at(at, 0)) {
            unchanged &= u16_at(message, 6).is_some_and(|flags| flags & NLM_F_DUMP_INTR == 0);
            if matches!(u16_at(message, 4), Some(NLMSG_DONE | NLMSG_ERROR)) {
                return match u32_at(message, HEADER).map(u32::cast_signed) {
                    Some(code @ ..0) => Err(io::Error::from_raw_os_error(code.wrapping_neg())),
                    _ => Ok(unchanged),
                };
            }
            let parts = message[HEADER..].split_at_checked(fixed);
            rows.extend(parts.and_then(|(fixed, rest)| parse(fixed, Attributes(rest))));
        }
    }
}

fn link(fixed: &[u8], attributes: Attributes<'_>) -> Option<Link> {
    let flags = u32_at(fixed, 8)?;
    // `IFF_RUNNING` follows the carrier by up to a second.
    let carrier = attributes.get(IFLA_CARRIER);
    let carrier = carrier.map_or(flags & IFF_RUNNING != 0, |carrier| carrier != [0]);
    let details = attributes.get(IFLA_LINKINFO).map(Attributes);
    let lower_is_here = attributes.get(IFLA_LINK_NETNSID).is_none();
    let bus = attributes.text(IFLA_PARENT_DEV_BUS_NAME);
    Some(Link {
        index: u32_at(fixed, 4)?,
        name: attributes.text(IFLA_IFNAME)?,
        is_up: carrier && flags & (IFF_UP | IFF_DORMANT) == IFF_UP,
        is_loopback: flags & IFF_LOOPBACK != 0,
        hardware_address: attributes.get(IFLA_ADDRESS).unwrap_or_default().to_vec(),
        kind: details.and_then(|details| details.text(IFLA_INFO_KIND)),
        lower: attributes.number(IFLA_LINK).filter(|_| lower_is_here),
        master: attributes.number(IFLA_MASTER),
        parent_device: bus.zip(attributes.text(IFLA_PARENT_DEV_NAME)),
        has_token_bucket: attributes
            .text(IFLA_QDISC)
            .is_some_and(|kind| kind == "tbf"),
        ..Link::default()
    })
}

fn address(fixed: &[u8], attributes: Attributes<'_>) -> Option<(u32, Cidr)> {
    let &[family, prefix, flags] = fixed.first_chunk()?;
    if family == AF_INET6 && flags & (IFA_F_DADFAILED | IFA_F_DEPRECATED | IFA_F_TENTATIVE) != 0 {
        return None;
    }
    // On a point-to-point link, `IFA_ADDRESS` is the far end.
    let own = attributes.get(IFA_LOCAL).or(attributes.get(IFA_ADDRESS))?;
    Some((u32_at(fixed, 4)?, Cidr::new(ip(family, own)?, prefix)?))
}

/// One route for each interface that it may leave by, from any routing table.
fn routes(fixed: &[u8], attributes: Attributes<'_>) -> Option<Vec<(u32, Route)>> {
    let &[family, prefix, _, _, _, _, _, kind] = fixed.first_chunk()?;
    if kind != RTN_UNICAST || u32_at(fixed, 8)? & RTM_F_CLONED != 0 {
        return None;
    }
    let network = attributes.get(RTA_DST).unwrap_or(&[0; 16]);
    let destination = Cidr::new(ip(family, network)?, prefix)?;
    let route = |hop: Attributes<'_>| {
        let gateway = hop.get(RTA_GATEWAY).or(hop.get(RTA_VIA));
        Route::new(destination, gateway.is_some())
    };
    let Some(hops) = attributes.get(RTA_MULTIPATH) else {
        return Some(vec![(attributes.number(RTA_OIF)?, route(attributes))]);
    };
    records(hops, 8, short_length)
        .map(|hop| Some((u32_at(hop, 4)?, route(Attributes(&hop[8..])))))
        .collect()
}

/// An interface whose whole traffic passes one `tbf`, and its rate.
fn token_bucket(fixed: &[u8], attributes: Attributes<'_>) -> Option<(u32, u64)> {
    if u32_at(fixed, 12)? != TC_H_ROOT || attributes.text(TCA_KIND)? != "tbf" {
        return None;
    }
    let options = Attributes(attributes.get(TCA_OPTIONS)?);
    let bytes_per_second = match options.get(TCA_TBF_RATE64) {
        Some(wide) => u64::from_ne_bytes(*wide.first_chunk()?),
        None => u32_at(options.get(TCA_TBF_PARMS)?, 8)?.into(),
    };
    Some((u32_at(fixed, 4)?, bytes_per_second.saturating_mul(8)))
}

fn ip(family: u8, bytes: &[u8]) -> Option<IpAddr> {
    match family {
        AF_INET => bytes.first_chunk::<4>().map(|&octets| octets.into()),
        AF_INET6 => bytes.first_chunk::<16>().map(|&octets| octets.into()),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    fn get(self, wanted: u16) -> Option<&'a [u8]> {
        // The top two bits of the type are flags.
        let is_wanted = |at: &&[u8]| u16_at(at, 2).is_some_and(|kind| kind & 0x3fff == wanted);
        let attribute = records(self.0, 4, short_length).find(is_wanted)?;
        Some(&attribute[4..])
    }

    fn number(self, wanted: u16) -> Option<u32> {
        u32_at(self.get(wanted)?, 0)
    }

    fn text(self, wanted: u16) -> Option<String> {
        let text = self.get(wanted)?.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

/// Splits `bytes` into records of at least `header` bytes, each padded to a multiple of four.
fn records(
    mut bytes: &[u8],
    header: usize,
    length: fn(&[u8]) -> Option<u32>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes)? as usize)?;
        let padded = record.len().next_multiple_of(4);
        bytes = bytes.get(padded..).unwrap_or_default();
        (record.len() >= header).then_some(record)
    })
}

fn short_length(record: &[u8]) -> Option<u32> {
    u16_at(record, 0).map(u32::from)
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
