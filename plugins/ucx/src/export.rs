//! What UCX could use in a program that loads it by itself, and Dask's settings for it.

use mca_core::machine::{Fabric, Machine, PortState};
use mca_core::param::Params;
use mca_core::{Export, Offer, Offers};

use crate::dask::{NET_DEVICES, Switches};
use crate::grammar::{List, VERBS};
use crate::offers::{self, RDMA};
use crate::settings::{LIBRARY, Settings, TLS, devices_give_way};

/// `own_transports` is the user's `UCX_TLS`, which the program will keep whatever the parameters say.
pub(crate) fn ucx(
    machine: &Machine,
    params: &Params,
    own_transports: Option<String>,
) -> Result<Export, String> {
    let mut settings = Settings::read(params)?;
    let mut export = Export::default();
    if let Some(list) = params.text(TLS).filter(|list| !list.is_empty()) {
        export.settings.insert("UCX_TLS".into(), Some(list.into()));
    }
    if let Some(text) = own_transports {
        let list = List::parse(&text, format!("UCX_TLS={text}"));
        // The program's UCX may be newer than any that we know.
        settings.transports = list.filter(|list| !list.wants_only_unknown_transports());
        settings.switches = Switches::default();
    }
    if settings.transports.is_some() || settings.devices.is_some() {
        let mut all = offers::predict(machine, &settings);
        let may_use = all.refusals.iter().all(|refusal| refusal.device.is_some());
        let further = beyond_the_transport(machine, &settings).filter(|_| may_use);
        all.offers.extend(further);
        export.offers = Some(all);
    }
    Ok(export)
}

/// EFA ports and InfiniBand partitions: UCX drives them, though our transport leaves them to libfabric.
fn beyond_the_transport(machine: &Machine, settings: &Settings) -> impl Iterator<Item = Offer> {
    machine.nics.iter().filter_map(|nic| {
        let port = machine.rdma_port(nic)?;
        let mut offer = Offer::new(port, &nic.name, nic.fabric);
        offer.driver = RDMA.to_owned();
        offer.binds_device = true;
        let transports = match nic.fabric {
            Fabric::Efa => &["srd", "ud_verbs"][..],
            Fabric::InfiniBand if nic.rdma.is_none() && nic.state != PortState::Down => {
                (offer.address, offer.preference) = (nic.addresses.first().copied(), 1);
                &VERBS
            }
            _ => return None,
        };
        let objection = settings.rules_out(&port.name, transports);
        objection.is_none().then_some(offer)
    })
}

/// The `distributed.comm.ucx` settings as Python literals, whatever ports this host has.
///
/// Where `net-devices` is `auto`, the offers are the ports among which the nearest is meant. This loads UCX, if it
/// is installed, to learn its version.
pub(crate) fn dask(machine: &Machine, params: &Params) -> Result<Export, String> {
    let given = Switches::read(params).map_err(|error| error.to_string())?;
    let mut export = Export::default();
    let version = crate::sys::version(params.text(LIBRARY).unwrap_or_default());
    let is_old = version.is_some_and(|version| version < [1, 11, 0]);
    let flags = given.completed().flags(!machine.gpus.is_empty());
    for (key, flag) in flags.into_iter().chain([("reuse-endpoints", Some(is_old))]) {
        let literal = flag.map(|on| if on { "True" } else { "False" }.to_owned());
        export.settings.insert(key.to_owned(), literal);
    }
    let mut devices = params.text(NET_DEVICES).unwrap_or_default();
    if given.wants_nearest(devices)? {
        let ports = machine.nics.iter();
        let ports = ports.filter(|nic| nic.rdma.is_some() && nic.fabric != Fabric::Ethernet);
        let all = export.offers.insert(Offers::default());
        all.offers
            .extend(ports.map(|nic| Offer::new(nic, &nic.name, nic.fabric)));
    } else if devices_give_way(params) {
        devices = "";
    }
    let devices = (!devices.is_empty()).then(|| devices.to_owned());
    export.settings.insert("net-devices".to_owned(), devices);
    Ok(export)
}
