"""Collectives, with a thread for each rank."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import mca_transport as mca
import numpy as np
import pytest

SIZE = 3


@pytest.fixture(params=[False, True], ids=["plain", "threaded"])
def ends(request):
    ends = [mca.open_endpoint(progress_thread=request.param) for _ in range(SIZE)]
    assert all(end.add_peer(other.card) == rank for end in ends for rank, other in enumerate(ends))
    yield ends
    for end in ends:
        end.abort()


def each(ends, program, **options):
    """What each rank returned or raised."""
    groups = [mca.Group(end, peers=range(SIZE), **options) for end in ends]
    with ThreadPoolExecutor(SIZE) as pool:
        runs = [pool.submit(program, group, group.rank) for group in groups]
    return [run.exception() or run.result() for run in runs]


def test_each_collective_works_in_place(ends):
    def program(group, rank):
        group.barrier()
        text = bytearray(b"root" if rank == 1 else b"....")
        group.broadcast(text, root=1)
        assert text == b"root"
        for dtype in "i1", "u2", "i4", "u8", "f2", "f4", "f8":
            items = np.full(200_000, rank + 1, dtype)
            group.allreduce(items, "product")
            assert (items == 6).all()
        flags, mean = np.array([rank == 0, True]), np.array([float(rank)])
        group.allreduce(flags, "and")
        group.reduce(mean, "average", root=2)
        assert flags.tolist() == [False, True] and mean == [0, 1, 1][rank]

        counts, every = [0, 1, 2], np.zeros(3, complex)
        group.allgather(np.full(rank, rank * 1j), every, counts=counts)
        assert every.tolist() == [1j, 2j, 2j]
        own = np.zeros(rank, complex)
        group.scatter(every if rank == 0 else None, own, counts=counts)
        assert (own == rank * 1j).all()
        blocks = [np.zeros(2) for _ in range(SIZE)]
        group.gather(np.full(2, rank + 1.0), blocks if rank == 1 else None, root=1)
        assert np.sum(blocks) == (12 if rank == 1 else 0)
        table = np.arange(6) + 10 * rank
        received = np.empty_like(table)
        group.alltoall(table, received)
        assert received.tolist() == [10 * other + 2 * rank + at for other in range(SIZE) for at in (0, 1)]
        group.reduce_scatter(table, table[2 * rank : 2 * rank + 2])
        group.allgather(table[2 * rank : 2 * rank + 2], table)
        assert table.tolist() == list(range(30, 48, 3))
        return group.split(rank % 2, key=-rank).peers

    assert each(ends, program) == [[2, 0], [1], [2, 0]]


def test_several_are_awaited_at_once(ends):
    async def main():
        groups, arrays = [mca.Group(end, peers=range(SIZE)) for end in ends], np.ones((SIZE, 4, 300_000))
        await asyncio.gather(*(group.start.allreduce(row) for group in groups for row in arrays[group.rank]))
        assert (arrays == SIZE).all()

    asyncio.run(main())


def test_wrong_calls_are_refused(ends):
    group, items = mca.Group(ends[0], peers=range(SIZE)), np.zeros(6)
    for call, why in [
        (lambda: group.allreduce(items, "mean"), "none of sum"),
        (lambda: group.allreduce(items, "xor"), "no such reduction"),
        (lambda: group.allreduce(items.astype(">f8")), "format"),
        (lambda: group.broadcast(items.astype(object)), "format"),
        (lambda: group.allgather(items, [items] * SIZE), "overlap"),
        (lambda: group.alltoall(items, np.zeros(6, "i8")), "one type"),
        (lambda: mca.Group(ends[0]), "join"),
    ]:
        with pytest.raises(mca.UsageError, match=why):
            call()


def test_an_input_that_the_output_overlaps_is_read_first(ends):
    def program(group, rank):
        items = np.full((SIZE, 100_000), rank)
        group.alltoall(items, items)
        return items[:, -1].tolist()

    assert each(ends, program) == [[0, 1, 2]] * SIZE


def test_a_call_that_one_rank_skips_is_not_met_by_its_next(ends):
    def program(group, rank):
        with contextlib.suppress(mca.UsageError):
            group.allreduce(np.zeros(1, "f8" if rank else ">f8"))
        group.allreduce(np.zeros(1))

    assert all(isinstance(error, mca.Mismatch) for error in each(ends, program, timeout=20))


def test_disagreement_is_an_error_of_its_own(ends):
    errors = each(ends, lambda group, rank: group.allreduce(np.zeros(2, "f4" if rank else "i4")))
    assert all(isinstance(error, mca.Mismatch) for error in errors)


def test_a_timeout_frees_the_other_ranks(ends):
    def program(group, rank):
        group.timeout = 0.1 if rank == 0 else None
        return rank == 2 or group.allreduce(np.zeros(1))

    assert [type(it) for it in each(ends, program)] == [mca.TimedOut, mca.Revoked, bool]


def test_a_death_is_named(ends):
    errors = each(ends, lambda group, rank: ends[1].abort() if rank == 1 else group.barrier())
    assert [(type(error), error.peer) for error in errors[::2]] == [(mca.PeerLost, 1)] * 2
