"""The classes that torch is given. All that they derive from is private to torch."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend

from .calls import Calls
from .session import Session


class McaBackend(Calls, Backend):
    """What C++ calls. Alone, it leaves other devices to other backends, but C++ then wraps its works."""

    # Reading one that is inherited crashes.
    supports_coalescing = supports_splitting = supports_time_estimate = False
    supports_shrinking = supports_reconfigure = supports_window = False

    def __init__(self, session: Session, name: str) -> None:
        Backend.__init__(self, session.rank, session.size)
        self._session, self._name = session, name

    @property
    def options(self) -> Backend.Options:
        return Backend.Options(self._name, timedelta(seconds=self._session.seconds))

    def getBackendName(self) -> str:
        return self._name


class McaProcessGroup(Calls, dist.ProcessGroup):  # type: ignore[misc]
    """Python's calls reach this with no detour through C++."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        dist.ProcessGroup.__init__(self, store, rank, size)
        self._session = Session(store, rank, size, timeout)
        # C++ does not keep its Python half alive.
        self._backend = McaBackend(self._session, "mca")
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, self._backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def getBackendName(self) -> str:
        return "mca"


def _with_short_forms(full: Callable[..., Any], short: Callable[..., Any]) -> Callable[..., Any]:
    """Torch's own method turns a short call, as with a bare tensor or no options, into the full one."""

    def call(*arguments: Any, **named: Any) -> Any:
        is_full = hasattr(named.get("opts", arguments[-1]), "asyncOp")
        return (full if is_full else short)(*arguments, **named)

    return call


for _name, _full in vars(Calls).items():
    if "opts" in getattr(_full, "__annotations__", ()) and hasattr(dist.ProcessGroup, _name):
        setattr(McaProcessGroup, _name, _with_short_forms(_full, getattr(dist.ProcessGroup, _name)))

#: Those that torch has no Python reference to.
_bare: list[McaBackend] = []


def _create_bare(store: dist.Store, rank: int, size: int, timeout: timedelta) -> McaBackend:
    _bare[:] = [it for it in _bare if not it._session.is_closed]
    _bare.append(McaBackend(Session(store, rank, size, timeout), "mca_cpu"))
    return _bare[-1]


def register() -> None:
    dist.Backend.register_backend("mca", McaProcessGroup, devices=["cpu"])
    dist.Backend.register_backend("mca_cpu", _create_bare, devices=["cpu"])
