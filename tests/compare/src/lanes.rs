//! Two namespaces, joined by links whose rate a token bucket sets.

use mca_testkit::Namespace;

use crate::Options;
use crate::heats::Figure;
use crate::process::{finish, mca_perf_seconds, start, tried};

/// Measures windows over one link for each of `rates`, in Mb/s.
pub(crate) fn run(options: &Options, rates: &[u32], figure: Figure) -> Result<f64, String> {
    let host = || Namespace::new().ok_or("network namespaces cannot be made");
    let hosts = [host()?, host()?];
    for (index, rate) in rates.iter().enumerate() {
        let link = format!("lane{index}");
        hosts[0].join(&link, &hosts[1], &link);
        for (number, host) in (1..).zip(&hosts) {
            host.address(&link, &format!("10.80.{index}.{number}/24"));
            host.run(&format!(
                "tc qdisc add dev {link} root tbf rate {rate}mbit burst 256k latency 50ms"
            ));
        }
    }
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let rank = |rank: usize| {
        let mut command = hosts[rank].command("timeout");
        command
            .args(["60", "taskset", "-c", &options.cpus[rank]])
            .arg(options.folder.join("mca-perf"));
        command.args([
            "bandwidth",
            "--json",
            "--size",
            &figure.size.to_string(),
            "--window",
            "8",
            "--time",
            "200ms",
        ]);
        let settings = [
            ("transport", "tcp"),
            ("transport_addr_family", "ipv4"),
            ("bootstrap_dir_path", &*folder.path().to_string_lossy()),
            ("bootstrap_dir_rank", &rank.to_string()),
            ("bootstrap_dir_size", "2"),
        ];
        command.envs(settings.map(|(name, value)| (format!("MCA_{name}"), value)));
        command.envs(tried(options));
        start(command)
    };
    let [first, second] = [rank(0)?, rank(1)?].map(finish);
    let text = first?;
    second?;
    mca_perf_seconds(&text, figure)
}
