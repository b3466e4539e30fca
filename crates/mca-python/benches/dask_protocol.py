"""Prints a protocol's median seconds: for echoes of 100 B, 1 MiB and 64 MiB, a transpose and a rechunk.

python dask_protocol.py mca|tcp
"""

import logging
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from distributed.comm import Comm, connect, listen
from distributed.protocol import to_serialize


async def start_echo(protocol: str) -> str:
    async def echo(comm: Comm) -> None:
        while (array := await comm.read()) is not None:
            await comm.write(to_serialize(array))

    return str((await listen(f"{protocol}://127.0.0.1", echo)).contact_address)


async def time_echoes(address: str, size: int, count: int) -> float:
    comm, array, times = await connect(address), np.ones(size, "u1"), []
    for _ in range(count):
        start = time.perf_counter()
        await comm.write(to_serialize(array))
        await comm.read()
        times.append(time.perf_counter() - start)
    await comm.write(None)
    await comm.close()
    return statistics.median(times)


def time_job(job: Callable[[Any], Any]) -> float:
    times = []
    for _ in range(9):
        array = da.random.default_rng().random((4096, 4096), chunks=1024).persist()
        wait(array)
        start = time.perf_counter()
        wait(job(array).persist())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(protocol: str) -> None:
    quiet: dict[str, Any] = {"dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        LocalCluster(protocol=protocol, n_workers=2, threads_per_worker=1, **quiet) as cluster,
        Client(cluster) as client,
    ):
        first, second = client.nthreads()
        address = client.run(start_echo, protocol, workers=[first])[first]
        for size, count in ((100, 1000), (1 << 20, 200), (64 << 20, 11)):
            print(client.run(time_echoes, address, size, count, workers=[second])[second])
        print(time_job(lambda x: (x + x.T).sum()))
        print(time_job(lambda x: x.rechunk((4096, 256), method="tasks")))


if __name__ == "__main__":
    main(sys.argv[1])
