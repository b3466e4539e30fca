"""A Dask cluster on two hosts, which are network namespaces with a slow network and a fast one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import missing, program, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SCHEDULER = "mca://10.20.0.1:8786"


@pytest.fixture
def hosts():
    names = [f"mca-{os.getpid()}-{name}" for name in ("ash", "elm")]
    if subprocess.run([program("ip"), "netns", "add", names[0]]).returncode:
        missing("root, to make network namespaces")
    try:
        run("ip", "netns", "add", names[1])
        for net, rate in enumerate(("1gbit", "10gbit")):
            nic = f"eth{net}"
            run("ip", "-n", names[0], "link", "add", nic, "type", "veth", "peer", nic, "netns", names[1])
            for number, host in enumerate(names, 1):
                run("ip", "-n", host, "address", "add", f"10.2{net}.0.{number}/24", "dev", nic)
                run("ip", "-n", host, "link", "set", nic, "up")
                run("ip", "-n", host, "link", "set", "lo", "up")
                shaper = ["tbf", "rate", rate, "burst", "1mb", "latency", "100ms"]
                run("tc", "-n", host, "qdisc", "add", "dev", nic, "root", *shaper)
        yield names
    finally:
        for host in names:
            subprocess.run(["ip", "netns", "delete", host])


def test_a_cluster_computes_through_a_death_two_cuts_and_200_workers(hosts, tmp_path, monkeypatch):
    monkeypatch.delenv("MCA_transport")
    monkeypatch.delenv("MCA_transport_nic_include")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    worker = ["dask", "worker", SCHEDULER, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    commands = [(hosts[0], ["dask", "scheduler", "--host", SCHEDULER, "--no-dashboard"])]
    commands += [(host, worker) for host in hosts for _ in range(2)]
    with open(tmp_path / "log", "w") as log:
        processes = [
            subprocess.Popen(["ip", "netns", "exec", host, *words], stdout=log, stderr=log)
            for host, words in commands
        ]
    try:
        script = Path(__file__).with_name("cluster_user.py")
        print(run("ip", "netns", "exec", hosts[0], sys.executable, script, SCHEDULER, timeout=550))
    except BaseException:
        print((tmp_path / "log").read_text()[-4000:])
        raise
    finally:
        for process in processes:
            process.kill()
            process.wait()
