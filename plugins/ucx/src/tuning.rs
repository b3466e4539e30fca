//! The UCX configuration for one offer, and how it meets the user's own `UCX_*` variables.

use mca_core::Offer;
use mca_core::machine::Machine;

use crate::grammar::List;
use crate::offers::RDMA;
use crate::settings::{MEMORY_HOOKS, Settings};
use crate::sys::Version;

/// Names as in the environment, less `UCX_`, with their values.
pub(crate) type Tuning = Vec<(&'static str, String)>;

/// UCX 1.13 aborts when a peer dies during a zero-copy send, or as they connect. This is the oldest seen not to.
pub(crate) const SURVIVES_OVER_TCP: Version = [1, 22, 0];

/// Reads `UCX_<name>`.
pub(crate) fn environment(name: &str) -> Option<String> {
    std::env::var(format!("UCX_{name}")).ok()
}

/// Lets `UCX_TLS` and `UCX_NET_DEVICES` stand in for unset parameters, and warns of every variable
/// that will not hold.
pub(crate) fn honour(settings: &mut Settings) {
    let lists = [
        ("TLS", &mut settings.transports),
        ("NET_DEVICES", &mut settings.devices),
    ];
    for (name, ours) in lists {
        let Some(value) = environment(name) else {
            continue;
        };
        let origin = format!("UCX_{name}={value} from the environment");
        match (&ours, List::parse(&value, origin)) {
            (None, theirs) => *ours = theirs,
            (Some(ours), Some(theirs)) if !ours.same_as(&theirs) => {
                settings.warnings.push(format!(
                    "{} overrides {}: unset one of them",
                    ours.origin, theirs.origin
                ));
            }
            (Some(_), _) => {}
        }
    }
    if let Some(theirs) = environment("SOCKADDR_TLS_PRIORITY")
        && let Some(ours) = settings
            .switches
            .connection_manager()
            .filter(|&ours| ours != theirs)
    {
        settings.warnings.push(format!(
            "the transport_ucx_enable_* switches override UCX_SOCKADDR_TLS_PRIORITY={theirs} with `{ours}`: unset one of them"
        ));
    }
}

pub(crate) fn missed_events_warning() -> String {
    format!(
        "UCX misses memory events, as when another library hooks mmap too, so cached registrations could go stale; \
         {MEMORY_HOOKS} is taken as false. To mend it, load UCX first (LD_PRELOAD=libucm.so.0) or turn off the \
         other library's hooks (libfabric: FI_MR_CACHE_MONITOR=userfaultfd; Open MPI: --mca opal_common_ucx_opal_mem_hooks 1)"
    )
}

/// What every context gets. Without its registration caches, nothing relies on UCX's memory hooks.
pub(crate) fn basic(caches: bool) -> Tuning {
    let mut wishes = vec![
        // One name in two spellings is how settings reach both old and new releases.
        ("WARN_INVALID_CONFIG", "n"),
        // Peers are watched and pinged above, and a keepalive by a port that is down can abort.
        ("KEEPALIVE_INTERVAL", "inf"),
        ("TCP_CONN_NB", "y"),
        // Selection has already weighed bridges.
        ("TCP_BRIDGE_ENABLE", "y"),
        // A connection whose queue is full ends only when its retries do, and to Soft-RoCE 7 means for ever.
        ("RC_RETRY_COUNT", "6"),
    ];
    if !caches {
        wishes.extend([("RCACHE_ENABLE", "n"), ("IB_REG_METHODS", "direct")]);
    }
    unless_set(wishes)
}

/// What suits UCX's TCP transport.
pub(crate) fn for_sockets(version: Version, lends: bool) -> Tuning {
    let mut wishes = Vec::new();
    if !lends || version < SURVIVES_OVER_TCP {
        wishes.extend([("TCP_PUT_ENABLE", "n"), ("ZCOPY_THRESH", "inf")]);
    }
    if !lends && environment("TCP_RX_SEG_SIZE").is_none() {
        wishes.push(("TCP_TX_SEG_SIZE", "64K"));
    }
    unless_set(wishes)
}

fn unless_set(wishes: Vec<(&'static str, &str)>) -> Tuning {
    let free = wishes
        .into_iter()
        .filter(|(name, _)| environment(name).is_none());
    free.map(|(name, value)| (name, value.to_owned())).collect()
}

/// What pins a context to `offer`.
pub(crate) fn pin(offer: &Offer, machine: &Machine, settings: &Settings) -> Tuning {
    let transports = settings.transports.as_ref();
    let mut tuning = vec![
        (
            "TLS",
            transports.map_or_else(|| offer.driver.clone(), List::for_library),
        ),
        ("NET_DEVICES", offer.device.clone()),
    ];
    if let Some(manager) = settings.switches.connection_manager() {
        tuning.push(("SOCKADDR_TLS_PRIORITY", manager.to_owned()));
    }
    let Some(address) = offer.address.map(|address| address.address()) else {
        return tuning;
    };
    if offer.driver != RDMA {
        tuning.push(("TCP_AF_PRIO", family_name(address.is_ipv4()).to_owned()));
    } else if environment("IB_GID_INDEX").is_none()
        && let Some(port) = machine.nic(&offer.nic).and_then(|nic| nic.rdma.as_ref())
        && let Some(gid) = port.gid_for(Some(address))
    {
        tuning.push(("IB_GID_INDEX", gid.index.to_string()));
    }
    tuning
}

/// UCX's word for an address family.
pub(crate) fn family_name(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "inet" } else { "inet6" }
}
