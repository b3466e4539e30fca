//! `env` and `exec`.

mod fabrics;
mod networks;
mod pinning;
mod programs;
mod yielding;

use std::net::IpAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use mca_core::machine::{Cidr, Fabric, Gid, GidKind, Nic, PortState};
use mca_topo::Snapshot;
use serde_json::{Value, json};

use crate::support::{Ran, Run, cluster_host, example_machine, mca_info, save};

fn settings(machine: &Path, arguments: &str) -> Value {
    let ran = mca_info().run_on(machine, &format!("env --json {arguments}"));
    ran.exits(0).json()
}

fn run_on(host: &Snapshot, arguments: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    mca_info().run_on(&save(folder.path(), "host.json", host), arguments)
}

/// What `env` sets under these variables, given as `NAME=VALUE` between spaces, and what it warns of.
fn given(host: &Snapshot, variables: &str, arguments: &str) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = mca_info();
    command.env("HOME", folder.path());
    command.envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
    let file = save(folder.path(), "host.json", host);
    let ran = command
        .run_on(&file, &format!("env --json {arguments}"))
        .exits(0);
    (ran.json(), ran.stderr)
}

/// The variables of one of `here` ranks on each of `hosts` hosts.
fn rank(local_rank: u32, here: u32, hosts: u32) -> String {
    let size = here * hosts;
    format!("RANK={local_rank} LOCAL_RANK={local_rank} LOCAL_WORLD_SIZE={here} WORLD_SIZE={size}")
}

/// A RoCE port whose address is in slot 3.
fn roce(number: u32, address: &str) -> Nic {
    let port = Nic::rdma(&format!("rd{number}"), 1, Fabric::Roce);
    let mut nic = addressed(port, &format!("rail{number}"), address);
    add_gid(&mut nic, 3, address);
    nic
}

fn add_gid(nic: &mut Nic, index: u32, address: &str) {
    let value = match address.parse::<Cidr>().unwrap().address() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    nic.rdma
        .as_mut()
        .unwrap()
        .gids
        .push(Gid::new(index, value, GidKind::V2));
}

fn host_with(nics: impl IntoIterator<Item = Nic>) -> Snapshot {
    let mut host = cluster_host(1);
    host.machine.nics = nics.into_iter().collect();
    host
}

fn addressed(mut nic: Nic, interface: &str, address: &str) -> Nic {
    nic.interface = Some(interface.to_owned());
    nic.addresses.push(address.parse().unwrap());
    nic.state = PortState::Up;
    nic
}

fn ethernet(name: &str, address: &str) -> Nic {
    addressed(Nic::interface(name), name, address)
}

#[test]
fn each_library_gets_its_own_syntax() {
    let of = |library| {
        settings(
            &example_machine(),
            &format!("--gpu 9a:00.0 --for {library}"),
        )
    };
    assert_eq!(of("ucx"), json!({"UCX_NET_DEVICES": "mlx5_2:1"}));
    assert_eq!(of("gloo"), json!({"GLOO_SOCKET_IFNAME": "ib2"}));
    let ofi = json!({
        "FI_PROVIDER": "verbs",
        "FI_VERBS_DEVICE_NAME": "mlx5_2",
        "FI_VERBS_IFACE": "ib2",
        "FI_TCP_IFACE": "ib2",
    });
    assert_eq!(of("ofi"), ofi);
    let ompi = of("ompi");
    assert_eq!(ompi["OMPI_MCA_btl_tcp_if_include"], "ib2");
    assert_eq!(ompi["OMPI_MCA_btl_openib_if_include"], "mlx5_2:1");
    assert_eq!(ompi["UCX_NET_DEVICES"], "mlx5_2:1");
}

#[test]
fn nccl_gets_one_exact_list_for_the_node() {
    let expected = json!({
        "NCCL_IB_HCA": "=mlx5_0:1,mlx5_2:1,mlx5_3:1",
        "NCCL_SOCKET_IFNAME": "=ib0,ib2,ib3",
        "NCCL_SOCKET_FAMILY": "AF_INET",
    });
    for rank in ["--cpus 0", "--cpus 16 --local-rank 1", "--gpu ba:00.0"] {
        let arguments = format!("--for nccl --mca transport_nic_exclude ib1 {rank}");
        assert_eq!(settings(&example_machine(), &arguments), expected);
    }
}

