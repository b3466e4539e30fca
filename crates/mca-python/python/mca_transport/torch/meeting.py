"""Finding a part of a group's store that no earlier process has used."""

import secrets
import time
from datetime import timedelta

from torch.distributed import DistStoreError, PrefixStore, Store

_POLL_SECONDS = 0.005


def meet(store: Store, rank: int, size: int, seconds: float) -> Store:
    """A store keeps the keys of restarted workers, and hosts may count restarts differently."""
    meeting = _welcome(store, size, seconds) if rank == 0 else _knock(store, rank, seconds)
    return PrefixStore(f"mca/{meeting}", store)


def _knock(store: Store, rank: int, seconds: float) -> str:
    def wait_for(key: str) -> bytes:
        # The store's own timeout is that of the first group.
        store.wait([key], timedelta(seconds=seconds))
        return store.get(key)

    knock = secrets.token_hex(8)
    store.set(f"mca/knock/{rank}", knock)
    try:
        meeting = wait_for(f"mca/answer/{knock}").decode()
        store.set(f"mca/{meeting}/here/{rank}", "")
        wait_for(f"mca/{meeting}/complete")
    except RuntimeError as error:
        raise DistStoreError(
            f"not every rank made this group within {seconds:g} s; rank 0 says which"
        ) from error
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
    store.set(f"mca/{meeting}/complete", "")
    return meeting
