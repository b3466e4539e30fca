//! The parameters of messaging, whatever the transport.

use std::time::Duration;

use mca_core::Log;
use mca_core::gpu::Bans;
use mca_core::job::Card;
use mca_core::param::{Error, Kind, Param, Params};
use mca_msg::config::{Mode, Settings};

/// Named without the `transport_` prefix.
pub(crate) fn params() -> Vec<Param> {
    vec![
        Param::new(
            "peer_timeout",
            Kind::Duration,
            "10min",
            "How long a peer that is waited for may give no sign of life. If this is set, or the \
             peer has a progress thread, it then counts as failed. Otherwise it may only be \
             computing, and there is a warning. 0 waits for ever",
        )
        .level(2),
        Param::new(
            "close_timeout",
            Kind::Duration,
            "30s",
            "How long closing or dropping an endpoint waits while nothing that it has sent moves",
        )
        .level(3),
        Param::new(
            "eager_limit",
            Kind::size(0..=1 << 30),
            "0",
            "The longest message sent ahead of its receive, up to the link's longest frame. 0 is \
             the link's own choice",
        )
        .level(4),
        Param::new(
            "eager_window",
            Kind::size(0..=1 << 30),
            "4MiB",
            "How many bytes of messages a receiver holds for one peer before their receives are \
             posted. Each message counts 128 more than its length",
        )
        .level(4)
        .job_wide(),
        Param::new(
            "max_announced",
            Kind::int(1..=1 << 24),
            "131072",
            "How many messages one peer may announce ahead of their receives. Their bytes stay \
             with the sender",
        )
        .level(5)
        .job_wide(),
        Param::new(
            "spin_time",
            Kind::Duration,
            "2ms",
            "How long a blocking call polls in vain before it sleeps",
        )
        .level(4),
        Param::new(
            "stats_file",
            Kind::Text,
            "",
            "A file to which a line of JSON is added for each peer and lane, at intervals and at \
             close. %h is the host, %r the rank and %p the process id",
        )
        .level(2),
        Param::new(
            "stats_prometheus_dir",
            Kind::Text,
            "",
            "A folder, such as node_exporter's, in which each endpoint keeps the same counters in a \
             Prometheus text file",
        )
        .level(2),
        Param::new(
            "stats_interval",
            Kind::Duration,
            "10s",
            "How often those are written, while the endpoint makes progress. 0 is only at close",
        )
        .level(3),
        Param::new(
            "watch",
            Kind::Bool,
            "true",
            "Keep a tcp connection to each peer whose link cannot report its death, even if the \
             `transport` list has no tcp. It carries no message",
        )
        .level(4),
        // A build without listen and connect reads the same files, so it knows their names too.
        Param::new(
            "token_file",
            Kind::Text,
            "",
            "The key file that listen and connect use when they are given no token. The first \
             listener makes it. Empty is `token` in the folder of the user's parameter files. If one \
             is named, ranks that meet through the torchrun bootstrap must prove it too",
        )
        .level(2),
        Param::new(
            "connect_timeout",
            Kind::Duration,
            "60s",
            "How long connect waits for the listener, which answers only while it makes \
             progress. 0 waits for ever",
        )
        .level(3),
    ]
}

pub(crate) fn read(params: &Params, card: &Card, gpu_bans: Bans) -> Result<Settings, Error> {
    let peer_timeout: Duration = params.get("transport_peer_timeout")?;
    // Unless one is set, a route has a lane on each NIC of the rank's share, and all are used.
    let limits = ["transport_max_rndv_lanes", "transport_max_rma_lanes"];
    let [max_rndv_lanes, max_rma_lanes] = match limits.iter().any(|name| params.is_set(name)) {
        true => limits.map(|name| params.get(name)),
        false => [Ok(usize::MAX), Ok(usize::MAX)],
    };
    Ok(Settings {
        id: card.identity().id,
        secret: card.identity().secret,
        card_atomics: params.get::<String>("transport_atomics")? == "card",
        host: card.host().to_owned(),
        host_number: card.host_number(),
        gpu_bans,
        log: Log::framework(params, "transport"),
        eager_limit: Some(params.get("transport_eager_limit")?).filter(|&limit| limit > 0),
        eager_window: params.get("transport_eager_window")?,
        max_announced: params.get("transport_max_announced")?,
        rndv_mode: match params.get::<String>("transport_rndv_mode")?.as_str() {
            "auto" => Mode::Auto,
            "get" => Mode::Get,
            "put" => Mode::Put,
            _ => Mode::Frames,
        },
        max_rndv_lanes: max_rndv_lanes?,
        max_rma_lanes: max_rma_lanes?,
        peer_timeout: Some(peer_timeout).filter(|timeout| !timeout.is_zero()),
        silence_fails: params.is_set("transport_peer_timeout"),
        close_timeout: params.get("transport_close_timeout")?,
    })
}
