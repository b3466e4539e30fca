//! Saying which port of which host is at fault.

use mca_core::log;

use crate::message::Peer;
use crate::state::State;
use crate::state::lane::Standing;

/// So many ports get a warning each. A switch that fails would otherwise give thousands.
const MAX_WARNINGS: usize = 8;

impl State {
    /// What is wrong with a lane, as far as either end knows.
    fn cause(&self, peer: Peer, lane: usize) -> String {
        let them = &self.peers[peer];
        let path = them.bond.as_ref().map(|bond| &bond.paths[lane]);
        let (own, port) = (&them.lanes[lane], &self.ports[them.lanes[lane].link]);
        let here = format!("{} of host {}", port.nic, self.settings.host);
        let there = format!("{} of host {}", own.nic, them.host);
        match path.map(|path| (path.is_down, &path.error)) {
            Some(([true, true], _)) => format!("{here} and {there} are down; check their cables"),
            Some(([true, _], _)) => format!("{here} is down; check its cable and switch port"),
            Some(([_, true], _)) => format!("{there} is down; check its cable and switch port"),
            Some((_, Some(error))) => format!("between {here} and {there}, {error}"),
            _ => format!(
                "nothing passes between {here} and {there}; check switches, routes, firewalls and \
                 the MTU"
            ),
        }
    }

    /// Why a peer is lost, once none of its lanes is left.
    pub(super) fn describe_loss(&mut self, peer: Peer) -> String {
        for lane in 0..self.peers[peer].lanes.len() {
            if let Some((own, path)) = self.peers[peer].path(lane) {
                path.is_down[0] = self.ports[own.link].is_down(self.now);
            }
        }
        let lanes = self.peers[peer].lanes.iter().enumerate();
        let lines = lanes.map(|(lane, own)| {
            let name = &self.ports[own.link].name;
            format!("\n  {name}: {}", self.cause(peer, lane))
        });
        format!("no path works:{}", String::from_iter(lines))
    }

    /// Warns that a lane has failed and the pair goes on, unless nothing was using it.
    pub(super) fn report_failover(&mut self, peer: Peer, lane: usize) {
        let cause = self.cause(peer, lane);
        let them = &mut self.peers[peer];
        let Some((own, path)) = them.path(lane) else {
            return;
        };
        (path.owes_warning, path.lacks_cause) = (false, !path.is_down.contains(&true));
        let (link, is_down) = (own.link, path.is_down);
        let is_own_fault = is_down[0];
        let [failed, left] = [link, them.link].map(|link| &self.ports[link].name);
        let text = format!(
            "{failed} has failed towards peer {peer} on host {}, and {left} is used in its place: \
             {cause}",
            them.host
        );
        // Nothing has moved from a lane that still leads, or from a standby behind the lead.
        if them.lead == lane || them.lanes[lane].is_standby && them.lead < lane {
            let log = &self.settings.log;
            return log!(
                log,
                INFO,
                "{failed} has failed towards peer {peer}: {cause}"
            );
        }
        them.lanes[lane].counts.failovers += u64::from(!self.degraded.contains_key(&(peer, lane)));
        let port = (link, is_down, (!is_own_fault).then(|| them.host.clone()));
        if self.blamed.len() < MAX_WARNINGS && !self.blamed.contains(&port) {
            self.blamed.push(port);
            log!(self.settings.log, WARN, "{text}");
        } else {
            log!(self.settings.log, INFO, "{text}");
        }
        self.degraded.insert((peer, lane), text);
        self.warn_strangers_off(link, is_own_fault);
    }

    /// Warns again of a failed lane whose port has since been found down. A card may be slow to say so.
    pub(super) fn report_late_cause(&mut self, peer: Peer, lane: usize) {
        if let Some((own, path)) = self.peers[peer].path(lane)
            && !own.is_good()
            && path.lacks_cause
            && path.is_down.contains(&true)
        {
            self.report_failover(peer, lane);
        }
    }

    /// Where a link seems dead for all, has the pairs that have yet to talk start on another lane.
    fn warn_strangers_off(&mut self, link: usize, is_own_fault: bool) {
        if std::mem::replace(&mut self.ports[link].was_judged, true) {
            return;
        }
        let has_worked = self.peers.iter().any(|(_, them)| {
            let (lane, bond) = (them.lane_on(link), them.bond.as_ref());
            lane.is_some_and(|lane| bond.map_or(them.has_talked, |it| it.paths[lane].was_heard))
        });
        for peer in self.peers.numbers() {
            let them = &mut self.peers[peer];
            let lane = them.lane_on(link).filter(|_| them.bond.is_some());
            if let Some(lane) = lane.filter(|_| !them.has_talked && (is_own_fault || !has_worked)) {
                them.lanes[lane].standing = them.lanes[lane].standing.max(Standing::Doubted);
                self.choose_lead(peer);
            }
        }
    }

    pub(super) fn report_recovery(&mut self, peer: Peer, lane: usize) {
        let them = &self.peers[peer];
        let (name, host) = (&self.ports[them.lanes[lane].link].name, &them.host);
        let log = &self.settings.log;
        log!(
            log,
            INFO,
            "{name} works again towards peer {peer} on host {host}"
        );
        self.degraded.remove(&(peer, lane));
    }
}
