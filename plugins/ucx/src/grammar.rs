//! UCX's own list grammar, as in `UCX_TLS` and `UCX_NET_DEVICES`.

/// UCX's transports that cross an InfiniBand or RoCE port.
pub(crate) const VERBS: [&str; 5] = ["rc_verbs", "rc_mlx5", "ud_verbs", "ud_mlx5", "dc_mlx5"];

const ALIASES: [(&str, &[&str]); 9] = [
    ("ib", &VERBS),
    ("rc", &["rc_verbs", "rc_mlx5"]),
    ("rc_v", &["rc_verbs"]),
    ("rc_x", &["rc_mlx5"]),
    ("ud", &["ud_verbs", "ud_mlx5"]),
    ("ud_v", &["ud_verbs"]),
    ("ud_x", &["ud_mlx5"]),
    ("dc", &["dc_mlx5"]),
    ("dc_x", &["dc_mlx5"]),
];

/// The other names that some UCX knows, to tell them from typing mistakes.
const OTHER_NAMES: &str = "tcp self sm shm mm posix sysv xpmem knem cma srd gga gga_mlx5 rc_gda \
    cuda cuda_copy cuda_ipc gdr_copy rocm rocm_copy rocm_ipc rocm_gdr ze ze_copy ze_ipc ze_gdr \
    ugni ugni_smsg ugni_rdma ugni_udt gaudi gaudi_gdr";

/// `a,b` or `^a,b`, and who said so.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct List {
    negated: bool,
    items: Vec<String>,
    /// The setting and its source, for messages.
    pub(crate) origin: String,
}

impl List {
    /// `None` for a list that allows everything.
    pub(crate) fn parse(text: &str, origin: String) -> Option<Self> {
        let rest = text.trim().strip_prefix('^');
        let items = rest.unwrap_or(text).split(',').map(str::trim);
        let items: Vec<_> = items
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect();
        let everything = items.is_empty() || (rest.is_none() && items == ["all"]);
        (!everything).then_some(Self {
            negated: rest.is_some(),
            items,
            origin,
        })
    }

    /// Whether `other` says the same.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        (self.negated, &self.items) == (other.negated, &other.items)
    }

    /// Whether, as a transport list, it lets `transport` carry data.
    pub(crate) fn allows_transport(&self, transport: &str) -> bool {
        let names = |item: &String| {
            let alias = ALIASES.iter().find(|(alias, _)| alias == item);
            item.trim_start_matches('\\') == transport
                || alias.is_some_and(|(_, members)| members.contains(&transport))
        };
        self.items.iter().any(names) != self.negated
    }

    /// Its items that name no transport of any UCX.
    pub(crate) fn unknown_transports(&self) -> impl Iterator<Item = &String> {
        self.items.iter().filter(|item| {
            let name = item.trim_start_matches('\\').trim_end_matches(":aux");
            let aliases = ALIASES.iter().map(|&(alias, _)| alias);
            let mut known = aliases.chain(VERBS).chain(OTHER_NAMES.split_whitespace());
            !known.any(|known| known == name)
        })
    }

    /// Whether, as a transport list, it asks for nothing that any UCX has.
    pub(crate) fn wants_only_unknown_transports(&self) -> bool {
        !self.negated && self.unknown_transports().count() == self.items.len()
    }

    /// The list to hand to UCX. Shared memory would bypass the chosen NIC, so it must be named.
    pub(crate) fn for_library(&self) -> String {
        let items = self.items.join(",");
        if self.negated {
            format!("^{items},sm,self")
        } else {
            items
        }
    }

    /// Whether, as a device list, it allows `device`.
    pub(crate) fn allows_device(&self, device: &str) -> bool {
        self.items.iter().any(|item| names_device(item, device)) != self.negated
    }

    /// Its items that ask for a device which is none of `devices`.
    pub(crate) fn absent_devices(&self, devices: &[&str]) -> Vec<&str> {
        let absent = |item: &&str| !devices.iter().any(|device| names_device(item, device));
        let wanted = self.items.iter().filter(|_| !self.negated);
        wanted.map(String::as_str).filter(absent).collect()
    }

    /// Whether, as a device list, it asks for devices and `absent` of them are all of them.
    pub(crate) fn wants_only(&self, absent: &[&str]) -> bool {
        absent.len() == self.items.len()
    }
}

/// An item is an exact name, a verbs device without its port, or either with a range: `eth[0-3]`.
fn names_device(item: &str, device: &str) -> bool {
    let without_port = device.split(':').next().unwrap_or(device);
    [device, without_port]
        .iter()
        .any(|name| item == *name || in_range(item, name) == Some(true))
}

fn in_range(item: &str, name: &str) -> Option<bool> {
    let (prefix, rest) = item.split_once('[')?;
    let (range, suffix) = rest.split_once(']')?;
    let (first, last) = range.split_once('-')?;
    let number: u32 = name
        .strip_prefix(prefix)?
        .strip_suffix(suffix)?
        .parse()
        .ok()?;
    Some((first.parse().ok()?..=last.parse().ok()?).contains(&number))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> List {
        List::parse(text, String::new()).unwrap()
    }

    #[test]
    fn transports_match_by_name_or_alias() {
        assert_eq!(List::parse(" all ", String::new()), None);
        assert!(list("rc, sm").allows_transport("rc_mlx5"));
        assert!(!list("rc,tcp:aux").allows_transport("tcp"));
        assert!(!list("^ib").allows_transport("dc_mlx5"));
        assert!(list("^ib").allows_transport("tcp"));
        assert_eq!(list("^ud").for_library(), "^ud,sm,self");
        assert!(list("rcx,\\tcp,ud:aux").unknown_transports().eq(["rcx"]));
    }

    #[test]
    fn devices_match_whole_and_never_by_prefix() {
        assert!(list("mlx5_1").allows_device("mlx5_1:2"));
        assert!(!list("mlx5_1").allows_device("mlx5_10:1"));
        assert!(list("mlx5_[2-11]:1").allows_device("mlx5_10:1"));
        assert!(!list("^eth[0-1]").allows_device("eth1"));
        assert_eq!(list("eth0,eth9").absent_devices(&["eth0"]), ["eth9"]);
    }
}
