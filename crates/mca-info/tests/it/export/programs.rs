//! The real libraries' own programs under `exec`, on hosts with three interfaces.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use mca_testkit::{Namespace, program};

use crate::support::{BINARY, Run, mca_info_in};

/// The second name begins with the first, which a library that matches by prefix would confuse.
const INTERFACES: [&str; 3] = ["fab1", "fab10", "fab2"];

fn hosts() -> Option<(Namespace, Namespace)> {
    let (ash, elm) = (Namespace::new()?, Namespace::new()?);
    for (subnet, name) in (1..).zip(INTERFACES) {
        ash.join(name, &elm, name);
        ash.address(name, &format!("10.60.{subnet}.1/24"));
        elm.address(name, &format!("10.60.{subnet}.2/24"));
    }
    Some((ash, elm))
}

fn interfaces_in(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let named: BTreeSet<_> = words.filter(|word| INTERFACES.contains(word)).collect();
    named.into_iter().collect()
}

fn sees_only_the_chosen_interface(command: &str) {
    let name = command.split(' ').next().unwrap();
    let (Some(_), Some((ash, _elm))) = (program(name), hosts()) else {
        return;
    };
    let alone = ash.command("env").run(command).exits(0);
    assert_eq!(interfaces_in(&alone.stdout), INTERFACES);
    for (arguments, chosen) in [
        ("--local-rank 0", "fab1"),
        ("--local-rank 1", "fab2"),
        ("--mca transport_nic_exclude fab1,fab2", "fab10"),
    ] {
        let ran = mca_info_in(&ash).run(&format!("exec {arguments} -- {command}"));
        assert_eq!(interfaces_in(&ran.exits(0).stdout), [chosen]);
    }
}

#[test]
fn ucx_info_uses_the_chosen_interface() {
    sees_only_the_chosen_interface("ucx_info -p -w -e -u t -P inter");
}

#[test]
fn fi_info_lists_the_chosen_interface() {
    sees_only_the_chosen_interface("fi_info");
}

#[test]
fn libfabrics_other_providers_stay_visible() {
    let (Some(_), Some((ash, _elm))) = (program("fi_info"), hosts()) else {
        return;
    };
    let ran = mca_info_in(&ash).run("exec -- fi_info -p shm");
    ran.exits(0).prints("provider: shm");
}

#[test]
fn ucx_uses_a_bridge_an_ipv6_address_or_what_its_file_says() {
    let (Some(_), Some((ash, _elm))) = (program("ucx_info"), hosts()) else {
        return;
    };
    ash.run("ip link add br0 up type bridge; ip link set fab2 master br0");
    ash.address("br0", "10.61.0.1/24");
    ash.address("br0", "fd00::1/64");
    let report = "-- ucx_info -p -w -e -u t -P inter -c";
    let settings = "--mca transport_nic_include br0 --mca transport_addr_family ipv6";
    let ran = mca_info_in(&ash).run(&format!("exec {settings} {report}"));
    ran.exits(0)
        .prints("tcp/br0")
        .prints("UCX_TCP_AF_PRIO=inet6\n");

    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("ucx.conf"), "UCX_NET_DEVICES=fab10\n").unwrap();
    let ran = mca_info_in(&ash)
        .env("HOME", home.path())
        .run(&format!("exec {report}"));
    assert_eq!(interfaces_in(&ran.exits(0).stdout), ["fab10"]);
}

#[test]
fn a_job_on_one_host_needs_no_network() {
    let (Some(_), Some(alone)) = (program("mpirun"), Namespace::new()) else {
        return;
    };
    let job = [
        "-n",
        "2",
        BINARY,
        "exec",
        "--",
        "printenv",
        "GLOO_SOCKET_IFNAME",
    ];
    assert_eq!(mpirun(&alone).args(job).run("").exits(0).stdout, "lo\nlo\n");
}

fn mpirun(host: &Namespace) -> Command {
    let mut command = host.command("timeout");
    command.args("60 mpirun --allow-run-as-root --oversubscribe --bind-to none".split(' '));
    command
}

#[test]
fn an_mpirun_with_its_own_exclude_list_still_starts() {
    let (Some(_), Some((ash, _elm))) = (program("mpirun"), hosts()) else {
        return;
    };
    let job = "mpirun --allow-run-as-root -n 1 --mca btl_tcp_if_exclude lo,docker0 ompi_info --param btl tcp";
    let ran = mca_info_in(&ash).run(&format!("exec -- timeout 60 {job}"));
    let ran = ran.exits(0).prints("lo,docker0");
    assert_eq!(interfaces_in(&ran.stdout), [""; 0]);
}

#[test]
fn under_mpirun_each_rank_gets_its_own_interface() {
    let (Some(_), Some((ash, _elm))) = (program("mpirun"), hosts()) else {
        return;
    };
    let report = "echo $OMPI_COMM_WORLD_RANK $UCX_NET_DEVICES $OMPI_MCA_btl_tcp_if_include";
    let job = ["-n", "3", BINARY, "exec", "--", "sh", "-c", report];
    let ran = mpirun(&ash).args(job).run("").exits(0);
    let lines: BTreeSet<_> = ran.stdout.lines().collect();
    assert_eq!(
        lines,
        ["0 fab1 fab1", "1 fab2 fab2", "2 fab10 fab10"].into()
    );
}

#[test]
fn an_mpi_programs_messages_cross_the_chosen_interface() {
    let (Some(mpicc), Some((ash, elm))) = (program("mpicc"), hosts()) else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let exchange = folder.path().join("exchange");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/export/exchange.c");
    Command::new(mpicc)
        .arg(source)
        .arg("-o")
        .arg(&exchange)
        .run("")
        .exits(0);

    // Stands in for ssh: it drops the host name, and runs the rest on the other host.
    let agent = folder.path().join("agent");
    let enter = format!(
        "shift; exec ip netns exec {} unshare -u sh -c \"hostname elm; $*\"",
        elm.name()
    );
    std::fs::write(&agent, enter).unwrap();
    let mut job = mpirun(&ash);
    for name in ["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"] {
        job.env(name, format!("sh {}", agent.display()));
    }
    job.args("--host localhost,10.60.1.2 --mca pml ob1 --mca btl self,tcp".split(' '));
    job.args([
        BINARY,
        "exec",
        "--mca",
        "transport_nic_exclude",
        "fab1",
        "--",
    ]);
    let ran = job.arg(exchange).run("").exits(0);
    ran.prints("0 heard from 1").prints("1 heard from 0");

    let carried_it = |name: &&str| {
        let counter = format!("/sys/class/net/{name}/statistics/tx_bytes");
        let bytes = ash.command("cat").run(&counter).stdout;
        bytes.trim().parse::<u64>().unwrap() > 200_000
    };
    let used: Vec<_> = INTERFACES.into_iter().filter(carried_it).collect();
    // Of networks with no route between them, every host takes the lowest subnet.
    assert_eq!(used, ["fab10"]);
}
