"""Swapping cards through a group's store."""

import itertools
import secrets
import time
from collections.abc import Callable

from torch.distributed import DistStoreError, Store

_POLL_SECONDS = 0.005


def exchange(store: Store, rank: int, size: int, seconds: float) -> Callable[[bytes], list[bytes]]:
    """An all-gather of bytes."""
    meeting, rounds = (
        (_welcome(store, size, seconds) if rank == 0 else _knock(store, rank)),
        itertools.count(),
    )

    def all_gather(own: bytes) -> list[bytes]:
        prefix = f"mca/{meeting}/{next(rounds)}/"
        store.set(f"{prefix}{rank}", own)
        return store.multi_get([f"{prefix}{other}" for other in range(size)])

    return all_gather


# A store keeps the keys of workers that have been restarted, and hosts may count restarts differently. So
# ranks first agree on a new prefix, by keys that no earlier process can have used.
def _knock(store: Store, rank: int) -> str:
    knock = secrets.token_hex(8)
    store.set(f"mca/knock/{rank}", knock)
    meeting = store.get(f"mca/answer/{knock}").decode()
    store.set(f"mca/{meeting}/here/{rank}", "")
    return meeting


def _welcome(store: Store, size: int, seconds: float) -> str:
    meeting, absent, deadline = secrets.token_hex(8), list(range(1, size)), time.monotonic() + seconds
    while absent := [rank for rank in absent if not store.check([f"mca/{meeting}/here/{rank}"])]:
        if time.monotonic() > deadline:
            raise DistStoreError(f"ranks {absent[:20]} did not make this group within {seconds:g} s")
        for rank in absent:
            if store.check([f"mca/knock/{rank}"]):
                store.set(f"mca/answer/{store.get(f'mca/knock/{rank}').decode()}", meeting)
        time.sleep(_POLL_SECONDS)
    return meeting
