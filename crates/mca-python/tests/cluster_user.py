"""The client of test_dask_cluster, on the scheduler's host."""

import asyncio
import ctypes
import gc
import itertools
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, Worker

seeds = itertools.count()


def compute(client, meanwhile=lambda: None):
    """A rechunk and a shuffle, each held against NumPy's or pandas's own result."""
    random, before = np.random.default_rng(next(seeds)), carried("eth0") + carried("eth1")
    array = random.integers(1000, size=(2048, 2048))
    frame = pd.DataFrame({"key": random.integers(500, size=400_000), "value": np.arange(400_000)})
    columns = da.from_array(array, chunks=(128, -1)).rechunk((-1, 128)).sum(axis=0)
    shuffled = dd.from_pandas(frame, npartitions=8).shuffle("key")
    sums = shuffled.map_partitions(lambda part: part.groupby("key").value.sum())
    futures = [client.compute(columns), client.compute(sums)]
    while carried("eth0") + carried("eth1") < before + (4 << 20):
        time.sleep(0.002)
    meanwhile()
    columns, sums = client.gather(futures)
    assert np.array_equal(columns, array.sum(axis=0))
    assert sums.sort_index().equals(frame.groupby("key").value.sum())


def carried(nic):
    return sum(int(it.read_text()) for it in Path("/sys/class/net", nic, "statistics").glob("?x_bytes"))


def set_link(nic, state):
    subprocess.run(["ip", "link", "set", nic, state], check=True)


async def paths(addresses, dask_worker):
    found = {}
    for address in set(addresses) - {dask_worker.address}:
        comm = await dask_worker.rpc.connect(address)
        lane = comm.extra_info["lanes"][0]
        found[address] = (lane["transport"], lane["nic"])
        dask_worker.rpc.reuse(address, comm)
    return found


def visit(scheduler, neighbour):
    """A worker that comes, meets another, and goes. Every other one says no goodbye."""

    async def main():
        async with Worker(scheduler, nthreads=1, dashboard=False, silence_logs=50) as worker:
            await worker.rpc(neighbour).identity()
            if os.getpid() % 2:
                os._exit(0)

    asyncio.run(main())


def holdings():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    sizes = [it.size for it in process.memory_maps(grouped=False) if "mca-shm" in it.path]
    bells = sizes.count(mmap.PAGESIZE)
    has_own_bell = any("mca-shm" in os.path.realpath(it) for it in Path("/proc/self/fd").iterdir())
    return {
        "descriptors": process.num_fds() - has_own_bell,
        "rings": len(sizes) - bells,
        "bells": bells,
        "MiB": process.memory_info().rss / 2**20,
    }


def churn(client, scheduler, neighbour, count):
    """What the scheduler and that worker hold after so many visits."""
    starter = multiprocessing.get_context("forkserver")
    routes = dask.config.get("distributed.worker.http.routes")
    starter.set_forkserver_preload(["dask.array", "dask.dataframe", "mca_transport.dask", *routes])
    for _ in range(count // 4):
        visitors = [starter.Process(target=visit, args=(scheduler, neighbour)) for _ in range(4)]
        for visitor in visitors:
            visitor.start()
        for visitor in visitors:
            visitor.join()
            assert visitor.exitcode == 0
    while len(client.nthreads()) > 3:
        time.sleep(0.1)
    time.sleep(2)
    return [client.run_on_scheduler(holdings), client.run(holdings, workers=[neighbour])[neighbour]]


def main(scheduler):
    client = Client(scheduler, timeout=120)
    client.wait_for_workers(4)
    workers = sorted(client.nthreads())
    assert [address[:15] for address in workers] == 2 * ["mca://10.20.0.1"] + 2 * ["mca://10.20.0.2"]

    compute(client)
    for own, found in client.run(paths, workers).items():
        for other, path in found.items():
            assert path == (("shm", "memory") if own[:15] == other[:15] else ("tcp", "eth1")), (
                own,
                other,
                path,
            )
    assert carried("eth0") < carried("eth1") // 100
    print(f"{carried('eth1')} bytes crossed the fast network, and {carried('eth0')} the addresses' own")

    victim = client.run(os.getpid, workers=workers[-1:])[workers[-1]]
    compute(client, lambda: os.kill(victim, signal.SIGKILL))
    assert sorted(client.nthreads()) == workers[:3]

    before = churn(client, scheduler, workers[0], 20)
    after = churn(client, scheduler, workers[0], 200)
    print(f"the scheduler and a worker held {before}, and after 200 workers {after}")
    for first, last in zip(before, after, strict=True):
        assert last["descriptors"] <= first["descriptors"] and last["rings"] <= first["rings"]
        # Its own bell, and that of each peer that is still there, is mapped when first needed.
        assert last["bells"] <= 1 + last["rings"] // 2
        # Dask keeps a log of the workers that it has had.
        assert last["MiB"] < first["MiB"] + 8

    # First the network of the addresses, and then that of the data.
    for nic in ("eth0", "eth1"):
        compute(client, lambda nic=nic: set_link(nic, "down"))
        assert sorted(client.nthreads()) == workers[:3]
        set_link(nic, "up")
        time.sleep(1)
    client.close()


if __name__ == "__main__":
    main(sys.argv[1])