#[test]
fn more_lanes_are_handed_on_when_asked_for() {
    let arguments = "--for ucx --cpus 16 --mca transport_max_rndv_lanes 2";
    let devices = &settings(&example_machine(), arguments)["UCX_NET_DEVICES"];
    assert_eq!(devices, "mlx5_2:1,mlx5_3:1");
}

#[test]
fn an_exclusion_reaches_every_library() {
    let host = host_with([
        addressed(
            Nic::rdma("rd0", 1, Fabric::InfiniBand),
            "ib0",
            "10.50.0.1/16",
        ),
        ethernet("eth0", "10.20.0.1/24"),
        ethernet("brx0", "172.30.0.1/16"),
    ]);
    let env = |settings| run_on(&host, &format!("env --mca {settings}")).exits(0);
    for list in ["transport_nic_exclude", "transport_tcp_if_exclude"] {
        let ran = env(format!("{list} brx0")).prints("UCX_NET_DEVICES=rd0:1\n");
        assert!(!ran.stdout.contains("brx0"), "{ran:?}");
    }
    for port in ["ib0", "rd0:1"] {
        let ran = env(format!("transport_nic_exclude brx0,{port}"))
            .prints("UCX_NET_DEVICES=eth0\n")
            .prints("FI_PROVIDER='^verbs,psm3'\n")
            .prints("NCCL_IB_DISABLE=1\n");
        let named = |name: &&str| ran.stdout.contains(name);
        assert_eq!(["brx0", "ib0", "rd0"].into_iter().find(named), None);
    }
    let ran = env("transport_tcp_if_exclude brx0 --mca transport_nic_exclude ib0".into());
    assert!(!ran.stdout.contains("brx0"), "{ran:?}");
}

#[test]
fn sockets_are_chosen_even_where_tcp_is_not_a_transport() {
    for transport in ["ofi", "ucx"] {
        let lists = "--mca transport_tcp_if_exclude ib0 --mca transport_require rdma";
        let arguments = format!("--cpus 0 --mca transport {transport} {lists}");
        let given = settings(&example_machine(), &arguments);
        assert_eq!(given["GLOO_SOCKET_IFNAME"], "ib1");
        assert_eq!(given["NCCL_SOCKET_IFNAME"], "=ib1,ib2,ib3");
    }
}

#[test]
fn a_library_that_its_parameters_keep_on_tcp_is_pointed_out() {
    for (setting, variable) in [
        ("ucx_enable_infiniband false", "UCX_NET_DEVICES=ib1"),
        (
            "ofi_provider_exclude verbs,psm3",
            "FI_PROVIDER='^verbs,psm3'",
        ),
    ] {
        let arguments = format!("env --mca transport_tcp_if_exclude ib0 --mca transport_{setting}");
        let ran = mca_info().run_on(&example_machine(), &arguments).exits(0);
        let ran = ran.prints(variable).prints("FI_TCP_IFACE=ib1");
        ran.complains("given TCP although mlx5_0:1 is usable");
    }
}

#[test]
fn a_librarys_own_parameters_count_even_where_tcp_wins() {
    let host = host_with([
        ethernet("eth0", "10.20.0.1/24"),
        ethernet("eth1", "10.21.0.1/24"),
    ]);
    let ucx = "--mca transport_ucx_net_devices eth1 --mca transport_ucx_tls tcp,self";
    run_on(&host, &format!("env --for ucx {ucx}"))
        .prints("export UCX_NET_DEVICES=eth1\nexport UCX_TLS=tcp,self\n");
    run_on(
        &host,
        "env --for ofi --mca transport_ofi_provider_include tcp;ofi_rxm",
    )
    .prints("export FI_PROVIDER='tcp;ofi_rxm'\n");
}

