//! What each test reports.

use crate::{json, mca_perf, stderr};

#[test]
fn verify_passes_on_every_transport_and_names_it() {
    for transport in ["tcp", "shm", "ucx", "ofi"] {
        let mut command = mca_perf("--np 3 verify --rma --mca transport_ofi_provider_include tcp");
        command.env("MCA_transport", transport);
        let output = command.arg("--json").output().unwrap();
        if !output.status.success() && stderr(&output).contains("cannot open shared object") {
            mca_testkit::missing(&format!("the library of the {transport} transport"));
            continue;
        }
        assert!(output.status.success(), "{transport}: {}", stderr(&output));
        let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(result["transport"], transport);
        assert_eq!(result["collectives"], 24);
        assert!(result["messages"].as_u64() > Some(9 * 300), "{result}");
        assert!(
            result["rma_operations"].as_u64() > Some(3 * 100),
            "{result}"
        );
    }
}

#[test]
fn verify_takes_the_sizes_that_it_is_given() {
    let bytes = |sizes| {
        let result = json(&mut mca_perf(&format!("--np 2 verify --size {sizes}")));
        result["bytes"].as_u64().unwrap()
    };
    assert_eq!(bytes("0,65MiB") - bytes("0"), 2 * (65 << 20));
}

#[test]
fn a_summary_has_its_figures_and_the_nic_used() {
    let result = json(&mut mca_perf("--np 2 summary --time 1ms"));
    assert_eq!(
        (&result["transport"], &result["nic"]),
        (&"tcp".into(), &"lo".into())
    );
    for key in ["init_ms", "latency_us", "messages_per_s", "bytes_per_s"] {
        assert!(result[key].as_f64() > Some(0.0), "{result}");
    }
}

#[test]
fn a_summary_says_which_two_ranks_it_measured_and_where() {
    let name = rustix::system::uname();
    let host = name.nodename().to_str().unwrap();
    let result = json(&mut mca_perf("--np 3 summary --time 1ms"));
    assert_eq!(result["hosts"], serde_json::json!([host, host]));
    let output = mca_perf("--np 3 summary --time 1ms").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        text.contains(&format!("rank 0 on {host} and rank 1 on {host} only")),
        "{text}"
    );
}

#[test]
fn each_size_gets_a_figure_while_a_third_rank_waits() {
    for (test, key) in [("latency", "latency_us"), ("rate", "messages_per_s")] {
        for rma in ["", "--rma"] {
            let line = format!("--np 3 {test} {rma} --size 1,100k --time 1ms");
            let result = json(&mut mca_perf(&line));
            let rows = result["results"].as_array().unwrap();
            assert!(
                rows.iter().map(|row| &row["size"]).eq([1, 102_400]),
                "{result}"
            );
            assert!(
                rows.iter().all(|row| row[key].as_f64() > Some(0.0)),
                "{result}"
            );
        }
    }
}

#[test]
fn each_collective_is_timed_among_all_ranks() {
    for test in ["allreduce", "broadcast", "alltoall"] {
        let result = json(&mut mca_perf(&format!(
            "--np 3 {test} --size 1m --time 1ms"
        )));
        assert!(result["latency_us"].as_f64() > Some(0.0), "{result}");
        // At least five repetitions, each of which brings 1 MiB to two ranks.
        assert!(
            result["lanes"][0]["bytes"].as_u64() > Some(10 << 20),
            "{result}"
        );
    }
}

#[test]
fn open_mpis_own_coll_settings_are_passed_over() {
    let mut command = mca_perf("--np 2 allreduce --time 1ms");
    command.env("OMPI_MCA_coll", "tuned,basic,libnbc");
    command.env("OMPI_MCA_coll_tuned_use_dynamic_rules", "1");
    let output = command.env("MCA_mca_strict", "1").output().unwrap();
    assert_eq!((output.status.code(), &*stderr(&output)), (Some(0), ""));
}

#[test]
fn the_text_names_the_transport_and_the_size() {
    let output = mca_perf("--np 2 bandwidth --size 4k --time 1ms")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        text.contains("tcp on lo") && text.contains("4 KiB"),
        "{text}"
    );
    assert_eq!(stderr(&output), "");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = mca_perf("--np 2 latency --time 1ms")
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &*stderr(&output)), (Some(0), ""));
}

#[test]
fn each_mistake_is_named_once_with_its_exit_status() {
    for (line, status, named) in [
        ("latency", 2, "add --np 2"),
        ("--np 1 latency", 2, "needs two ranks"),
        ("--np 0 verify", 2, "invalid value"),
        ("--np 2 summary --sweep", 2, "--sweep does not apply"),
        ("--np 2 allreduce --size 6", 2, "multiple of 4"),
        ("--np 4000 alltoall --sweep", 2, "lower --size"),
        ("--np 2 verify --mca coll star", 2, "star"),
        ("--np 2 rate --size many", 2, "such as 8, 64k"),
        ("--np 2 rate --size 900000GiB", 2, "lower --size"),
        (
            "--np 3 verify --tune /nonexistent/file",
            2,
            "/nonexistent/file",
        ),
        (
            "--np 3 verify --mca transport_tcp_sndbuf much",
            2,
            "transport_tcp_sndbuf",
        ),
        ("--np 3 verify --mca transport_require rdma", 1, "error:"),
        ("--np 2 verify --mca transport ofi", 1, "ofi_provider_"),
    ] {
        let output = mca_perf(line).output().unwrap();
        let said = stderr(&output);
        assert_eq!(output.status.code(), Some(status), "{line}: {said}");
        assert!(said.contains(named), "{line}: {said}");
        assert_eq!(said.matches("error:").count(), 1, "{line}: {said}");
    }
}
