"""One process group's endpoint."""

import atexit
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from torch import Tensor
from torch.distributed import ReduceOp, Store

from .. import Context, Error, UsageError
from .._exit import is_failing
from .meeting import meet
from .tensors import ELEMENTS, StandIns, lend, lend_all, write_back
from .work import Follower, Work, failure

_REDUCTIONS = {
    ReduceOp.SUM: "sum",
    ReduceOp.PRODUCT: "product",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.AVG: "average",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}
#: At exit, how long collectives that nobody has waited for may still take.
_EXIT_SECONDS = 2


class Part(NamedTuple):
    """One collective's tensors. Counts are in rows."""

    source: Tensor | list[Tensor] | None
    target: Tensor | list[Tensor] | None
    source_rows: Sequence[int] = ()
    target_rows: Sequence[int] = ()


def _counts(tensor: Any, rows: Sequence[int], element: str) -> list[int]:
    row = tensor.numel() // max(len(tensor), 1) * (tensor.itemsize if element == "u8" else 1)
    return [count * row for count in rows]


class Session:
    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        self.rank, self.size, self.seconds = rank, size, timeout.total_seconds()
        self.endpoint = Context()._native.join_through(rank, size, meet(store, rank, size, self.seconds))
        self._group = self.endpoint._group("torch", range(size))
        # A receive may rightly wait for ever, and must hold up no future.
        self._messages = Follower(lambda work: work.see_through(None))
        self._collectives, self.is_closed = Follower(Work.finish), False
        atexit.register(self._exit)
        # Rank 0 may have the store, which must outlast the others' reading.
        self.run("barrier", [Part(None, None)], [], None)

    def run(
        self, kind: str, parts: list[Part], result: list[Tensor], options: Any, root: int = 0
    ) -> Work | None:
        """None if it has been waited for, as one with no options is."""
        seconds = self.seconds
        if options is not None and (own := options.timeout.total_seconds()) > 0:
            seconds = own
        stand_ins: StandIns = []
        try:
            reduction = self._reduction(options) if "reduce" in kind else "sum"
            # The root's vector is only read in a broadcast, and the others' in a reduce.
            is_written = kind != ("broadcast" if self.rank == root else "reduce")
            calls = [self._call(kind, reduction, root, it, stand_ins if is_written else None) for it in parts]
        except ValueError:
            self._group.count_refusal()
            raise
        try:
            if options is not None and options.asyncOp:
                requests = [self._group.start(*call) for call in calls]
                return self._collectives.add(Work(kind, requests, result, stand_ins, seconds))
            for call in calls:
                self._group.run(*call, seconds)
        except UsageError:
            raise
        except Error as error:
            raise failure(kind, error, seconds) from error
        write_back(stand_ins)
        return None

    @staticmethod
    def _reduction(options: Any) -> str:
        if not (name := _REDUCTIONS.get(options.reduceOp.op)):
            raise ValueError(f'the backend "mca" has no {options.reduceOp.op}')
        return name

    def _call(
        self, kind: str, reduction: str, root: int, part: Part, stand_ins: StandIns | None
    ) -> tuple[Any, Any, Any, Any, Any]:
        source, target, source_rows, target_rows = part
        dtype = None
        for side in source, target:
            for tensor in side if isinstance(side, list) else () if side is None else (side,):
                if tensor.dtype is not (dtype := dtype or tensor.dtype):
                    raise ValueError(
                        f"the tensors of {kind} must be of one type, not {dtype} and {tensor.dtype}"
                    )
        for side, rows in ((source, source_rows), (target, target_rows)) if kind == "alltoallv" else ():
            if isinstance(side, Tensor) and not rows and len(side) % self.size:
                raise ValueError(f"{self.size} ranks cannot share {len(side)} rows equally; give split sizes")
        element = ELEMENTS.get(dtype, "u8") if dtype else "u8"
        if "reduce" in kind and dtype not in ELEMENTS:
            if not (dtype and dtype.is_complex and reduction in ("sum", "average")):
                raise ValueError(f'the backend "mca" cannot take the {reduction} of {dtype}')
            element = ELEMENTS[dtype.to_real()]
        return (
            (kind, element, reduction, root),
            lend_all(source),
            _counts(source, source_rows, element) if source_rows else None,
            lend_all(target, stand_ins),
            _counts(target, target_rows, element) if target_rows else None,
        )

    def send(self, tensor: Tensor, peer: int, tag: int) -> Work:
        request = self.endpoint.isend(peer, tag % (1 << 64), lend(tensor))
        return self._messages.add(Work("send", [request], [tensor], [], self.seconds))

    def recv(self, tensor: Tensor, peer: int | None, tag: int) -> Work:
        stand_ins: StandIns = []
        request = self.endpoint.irecv(peer, tag % (1 << 64), lend(tensor, stand_ins))
        return self._messages.add(Work("recv", [request], [tensor], stand_ins, self.seconds))

    def close(self) -> None:
        """Finishes the collectives that are under way, and the sends."""
        atexit.unregister(self._exit)
        self.is_closed = True
        self._collectives.stop()
        try:
            self.endpoint.close()
        finally:
            self._messages.stop()

    def abort(self) -> None:
        self.endpoint.abort()
        self.close()

    def _exit(self) -> None:
        # Its threads must end first, since one that Python ends beneath torch aborts the process.
        is_orderly = not is_failing() and self._collectives.stop(_EXIT_SECONDS)
        (self.close if is_orderly else self.abort)()