#[test]
fn libfabrics_own_fabrics_are_named_its_way() {
    let slingshot = |(name, cxi): (&str, &str)| {
        let mut nic = Nic::interface(name);
        (nic.fabric, nic.cxi) = (Fabric::Slingshot, Some(cxi.to_owned()));
        nic
    };
    let efa = |name| Nic::rdma(name, 1, Fabric::Efa);
    let omni_path = |name| Nic::rdma(name, 1, Fabric::OmniPath);
    for (nics, rank, node) in [
        (
            [("hsn0", "cxi1"), ("hsn1", "cxi0")].map(slingshot),
            "FI_CXI_DEVICE_NAME=cxi0\n",
            "=cxi1,cxi0\n",
        ),
        (
            ["efa_0", "efa_1"].map(efa),
            "FI_EFA_IFACE=efa_1",
            "=efa_0,efa_1\n",
        ),
        (
            ["hfi1_0", "hfi1_1"].map(omni_path),
            "FI_OPX_HFI_SELECT=1\n",
            "HFI_UNIT=1\n",
        ),
    ] {
        let host = host_with(nics.into_iter().chain([ethernet("eth0", "10.20.0.1/24")]));
        run_on(&host, "env --local-rank 1").exits(0).prints(rank);
        run_on(&host, "env --local-rank 1 --for nccl,ofi").prints(node);
        let ucx = run_on(&host, "env --for ucx");
        match host.machine.nics[0].fabric {
            Fabric::Efa => ucx.prints("=efa_0:1,efa_1:1,eth0\n"),
            _ => ucx.prints("=eth0\n").complains("given TCP"),
        };
    }
}

#[test]
fn a_library_with_nothing_to_use_fails_only_when_named() {
    let host = host_with([Nic::rdma("rd0", 1, Fabric::InfiniBand)]);
    run_on(&host, "env --for gloo")
        .exits(1)
        .complains("no IP interface");
    run_on(&host, "env")
        .exits(0)
        .prints("rd0:1")
        .complains("Gloo");
    let none = run_on(&host, "env --mca transport_nic_include rd9").exits(1);
    assert_eq!(none.stdout, "");
}

#[test]
fn a_shell_reads_any_name_back_unchanged() {
    for name in ["a'b", "$(echo)", "`x`;y", "a\\\"*~", "é !"] {
        let lines = run_on(&host_with([ethernet(name, "10.20.0.1/24")]), "env").exits(0);
        let script = r#"eval "$1"; printf %s "$NCCL_SOCKET_IFNAME""#;
        let mut shell = Command::new("sh");
        let read = shell.args(["-c", script, "sh", &lines.stdout]).run("");
        assert_eq!(
            (read.stdout, read.stderr),
            (format!("={name}"), String::new())
        );
    }
    for name in ["a,b", "^a", "a\nb"] {
        let host = host_with([ethernet(name, "10.20.0.1/24")]);
        run_on(&host, "env").exits(2).complains("cannot be written");
    }
}

