"""Torch's calls, as collectives. Torch gives each tensor in a list of one."""

import contextlib
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import Error
from .session import Part, Session
from .work import Work, failure

Tensors = list[Tensor]
#: The tag space of a monitored barrier.
_MONITOR = 1


class Calls:
    _session: Session

    def barrier(self, opts: Any) -> Work | None:
        return self._session.run("barrier", [Part(None, None)], [], opts)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._session.run(
            "broadcast", [Part(None, it) for it in tensors], tensors, opts, opts.rootRank
        )

    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._session.run("reduce", [Part(None, it) for it in tensors], tensors, opts, opts.rootRank)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work | None:
        if tensors and tensors[0].is_sparse:
            return self.allreduce_sparse(tensors, opts)
        return self._session.run("allreduce", [Part(None, it) for it in tensors], tensors, opts)

    allreduce_coalesced = allreduce

    def allreduce_sparse(self, tensors: Tensors, opts: Any) -> Work | None:
        """Every rank gathers all the entries, and adds them up."""
        session = self._session
        if opts.reduceOp.op != dist.ReduceOp.SUM:
            raise ValueError('the backend "mca" can only sum sparse tensors')
        for tensor in tensors:
            own, counts = tensor.detach().coalesce(), torch.empty(session.size, dtype=torch.int64)
            session.run("allgather", [Part(torch.tensor([own._nnz()]), counts)], [], None)
            rows, entries = counts.tolist(), (own.indices().T, own.values())
            places, values = (it.new_empty(sum(rows), *it.shape[1:]) for it in entries)
            parts = [Part(entries[0], places, (), rows), Part(entries[1], values, (), rows)]
            session.run("allgather", parts, [], None)
            with torch.no_grad():
                tensor.copy_(
                    torch.sparse_coo_tensor(places.T, values, own.shape, check_invariants=True).coalesce()
                )
        return session.run("allreduce", [], tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        return self._session.run("allgather", _pairs(inputs, outputs), outputs[0], opts)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        by_input = [list(it) for it in zip(*outputs, strict=True)]
        return self._session.run(
            "allgather", _pairs(inputs, by_input), [it for row in outputs for it in row], opts
        )

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self._session.run("allgather", [Part(input, output)], [output], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        return self._session.run("allgather", _pairs(inputs, outputs), outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        every = outputs[0] if outputs else []
        return self._session.run("gather", [Part(inputs[0], every)], every, opts, opts.rootRank)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self._session.run("gather", [Part(input, output)], [output], opts, opts.rootRank)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        part = Part(inputs[0] if inputs else None, outputs[0])
        return self._session.run("scatter", [part], outputs, opts, opts.rootRank)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors] | Tensors, opts: Any) -> Work | None:
        return self._session.run("reduce_scatter", _pairs(inputs, outputs), outputs, opts)

    reduce_scatter_single_coalesced = reduce_scatter

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self._session.run("reduce_scatter", [Part(input, output)], [output], opts)

    # Torch lets one rank give splits where another gives none.
    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Any
    ) -> Work | None:
        return self._session.run("alltoallv", [Part(input, output, input_rows, output_rows)], [output], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        return self._session.run("alltoallv", [Part(inputs, outputs)], outputs, opts)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._session.send(tensors[0], peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._session.recv(tensors[0], peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._session.recv(tensors[0], None, tag)

    def monitored_barrier(self, timeout: Any, wait_all_ranks: bool = False) -> None:
        """Rank 0 hears from each rank, and names all that do not come."""
        session, endpoint = self._session, self._session.endpoint
        seconds = (timeout if isinstance(timeout, timedelta) else timeout.timeout).total_seconds()
        if session.rank:
            try:
                endpoint.send(0, 0, b"", comm=_MONITOR)
                verdict = endpoint.recv_bytes(0, 0, comm=_MONITOR, timeout=session.seconds).data
            except Error as error:
                raise failure("monitored_barrier", error, session.seconds) from error
        else:
            deadline, present = time.monotonic() + seconds, []
            for peer in range(1, session.size):
                with contextlib.suppress(Error):
                    endpoint.recv_bytes(peer, 0, comm=_MONITOR, timeout=max(deadline - time.monotonic(), 0))
                    present.append(peer)
            absent = sorted(set(range(1, session.size)).difference(present))
            verdict = f"ranks {absent} did not pass monitored_barrier in {seconds:g} s".encode() * bool(
                absent
            )
            for peer in present:
                endpoint.send(peer, 0, verdict, comm=_MONITOR)
        if verdict:
            raise dist.DistBackendError(f"mca: {verdict.decode()}")

    def set_timeout(self, timeout: timedelta) -> None:
        self._session.seconds = timeout.total_seconds()

    def shutdown(self) -> None:
        self._session.close()

    def abort(self) -> None:
        self._session.abort()


def _pairs(inputs: list[Any], outputs: list[Any]) -> list[Part]:
    return [Part(source, target) for source, target in zip(inputs, outputs, strict=True)]
