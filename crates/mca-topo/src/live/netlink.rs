//! Interfaces, addresses and routes from rtnetlink, which answers for the caller's own network
//! namespace whatever is mounted on `/sys`.

mod ethtool;
mod wire;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::IpAddr;

use mca_core::machine::{Cidr, Route};

use wire::{Attributes, Socket, Table, records, short_length, u32_at};

const LINKS: Table = Table(18, 16);
const ADDRESSES: Table = Table(22, 8);
const ROUTES: Table = Table(26, 12);
const QUEUEING: Table = Table(38, 20);
const NEXT_HOPS: Table = Table(106, 8);

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

const IFF_UP: u32 = 0x1;
const IFF_LOOPBACK: u32 = 0x8;
const IFF_RUNNING: u32 = 0x40;
const IFF_DORMANT: u32 = 0x2_0000;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_LINK: u16 = 5;
const IFLA_QDISC: u16 = 6;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_CARRIER: u16 = 33;
const IFLA_LINK_NETNSID: u16 = 37;
const IFLA_PROP_LIST: u16 = 52;
const IFLA_ALT_IFNAME: u16 = 53;
const IFLA_PARENT_DEV_NAME: u16 = 56;
const IFLA_PARENT_DEV_BUS_NAME: u16 = 57;
const IFLA_INFO_KIND: u16 = 1;

const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;
const IFA_CACHEINFO: u16 = 6;
/// In IPv6 it means temporary.
const IFA_F_SECONDARY: u8 = 0x01;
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
const RTA_NH_ID: u16 = 30;

const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;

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
    pub(super) aliases: Vec<String>,
    pub(super) labels: BTreeMap<IpAddr, String>,
    pub(super) mtu: Option<u32>,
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
    /// The bits per second that it could reach, if it is hardware that is down.
    pub(super) top_speed: Option<u64>,
}

pub(super) fn links() -> io::Result<Vec<Link>> {
    let socket = Socket::open(None)?;
    let links = socket.dump(&LINKS, link)?.into_iter();
    let mut links: BTreeMap<_, _> = links.map(|link| (link.index, link)).collect();
    let mut addresses = socket.dump(&ADDRESSES, address)?;
    addresses.sort_by_key(|address| address.index);
    for held in addresses.chunk_by_mut(|a, b| a.index == b.index) {
        if let Some(link) = links.get_mut(&held[0].index) {
            link.take_addresses(held);
        }
    }
    let mut seen = HashSet::new();
    for (index, route) in routes(&socket)? {
        if let Some(link) = links.get_mut(&index)
            && seen.insert((index, route))
            && !is_own_subnet(link, route)
        {
            link.routes.push(route);
        }
    }
    if links.values().any(|link| link.has_token_bucket) {
        for (index, rate) in socket.dump(&QUEUEING, token_bucket)? {
            if let Some(link) = links.get_mut(&index) {
                link.shaped_to = Some(rate);
            }
        }
    }
    let is_idle = |link: &&mut Link| !link.is_up && !link.is_loopback && link.kind.is_none();
    let mut ethtool = None;
    for link in links.values_mut().filter(is_idle) {
        let ethtool = ethtool.get_or_insert_with(ethtool::Ethtool::open).as_ref();
        link.top_speed = ethtool.and_then(|ethtool| ethtool.top_speed(link.index));
    }
    Ok(links.into_values().collect())
}

/// Whether an interface is there, and has a carrier.
pub(super) fn is_up(index: u32) -> io::Result<bool> {
    let links = Socket::open(None)?.dump(&LINKS, link)?;
    Ok(links.iter().any(|link| link.index == index && link.is_up))
}

struct Address {
    index: u32,
    cidr: Cidr,
    flags: u8,
    label: Option<String>,
    /// When it was added. Only IPv6 needs it, since IPv4's are listed oldest first.
    added: u32,
}

impl Link {
    /// Puts the host's own addresses before those that may move to another host or expire.
    fn take_addresses(&mut self, held: &mut [Address]) {
        let is_single = |cidr: Cidr| cidr == Cidr::host(cidr.address());
        let subnets = held.iter().map(|address| address.cidr);
        let subnets = subnets.filter(|&cidr| cidr.is_routable() && !is_single(cidr));
        let has_subnet: HashSet<_> = subnets.map(Cidr::family).collect();
        for address in &mut *held {
            address.label.take_if(|label| *label == self.name);
        }
        held.sort_by_key(
            |&Address {
                 cidr,
                 flags,
                 ref label,
                 added,
                 ..
             }| {
                (
                    flags & IFA_F_DEPRECATED,
                    flags & IFA_F_SECONDARY,
                    // A service's address is often added with no subnet of its own.
                    is_single(cidr) && has_subnet.contains(&cidr.family()),
                    label.is_some(),
                    cidr.family(),
                    cidr.is_link_local(),
                    added,
                )
            },
        );
        for address in held {
            self.addresses.push(address.cidr);
            let label = address.label.take();
            self.labels
                .extend(label.map(|label| (address.cidr.address(), label)));
        }
    }
}

