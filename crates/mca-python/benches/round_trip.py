"""Prints the microseconds of a blocking round trip of a NumPy array between two ranks, for each size.

mpirun -n 2 python round_trip.py mca|mpi4py BYTES...
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Trips = Callable[[NDArray[np.float64], int], None]


def by_mca() -> tuple[int, Trips]:
    import mca_transport

    endpoint = mca_transport.join()
    rank = endpoint.rank

    def trips(array: NDArray[np.float64], count: int) -> None:
        for _ in range(count):
            if rank == 0:
                endpoint.send(1, 0, array)
                endpoint.recv(1, 0, array)
            else:
                endpoint.recv(0, 0, array)
                endpoint.send(0, 0, array)

    return rank, trips


def by_mpi4py() -> tuple[int, Trips]:
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    rank = world.rank

    def trips(array: NDArray[np.float64], count: int) -> None:
        for _ in range(count):
            if rank == 0:
                world.Send(array, 1, 0)
                world.Recv(array, 1, 0)
            else:
                world.Recv(array, 0, 0)
                world.Send(array, 0, 0)

    return rank, trips


def main() -> None:
    rank, trips = {"mca": by_mca, "mpi4py": by_mpi4py}[sys.argv[1]]()
    for size in map(int, sys.argv[2:]):
        array, count, times = np.ones(size // 8), max(4, 2_000_000 // (size + 2000)), []
        for _ in range(41):
            start = time.perf_counter()
            trips(array, count)
            times.append((time.perf_counter() - start) / count * 1e6)
        if rank == 0:
            print(statistics.median(times))


if __name__ == "__main__":
    main()
