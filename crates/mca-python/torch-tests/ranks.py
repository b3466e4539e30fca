"""Runs a function on several ranks. They are forked, since importing torch takes seconds."""

import multiprocessing
import os
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist


def on_ranks(program, size=3, backend="mca", seconds=60, codes=None):
    def main(rank, store):
        torch.set_num_threads(1)
        options = {"rank": rank, "world_size": size, "timeout": timedelta(seconds=seconds)}
        dist.init_process_group(backend, f"file://{store}", **options)
        program(rank, size)
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [
            fork.Process(target=main, args=(rank, os.path.join(folder, "store"))) for rank in range(size)
        ]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join()
        finally:
            for process in ranks:
                process.kill()
    assert [process.exitcode for process in ranks] == (codes or [0] * size)
