//! Counters in files, from a program that knows nothing of them.

use std::fs;
use std::process::Command;
use std::time::Duration;

use mca_runtime::{Endpoint, Match};
use mca_system::{builder, job, on_loopback};
use serde_json::Value;

fn pair(settings: &[(&str, &str)]) -> [Endpoint; 2] {
    let settings = [&on_loopback("tcp")[..], settings].concat();
    let [mut a, mut b] = job(&builder(&settings).build().unwrap());
    let sends = [3, 200_000].map(|len| a.isend(1, 0, vec![0; len]));
    let receives = sends.map(|_| b.irecv(Match::any(), vec![0; 200_000]));
    for (at, request) in sends.into_iter().chain(receives).enumerate() {
        let (own, other) = if at < 2 {
            (&mut a, &mut b)
        } else {
            (&mut b, &mut a)
        };
        while own.test(request).is_none() {
            other.progress();
        }
    }
    [a, b]
}

#[test]
fn each_lane_is_written_at_intervals_and_at_close() {
    let folder = tempfile::tempdir().unwrap();
    let (place, lines) = (folder.path().to_str().unwrap(), folder.path().join("lines"));
    let [mut a, b] = pair(&[
        ("transport_stats_file", lines.to_str().unwrap()),
        ("transport_stats_prometheus_dir", place),
        ("transport_stats_interval", "1ms"),
    ]);
    while !fs::read_to_string(&lines).is_ok_and(|text| text.contains("\"bytes_sent\":200003")) {
        a.wait_next(Duration::from_millis(50));
    }
    drop((a, b));

    let text = fs::read_to_string(lines).unwrap();
    let lines = text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let last: Vec<_> = lines.filter(|line| line["final"] == true).collect();
    assert_eq!(last.len(), 2);
    for (line, (peer, verb)) in last.iter().zip([(1, "sent"), (0, "received")]) {
        assert_eq!((&line["peer"], &line["nic"]), (&peer.into(), &"lo".into()));
        assert_eq!(line[format!("bytes_{verb}")], 200_003);
        assert_eq!(line[format!("messages_{verb}")], 2);
    }
    let (host, name) = (&last[0]["host"], last[0]["endpoint"].as_str().unwrap());
    let file = format!("mca-{}-{name}.prom", host.as_str().unwrap());
    let text = fs::read_to_string(folder.path().join(file)).unwrap();
    let sample = format!(
        "# TYPE mca_lane_bytes_sent_total counter\nmca_lane_bytes_sent_total{{host={host},rank=\"\",\
         endpoint=\"{name}\",transport=\"tcp\",nic=\"lo\",peer=\"1\",peer_host={host},\
         peer_nic=\"lo\"}} 200003\n"
    );
    assert!(text.contains(&sample), "{text}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn a_file_that_cannot_be_written_costs_no_message() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("unread");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    for path in ["/nonexistent/%h-%r", pipe.to_str().unwrap()] {
        let [a, _b] = pair(&[("transport_stats_file", path)]);
        assert_eq!(a.lanes(1)[0].messages_sent, 2);
        assert_eq!(a.close(), Ok(()));
    }
}
