"""At rank 0, prints a backend's median microseconds for each of `calls`. It is one of two ranks.

python torch_backend.py mca|gloo
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import nn

MIB = (1 << 20) // 4


def training_step() -> Callable[[], None]:
    """Its 32 MiB of gradients take little computing."""
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(2048, 2048), nn.Linear(2048, 2048)), bucket_cap_mb=8
    )
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(4, 2048)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def calls() -> Iterator[tuple[Callable[[], object], int]]:
    """Each with how many make a batch."""
    short, own, both, back, long = (torch.zeros(count) for count in (1, MIB, 2 * MIB, 2 * MIB, 64 * MIB))
    parts, roots = list(both.chunk(2)), itertools.cycle([0, 1])
    yield dist.barrier, 100
    yield lambda: dist.all_reduce(short), 100
    yield lambda: dist.all_reduce(own), 20
    yield lambda: dist.all_reduce(long), 1
    yield lambda: dist.all_gather(parts, own), 20
    yield lambda: dist.broadcast(own, next(roots)), 20
    yield lambda: dist.all_to_all_single(back, both), 20
    yield training_step(), 3


def main(backend: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group(backend)
    for call, count in calls():
        times = []
        for _ in range(10):
            start = time.perf_counter()
            for _ in range(count):
                call()
            times.append((time.perf_counter() - start) / count)
        if dist.get_rank() == 0:
            print(statistics.median(times[1:]) * 1e6)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