fn is_own_subnet(link: &Link, route: Route) -> bool {
    let link_local =
        matches!(route.destination.address(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    let mut subnets = link.addresses.iter().map(|address| address.subnet());
    !route.by_gateway && (link_local || subnets.any(|subnet| subnet == route.destination))
}

fn link(fixed: &[u8], attributes: Attributes<'_>) -> Option<Link> {
    let flags = u32_at(fixed, 8)?;
    // `IFF_RUNNING` follows the carrier by up to a second.
    let carrier = attributes.get(IFLA_CARRIER);
    let carrier = carrier.map_or(flags & IFF_RUNNING != 0, |carrier| carrier != [0]);
    let other_names = attributes.nested(IFLA_PROP_LIST).all(IFLA_ALT_IFNAME);
    let lower_is_here = attributes.get(IFLA_LINK_NETNSID).is_none();
    let bus = attributes.text(IFLA_PARENT_DEV_BUS_NAME);
    Some(Link {
        index: u32_at(fixed, 4)?,
        name: attributes.text(IFLA_IFNAME)?,
        aliases: other_names.map(wire::text).collect(),
        mtu: attributes.number(IFLA_MTU),
        is_up: carrier && flags & (IFF_UP | IFF_DORMANT) == IFF_UP,
        is_loopback: flags & IFF_LOOPBACK != 0,
        hardware_address: attributes.get(IFLA_ADDRESS).unwrap_or_default().to_vec(),
        kind: attributes.nested(IFLA_LINKINFO).text(IFLA_INFO_KIND),
        lower: attributes.number(IFLA_LINK).filter(|_| lower_is_here),
        master: attributes.number(IFLA_MASTER),
        parent_device: bus.zip(attributes.text(IFLA_PARENT_DEV_NAME)),
        has_token_bucket: attributes
            .text(IFLA_QDISC)
            .is_some_and(|kind| kind == "tbf"),
        ..Link::default()
    })
}

fn address(fixed: &[u8], attributes: Attributes<'_>) -> Option<Address> {
    let &[family, prefix, flags] = fixed.first_chunk()?;
    if family == AF_INET6 && flags & (IFA_F_DADFAILED | IFA_F_DEPRECATED | IFA_F_TENTATIVE) != 0 {
        return None;
    }
    // On a point-to-point link, `IFA_ADDRESS` is the far end.
    let own = attributes.get(IFA_LOCAL).or(attributes.get(IFA_ADDRESS))?;
    let times = attributes.get(IFA_CACHEINFO).filter(|_| family == AF_INET6);
    Some(Address {
        index: u32_at(fixed, 4)?,
        cidr: Cidr::new(ip(family, own)?, prefix)?,
        flags,
        label: attributes.text(IFA_LABEL),
        added: times.and_then(|times| u32_at(times, 8)).unwrap_or(0),
    })
}

enum Hop {
    /// An interface's index, and whether a gateway follows.
    Direct(u32, bool),
    /// The id of a next-hop object, as routing daemons make them.
    Object(u32),
}

/// One route for each interface that it may leave by, from any routing table.
fn routes(socket: &Socket) -> io::Result<Vec<(u32, Route)>> {
    let routes = socket.dump(&ROUTES, route)?;
    let mut hops = routes.iter().flat_map(|(_, hops)| hops);
    let objects = match hops.any(|hop| matches!(hop, Hop::Object(_))) {
        true => BTreeMap::from_iter(socket.dump(&NEXT_HOPS, next_hop)?),
        false => BTreeMap::new(),
    };
    let mut found = Vec::new();
    for (destination, hops) in &routes {
        let open = |hop| match hop {
            &Hop::Object(id) => objects.get(&id).map_or(&[][..], Vec::as_slice),
            direct => std::slice::from_ref(direct),
        };
        // An object may be a group of others, but no group holds a group.
        for hop in hops.iter().flat_map(open).flat_map(open) {
            if let &Hop::Direct(index, by_gateway) = hop {
                found.push((index, Route::new(*destination, by_gateway)));
            }
        }
    }
    Ok(found)
}

fn route(fixed: &[u8], attributes: Attributes<'_>) -> Option<(Cidr, Vec<Hop>)> {
    let &[family, prefix, _, _, _, _, _, kind] = fixed.first_chunk()?;
    if kind != RTN_UNICAST || u32_at(fixed, 8)? & RTM_F_CLONED != 0 {
        return None;
    }
    let network = attributes.get(RTA_DST).unwrap_or(&[0; 16]);
    let destination = Cidr::new(ip(family, network)?, prefix)?;
    let direct = |index, hop: Attributes<'_>| {
        Hop::Direct(index, hop.get(RTA_GATEWAY).or(hop.get(RTA_VIA)).is_some())
    };
    let hops = match (attributes.get(RTA_MULTIPATH), attributes.number(RTA_OIF)) {
        (Some(hops), _) => records(hops, 8, short_length)
            .filter_map(|hop| Some(direct(u32_at(hop, 4)?, Attributes(&hop[8..]))))
            .collect(),
        (None, Some(index)) => vec![direct(index, attributes)],
        (None, None) => vec![Hop::Object(attributes.number(RTA_NH_ID)?)],
    };
    Some((destination, hops))
}

fn next_hop(_: &[u8], attributes: Attributes<'_>) -> Option<(u32, Vec<Hop>)> {
    let by_gateway = attributes.get(NHA_GATEWAY).is_some();
    let hops = match attributes.get(NHA_GROUP) {
        Some(group) => group
            .chunks(8)
            .filter_map(|member| u32_at(member, 0).map(Hop::Object))
            .collect(),
        None => vec![Hop::Direct(attributes.number(NHA_OIF)?, by_gateway)],
    };
    Some((attributes.number(NHA_ID)?, hops))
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
