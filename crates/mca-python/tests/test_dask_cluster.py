"""A Dask cluster on two hosts, which are network namespaces with a slow network and a fast one."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SCHEDULER = "mca://10.20.0.1:8786"


def test_a_cluster_computes_through_a_death_two_cuts_and_200_workers(hosts, tmp_path, monkeypatch):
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
