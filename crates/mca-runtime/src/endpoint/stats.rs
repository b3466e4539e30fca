//! Writing an endpoint's counters to files, as JSON lines and for Prometheus.

use std::fmt::Write as _;
use std::fs::{self, OpenOptions};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use mca_core::job::Card;
use mca_core::param::{Error, Params};
use mca_core::{Log, log};
use mca_msg::traffic::LaneTraffic;
use mca_msg::{LaneState, Peer};
use rustix::fs::OFlags;
use serde_json::json;

use super::lanes::LaneUse;

type Counter = (&'static str, &'static str, fn(&LaneUse) -> u64);

const COUNTERS: [Counter; 6] = [
    ("bytes_sent", "Bytes of messages and puts sent", |it| {
        it.bytes_sent
    }),
    (
        "bytes_received",
        "Bytes of messages and gets received",
        |it| it.bytes_received,
    ),
    ("messages_sent", "Messages sent", |it| it.messages_sent),
    ("messages_received", "Messages received", |it| {
        it.messages_received
    }),
    (
        "stalls",
        "Times that data waited a quarter of a second in vain",
        |it| it.stalls,
    ),
    (
        "failovers",
        "Times that its traffic moved to other lanes",
        |it| it.failovers,
    ),
];

/// The files of one endpoint.
pub(super) struct Stats {
    lines: Option<PathBuf>,
    prometheus: Option<PathBuf>,
    pub(super) interval: Option<Duration>,
    card: Card,
    rank: Option<Peer>,
    /// Tells apart the endpoints of one process, and of jobs that follow each other.
    endpoint: String,
    log: Log,
    has_warned: bool,
}

impl Stats {
    /// `None` if no file is asked for.
    pub(super) fn new(
        params: &Params,
        card: &Card,
        rank: Option<Peer>,
    ) -> Result<Option<Self>, Error> {
        let (host, id) = (card.host().replace('/', "_"), std::process::id());
        let endpoint = format!("{:08x}", card.identity().id as u32);
        let path = |name| {
            let text = params.text(name).filter(|text| !text.is_empty())?;
            let text = text.replace("%r", &rank.unwrap_or(0).to_string());
            Some(PathBuf::from(
                text.replace("%p", &id.to_string()).replace("%h", &host),
            ))
        };
        let (lines, folder) = (
            path("transport_stats_file"),
            path("transport_stats_prometheus_dir"),
        );
        let interval: Duration = params.get("transport_stats_interval")?;
        Ok((lines.is_some() || folder.is_some()).then(|| Self {
            lines,
            prometheus: folder.map(|folder| folder.join(format!("mca-{host}-{endpoint}.prom"))),
            interval: Some(interval).filter(|interval| !interval.is_zero()),
            card: card.clone(),
            rank,
            endpoint,
            log: Log::framework(params, "transport"),
            has_warned: false,
        }))
    }

    /// A job is worth more than its statistics, so a file that cannot be written gives one warning.
    pub(super) fn write(&mut self, lanes: &[LaneTraffic], is_last: bool) {
        let describe = |lane: &LaneTraffic| (lane.peer, LaneUse::new(&self.card, lane));
        let lanes: Vec<_> = lanes.iter().map(describe).collect();
        let lines = (self.lines.as_ref()).map(|path| {
            // In one write, so that ranks can share a file. A pipe with no reader must not stop the job.
            let mut options = OpenOptions::new();
            options.custom_flags(OFlags::NONBLOCK.bits().cast_signed());
            let file = options.create(true).append(true).open(path);
            let text = self.json(&lanes, is_last);
            (
                path,
                "file",
                file.and_then(|mut file| file.write_all(text.as_bytes())),
            )
        });
        let prometheus = self.prometheus.as_ref().map(|path| {
            let partial = path.with_extension("partial");
            let written = fs::write(&partial, self.prometheus(&lanes));
            (
                path,
                "prometheus_dir",
                written.and_then(|()| fs::rename(partial, path)),
            )
        });
        for (path, name, written) in lines.into_iter().chain(prometheus) {
            if let (Err::<(), io::Error>(error), false) = (written, self.has_warned) {
                let (path, why) = (path.display(), mca_sys::explain(&error));
                log!(
                    self.log,
                    WARN,
                    "cannot write {path}: {why}; check transport_stats_{name}"
                );
                self.has_warned = true;
            }
        }
    }

    fn json(&self, lanes: &[(Peer, LaneUse)], is_last: bool) -> String {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let lines = lanes.iter().map(|(peer, lane)| {
            let mut line = json!({
                "time": time.as_millis() as f64 / 1000.0,
                "final": is_last,
                "host": self.card.host(),
                "rank": self.rank,
                "endpoint": self.endpoint,
                "transport": lane.transport,
                "nic": lane.nic,
                "peer": peer,
                "peer_host": lane.peer_host,
                "peer_nic": lane.peer_nic,
                "state": lane.state.to_string(),
            });
            for (name, _, count) in COUNTERS {
                line[name] = count(lane).into();
            }
            format!("{line}\n")
        });
        lines.collect()
    }

    fn prometheus(&self, lanes: &[(Peer, LaneUse)]) -> String {
        let rank = self.rank.map(|rank| rank.to_string()).unwrap_or_default();
        let labels = Vec::from_iter(lanes.iter().map(|(peer, lane)| {
            let labels = [
                ("host", self.card.host()),
                ("rank", &rank),
                ("endpoint", &self.endpoint),
                ("transport", &lane.transport),
                ("nic", &lane.nic),
                ("peer", &peer.to_string()),
                ("peer_host", &lane.peer_host),
                ("peer_nic", &lane.peer_nic),
            ];
            let escape = |text: &str| {
                text.replace('\\', r"\\")
                    .replace('"', "\\\"")
                    .replace('\n', r"\n")
            };
            (labels.map(|(name, value)| format!("{name}=\"{}\"", escape(value)))).join(",")
        }));
        let mut text = String::new();
        let mut add = |name: &str, kind: &str, help: &str, value: fn(&LaneUse) -> u64| {
            _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for ((_, lane), labels) in lanes.iter().zip(&labels) {
                _ = writeln!(text, "{name}{{{labels}}} {}", value(lane));
            }
        };
        for (name, help, count) in COUNTERS {
            add(&format!("mca_lane_{name}_total"), "counter", help, count);
        }
        let is_up = |lane: &LaneUse| (lane.state != LaneState::Failed).into();
        add("mca_lane_up", "gauge", "0 if the lane has failed", is_up);
        text
    }
}
