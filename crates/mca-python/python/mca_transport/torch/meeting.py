"""Finding a part of a group's store that no earlier process has used."""

import secrets
import time

from torch.distributed import DistStoreError, PrefixStore, Store

_POLL_SECONDS = 0.005


def meet(store: Store, rank: int, size: int, seconds: float) -> Store:
    """A store keeps the keys of restarted workers, and hosts may count restarts differently."""
    meeting = _welcome(store, size, seconds) if rank == 0 else _knock(store, rank)
    return PrefixStore(f"mca/{meeting}", store)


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