#[test]
fn the_users_own_variable_is_kept_and_reported() {
    let run = |name, arguments: &str| {
        let mut command = mca_info();
        command
            .env(name, "mine")
            .args(["exec", "--machine"])
            .arg(example_machine());
        command.run(&format!("{arguments} -- env"))
    };
    run("UCX_NET_DEVICES", "")
        .prints("UCX_NET_DEVICES=mine\n")
        .prints("GLOO_SOCKET_IFNAME=ib0\n")
        .complains(r#"UCX_NET_DEVICES="mine" is already set"#);
    run("UCX_NET_DEVICES", "--mca mca_strict true").exits(1);
    let ran = run("OMPI_MCA_btl_tcp_if_exclude", "").complains("btl_tcp_if_exclude");
    assert!(!ran.stdout.contains("btl_tcp_if_include"), "{ran:?}");
}

#[test]
fn exec_becomes_the_program() {
    let exec = |command: &[&str]| {
        let mut exec = mca_info();
        exec.args(["exec", "--machine"])
            .arg(example_machine())
            .arg("--")
            .args(command);
        exec
    };
    let child = exec(&["sh", "-c", "echo $$ $0", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let expected = format!("{} --json\n", child.id());
    assert_eq!(
        child.wait_with_output().unwrap().stdout,
        expected.as_bytes()
    );
    let killed = exec(&["sh", "-c", "kill -PIPE $$"]).status().unwrap();
    assert_eq!(killed.signal(), Some(13));
    exec(&["sh", "-c", "exit 42"]).run("").exits(42);
    exec(&["/no/such/program"])
        .run("")
        .exits(127)
        .complains("/no/such/program");
    exec(&["/dev/null"]).run("").exits(126);
    exec(&[]).run("").exits(2);
}

#[test]
fn dask_follows_the_switches_on_any_hardware() {
    let dask = |host: &Snapshot, settings: &str| {
        let settings = settings.replace('+', "--mca transport_ucx_");
        run_on(host, &format!("env --for dask {settings}"))
    };
    let bare = host_with([]);
    let expected = json!({
        "create-cuda-context": true, "reuse-endpoints": false, "tcp": true, "infiniband": true,
        "nvlink": false, "rdmacm": null, "cuda-copy": true, "net-devices": "eth9",
        "interface": null, "host": null,
    });
    let given = "+enable_nvlink false +net_devices eth9";
    assert_eq!(
        dask(&bare, &format!("--json {given}")).exits(0).json(),
        expected
    );
    dask(&bare, given)
        .prints("export DASK_DISTRIBUTED__COMM__UCX__CUDA_COPY=True\n")
        .prints("export DASK_DISTRIBUTED_UCXX__CUDA_COPY=True\n")
        .prints("export UCX_NET_DEVICES=eth9\n");
    assert_eq!(
        dask(&bare, "--json +net_devices auto").json()["net-devices"],
        ""
    );
    dask(&bare, "--json +net_devices auto +enable_infiniband false").exits(2);

    let example = Snapshot::read(example_machine()).unwrap();
    let nearest = dask(
        &example,
        "--json --gpu ba:00.0 +net_devices auto +enable_tcp true",
    );
    assert_eq!(nearest.json()["net-devices"], "mlx5_3:1");
    dask(&example, "--gpu 9a:00.0").prints("export UCX_NET_DEVICES=mlx5_2:1\n");
    let workers = dask(&example, "--cpus 16")
        .prints("export UCX_NET_DEVICES=mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1\n");
    assert!(!workers.stdout.contains("CUDA_CONTEXT"), "{workers:?}");
    let plain = dask(&cluster_host(1), "--json").json();
    assert_eq!(plain["create-cuda-context"], Value::Null);
    assert_eq!(plain["interface"], "eno1");
}

#[test]
fn a_dask_worker_is_told_where_to_listen_unless_it_knows() {
    let mut nic = ethernet("eth0", "10.20.0.1/24");
    nic.addresses
        .extend(["10.60.0.1/24", "fd00::1/64"].map(|at| at.parse::<Cidr>().unwrap()));
    let folder = tempfile::tempdir().unwrap();
    let host = save(folder.path(), "host.json", &host_with([nic]));
    let exec = |settings: &str, command: &str| {
        let mut exec = mca_info();
        exec.args(["exec", "--for", "dask", "--machine"]).arg(&host);
        exec.run(&format!("{settings} -- echo {command}")).exits(0)
    };
    let (second, ipv6) = (
        "--mca transport_nic_include 10.60.0.0/24",
        "--mca transport_addr_family ipv6",
    );
    for (settings, given, run) in [
        (
            "",
            "/bin/dask worker s:1",
            "/bin/dask worker --interface eth0 s:1",
        ),
        (
            "",
            "dask cuda worker s:1",
            "dask cuda worker --interface eth0 s:1",
        ),
        (
            second,
            "dask-worker s:1",
            "dask-worker --host 10.60.0.1 s:1",
        ),
        (ipv6, "dask worker", "dask worker --host [fd00::1]"),
        ("", "dask worker --host=h", "dask worker --host=h"),
        ("", "dask scheduler", "dask scheduler"),
    ] {
        assert_eq!(exec(settings, given).stdout.trim(), run);
    }
    let mut users = mca_info();
    users
        .env("DASK_HOST", "fd00::9")
        .args(["exec", "--for", "dask", "--machine"])
        .arg(&host);
    let ran = users.run("-- echo dask worker").exits(0);
    assert_eq!(ran.stdout, "dask worker --host [fd00::9]\n");
    exec("", "python cluster.py").complains("`--interface eth0`");
}
