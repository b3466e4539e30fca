//! What a port could do, from ethtool's netlink family (Linux 5.6). Sysfs has no speed for a port that is down.

use rustix::net::netlink::GENERIC;

use super::wire::{Attributes, Socket, Table, attribute, u16_at};

const CONTROL: Table = Table(16, 4);
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;

const MSG_LINKMODES_GET: u8 = 4;
const NESTED: u16 = 0x8000;
const LINKMODES_HEADER: u16 = 1;
const LINKMODES_OURS: u16 = 3;
const HEADER_DEV_INDEX: u16 = 1;
const BITSET_BITS: u16 = 3;
const BITS_BIT: u16 = 1;
const BIT_NAME: u16 = 2;

pub(super) struct Ethtool {
    socket: Socket,
    family: Table,
}

impl Ethtool {
    pub(super) fn open() -> Option<Self> {
        let socket = Socket::open(Some(GENERIC)).ok()?;
        let name = attribute(CTRL_ATTR_FAMILY_NAME, b"ethtool\0");
        let id = socket.ask(&CONTROL, &request(CTRL_CMD_GETFAMILY, &name), |_, reply| {
            u16_at(reply.get(CTRL_ATTR_FAMILY_ID)?, 0)
        })?;
        let family = Table(id, CONTROL.1);
        Some(Self { socket, family })
    }

    /// The bits per second of the fastest mode that an interface supports.
    pub(super) fn top_speed(&self, index: u32) -> Option<u64> {
        self.socket
            .ask(&self.family, &link_modes(index), |_, reply| fastest(reply))
    }
}

fn request(command: u8, attributes: &[u8]) -> Vec<u8> {
    [&[command, 1, 0, 0], attributes].concat()
}

fn link_modes(index: u32) -> Vec<u8> {
    let device = attribute(HEADER_DEV_INDEX, &index.to_ne_bytes());
    request(
        MSG_LINKMODES_GET,
        &attribute(LINKMODES_HEADER | NESTED, &device),
    )
}

/// A mode's name begins with its megabits, as in `100000baseCR4/Full`.
fn fastest(reply: Attributes<'_>) -> Option<u64> {
    let modes = reply.nested(LINKMODES_OURS).nested(BITSET_BITS);
    let megabits = |mode| -> Option<u32> {
        let name = Attributes(mode).text(BIT_NAME)?;
        name.split_once("base")?.0.parse().ok()
    };
    let most = modes.all(BITS_BIT).filter_map(megabits).max()?;
    Some(u64::from(most) * 1_000_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_supported_mode_counts() {
        let mode = |name: &str| attribute(BITS_BIT, &attribute(BIT_NAME, name.as_bytes()));
        let modes = [
            "25000baseCR/Full",
            "100000baseCR4/Full",
            "Autoneg",
            "1000baseKX/Full",
        ];
        let bits = attribute(BITSET_BITS | NESTED, &modes.map(mode).concat());
        let reply = attribute(LINKMODES_OURS | NESTED, &bits);
        assert_eq!(fastest(Attributes(&reply)), Some(100_000_000_000));
        assert_eq!(fastest(Attributes(&[])), None);
    }

    #[test]
    fn the_kernel_understands_the_request() {
        let Some(host) = mca_testkit::Namespace::new() else {
            return;
        };
        host.run("ip link add left index 77 type veth peer name right");
        let handle = std::fs::File::open(format!("/run/netns/{}", host.name())).unwrap();
        let asking = std::thread::spawn(move || {
            rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&handle), None)
                .unwrap();
            let Ethtool { socket, family } = Ethtool::open()?;
            let has_modes = |_: &[u8], reply: Attributes<'_>| {
                reply.nested(LINKMODES_OURS).get(BITSET_BITS).map(drop)
            };
            Some(socket.ask(&family, &link_modes(77), has_modes).is_some())
        });
        match asking.join().unwrap() {
            Some(answered) => assert!(answered),
            None => mca_testkit::skip("ethtool's netlink family"),
        }
    }
}
