//! Asking the real UCX which of the predicted offers it can serve.

use mca_core::machine::{Machine, PortState};
use mca_core::{Log, Offer, Offers, Reason, Refusal, log};
use mca_sys::note_shortage;

use crate::context::Context;
use crate::offers::{self, RDMA, TCP};
use crate::settings::Settings;
use crate::sys::Library;
use crate::tuning::{self, family_name};

pub(crate) fn offer(machine: &Machine, settings: &Settings, log: &Log) -> Offers {
    let mut all = offers::predict(machine, settings);
    if all
        .refusals
        .iter()
        .any(|refusal| refusal.reason == Reason::Misconfigured)
    {
        return all;
    }
    let library = match Library::load(&settings.library) {
        Ok(library) => library,
        Err(problem) => return Offers::none(Reason::Library, note_shortage(problem)),
    };
    let name = library.name();
    let mut tuning = tuning::basic(false);
    tuning.extend([
        ("TLS", format!("{RDMA},{TCP}")),
        ("NET_DEVICES", "all".to_owned()),
    ]);
    let context = match Context::new(library, log.clone(), &tuning, 1) {
        Ok(context) => context,
        Err(problem) => return Offers::none(Reason::Library, note_shortage(problem)),
    };
    if !context.listener.during(|| context.library.sees_unmapping()) {
        all.warnings.push(tuning::missed_events_warning());
    }
    let resources = context.resources();
    all.offers.retain_mut(|offer| {
        offer.predicted = false;
        let Some((reason, detail)) = objection(offer, machine, settings, &resources) else {
            log!(
                log,
                INFO,
                "{name} offers {} over {}",
                offer.device,
                offer.driver
            );
            return true;
        };
        let refusal = Refusal::new(Some(&offer.device), reason, detail);
        if !all.refusals.contains(&refusal) {
            all.refusals.push(refusal);
        }
        false
    });
    all.library = Some(name);
    all
}

fn objection(
    offer: &Offer,
    machine: &Machine,
    settings: &Settings,
    resources: &[(String, String)],
) -> Option<(Reason, String)> {
    let on_device = resources
        .iter()
        .filter(|(_, device)| *device == offer.device);
    let transports: Vec<_> = on_device.map(|(transport, _)| &**transport).collect();
    if transports.is_empty() {
        // UCX leaves out ports that are down or barred, and the core words that better.
        let is_down = machine.nic(&offer.nic).is_some_and(|nic| {
            let unopenable = nic
                .rdma
                .as_ref()
                .is_some_and(|port| port.unopenable.is_some());
            matches!(nic.state, PortState::Down | PortState::Initializing)
                || (unopenable && offer.driver == RDMA)
        });
        let detail =
            "UCX does not list it: see `ucx_info -d`, and that UCX was built for this device";
        return (!is_down).then(|| (Reason::CannotOpen, note_shortage(detail.to_owned())));
    }
    if let Some(setting) = settings.rules_out(&offer.device, &transports) {
        return Some((
            Reason::Excluded,
            format!("it has {}, ruled out by {setting}", transports.join(", ")),
        ));
    }
    let family = family_name(offer.address?.address().is_ipv4());
    let families = tuning::environment("TCP_AF_PRIO").filter(|_| offer.driver == TCP)?;
    let detail = format!("its {family} address is ruled out by UCX_TCP_AF_PRIO={families}");
    families
        .split(',')
        .all(|allowed| allowed != family)
        .then_some((Reason::Excluded, detail))
}
