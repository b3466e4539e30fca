"""What torch's own suite skips for a backend of another name."""

import os
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import mca_transport as mca
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from mca_transport.torch.meeting import meet
from mca_transport.torch.session import Session
from ranks import on_ranks
from support import run

BACKENDS = pytest.mark.parametrize("backend", ["mca", "cpu:mca_cpu"])


def finish(work):
    return work is None or work.wait()


@BACKENDS
@pytest.mark.parametrize("async_op", [False, True])
def test_collectives(backend, async_op):
    def program(rank, size):
        for dtype in torch.bfloat16, torch.float16, torch.float64, torch.complex64:
            # It is not contiguous, and what lies between its items stays.
            table = torch.full((300, 2), rank + 1, dtype=dtype)
            finish(dist.all_reduce(table[:, 0], dist.ReduceOp.AVG, async_op=async_op))
            assert table.tolist() == [[2, rank + 1]] * 300
        counts = torch.tensor([rank], dtype=torch.int8)
        with pytest.raises(mca.UsageError, match="an average needs floats"):
            finish(dist.all_reduce(counts, dist.ReduceOp.AVG, async_op=async_op))
        finish(dist.all_reduce(counts, async_op=async_op))
        assert counts.item() == 3

        whole = torch.arange(6.0) * (rank + 1)
        own = whole[2 * rank : 2 * rank + 2]
        finish(dist.reduce_scatter_single(own, whole, async_op=async_op))
        finish(dist.all_gather_single(whole, own, async_op=async_op))
        assert whole.tolist() == list(range(0, 36, 6))
        part = torch.empty(rank)
        parts = [torch.full((other,), float(rank)) for other in range(size)]
        finish(dist.reduce_scatter(part, parts, dist.ReduceOp.MAX, async_op=async_op))
        assert part.tolist() == [2] * rank

        sent, received = torch.full((size * rank, 2), rank * 1j), torch.empty(3, 2, dtype=torch.complex64)
        finish(dist.all_to_all_single(received, sent, [0, 1, 2], async_op=async_op))
        assert received[:, 1].tolist() == [1j, 2j, 2j]
        rows = [torch.empty(rank) for _ in range(size)]
        finish(dist.all_to_all(rows, parts, async_op=async_op))
        assert [row.tolist() for row in rows] == [[other] * rank for other in range(size)]

        sparse = torch.sparse_coo_tensor([[0, rank + 1]], [[1.0], [2.0]], (4, 1), check_invariants=True)
        finish(dist.all_reduce(sparse, async_op=async_op))
        assert sparse.to_dense().flatten().tolist() == [3, 2, 2, 2]

    on_ranks(program, backend=backend)


def test_functional_collectives():
    def program(rank, size):
        world, own = dist.group.WORLD, torch.full((3,), rank + 1.0)
        assert functional.all_reduce(own, "sum", world).tolist() == [6] * 3
        assert functional.all_gather_single(own[:1], 0, world).tolist() == [1, 2, 3]
        assert functional.reduce_scatter_single(own, "avg", 0, world).tolist() == [2]

    on_ranks(program)


@BACKENDS
def test_batched_sends_in_any_order(backend):
    def program(rank, size):
        sent, received = torch.full((1 << 20,), rank), torch.empty(1 << 20, dtype=torch.int64)
        batch = [
            dist.P2POp(dist.isend, sent, (rank + 1) % size),
            dist.P2POp(dist.irecv, received, (rank - 1) % size),
        ]
        assert all(work.wait() for work in dist.batch_isend_irecv(batch))
        assert (received == (rank - 1) % size).all()

    on_ranks(program, backend=backend)


def test_work_ends_while_its_caller_makes_no_call():
    def program(rank, size):
        note = torch.zeros(1)
        # Nothing is held up by a receive that came first.
        receive = dist.irecv(note) if rank == 0 else None
        items, seen = torch.ones(1 << 22), []
        dist.all_reduce(items, async_op=True).get_future().then(lambda done: seen.append(done.value()[0]))
        while not seen:
            time.sleep(0.01)
        assert seen[0].data_ptr() == items.data_ptr() and (items == size).all()
        if rank == 2:
            dist.send(torch.ones(1), 0)
        assert not receive or (receive.wait() and receive._source_rank() == 2 and note == 1)

    on_ranks(program)


@pytest.mark.parametrize("call", ["all_reduce", "future", "recv", "monitored_barrier"])
def test_timeouts(call, tmp_path):
    def program(rank, size):
        group = dist.new_group()
        group.set_timeout(timedelta(seconds=0.3))
        if rank == 0:
            with pytest.raises(RuntimeError, match=r"timed out after 0.3 s|ranks \[1\] did not"):
                {
                    "all_reduce": lambda: dist.all_reduce(torch.ones(1), group=group),
                    "future": lambda: dist.barrier(group, async_op=True).get_future().wait(),
                    "recv": lambda: dist.recv(torch.ones(1), 1, group),
                    "monitored_barrier": lambda: dist.monitored_barrier(group, timedelta(seconds=0.3)),
                }[call]()
        dist.monitored_barrier()

    on_ranks(program, size=2)


def test_a_death_ends_backward_with_the_dead_rank():
    def program(rank, size):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        loss = model(torch.ones(4)).sum()
        dist.barrier()
        if rank == 1:
            os._exit(9)
        with pytest.raises(RuntimeError, match="it is rank 1 of"):
            loss.backward()

    on_ranks(program, codes=[0, 9, 0])


def test_wrong_tensors_are_refused_and_disagreement_is_told():
    def program(rank, size):
        with pytest.raises(ValueError, match="dense CPU tensors"):
            dist.group.WORLD.allreduce([torch.ones(1, device="meta")])
        with pytest.raises(ValueError, match="one type"):
            dist.all_gather_single(torch.ones(size), torch.ones(1, dtype=torch.int32))
        with pytest.raises(dist.DistBackendError, match="disagree"):
            dist.all_reduce(torch.ones(1 + rank))

    on_ranks(program)


def test_the_short_forms_of_a_groups_own_methods():
    def program(rank, size):
        group, own, every = dist.group.WORLD, torch.full((2,), rank + 1.0), list(torch.zeros(size, 2))
        assert group.barrier().wait() and group.allgather(every, own).wait() and every[2][0] == 3
        assert group.allreduce([own], dist.ReduceOp.MAX).wait() and own[0] == 3
        assert group.allreduce(own).wait() and group.allreduce([own]).wait() and own[0] == 27
        assert group.broadcast(own.fill_(rank), 1).wait() and own[0] == 1
        assert group.all_gather_single(whole := torch.zeros(2 * size), own).wait() and whole.sum() == 6

    on_ranks(program)


def test_tensors_that_share_memory():
    def program(rank, size):
        whole = torch.arange(3.0)
        dist.reduce_scatter_single(whole[:1], whole)
        assert whole[0] == 3 * rank
        parts = list(torch.full((size, 1), rank))
        dist.all_gather(parts, parts[0])
        assert parts == [0, 1, 2]
        with pytest.raises(ValueError, match="its own memory"):
            dist.all_gather([whole] * size, whole)
        with pytest.raises(ValueError, match="4 rows"):
            dist.all_to_all_single(torch.ones(4, 3), torch.ones(4, 3))
        dist.broadcast(whole if rank else torch.ones(1).expand(3), 0)
        assert rank == 0 or whole.tolist() == [1, 1, 1]

    on_ranks(program)


def test_a_callback_may_wait_for_another_collective():
    def program(rank, size):
        def again(done):
            time.sleep(0.1 * rank)
            return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

        time.sleep(0.1 * rank)
        assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait() == 4

    on_ranks(program, size=2)


def test_a_pending_receive_keeps_no_later_tensor():
    def program(rank, size):
        if rank == 1:
            for tag in 1, 0:
                dist.barrier()
                dist.send(torch.ones(1), 0, tag=tag)
            return
        first, later = dist.irecv(torch.ones(1), 1), dist.irecv(torch.ones(1), 1, tag=1)
        dist.barrier()
        assert later.wait()
        tensor = weakref.ref(later.result()[0])
        del later
        assert tensor() is None
        dist.barrier()
        assert first.wait()

    on_ranks(program, size=2)


def test_destroyed_groups_of_the_bare_backend_are_let_go():
    def program(rank, size):
        counts = []
        for _ in range(8):
            dist.destroy_process_group(dist.new_group())
            counts.append(len(os.listdir("/proc/self/fd")))
        assert counts[-1] <= counts[1] + 2

    on_ranks(program, size=2, backend="cpu:mca_cpu")


def test_a_group_waits_for_late_ranks_by_its_own_timeout():
    def join(rank):
        time.sleep((0.6, 0, 1.2)[rank])
        return meet(store, rank, 3, 60)

    store = dist.HashStore()
    store.set_timeout(timedelta(seconds=0.2))
    with ThreadPoolExecutor(3) as pool:
        places = list(pool.map(join, range(3)))
    places[0].set("key", "value")
    assert [place.get("key") for place in places] == [b"value"] * 3


def test_an_exit_does_not_wait_out_a_collective():
    source = """
import atexit, datetime, sys, threading, torch.distributed as dist
from mca_transport.torch.session import Part, Session
store, sessions = dist.HashStore(), {}
def join(rank):
    sessions[rank] = Session(store, rank, 2, datetime.timedelta(hours=1))
other = threading.Thread(target=join, args=(1,))
other.start(), join(0), other.join()
atexit.unregister(sessions[1]._exit)
sessions[0].run("barrier", [Part(None, None)], [], dist.BarrierOptions())
sys.exit(3)
"""
    run(sys.executable, "-c", source, code=3, timeout=60)


def test_the_store_holds_no_card():
    def join(rank):
        session = Session(store, rank, 2, timedelta(seconds=60))
        card = session.endpoint.card
        session.close()
        return card

    store = dist.HashStore()
    with ThreadPoolExecutor(2) as pool:
        cards = list(pool.map(join, range(2)))
    stored = b"".join(store.multi_get(store.list_keys()))
    assert len(stored) > len(cards[0]) + len(cards[1])
    assert not any(card[at : at + 16] in stored for card in cards for at in range(len(card) - 16))


def test_ranks_prove_a_token_that_is_set(tmp_path):
    def program(rank, size):
        token = tmp_path / str(rank)
        token.touch(0o600)
        os.environ.update(MCA_transport_token_file=str(token))
        token.write_text("the same" * 8)
        dist.barrier(dist.new_group())
        token.write_text(str(rank) * 64)
        with pytest.raises(mca.JobError, match="rank 1 and rank 0 have different tokens"):
            dist.new_group()

    on_ranks(program)


def test_an_old_torch_is_told_what_to_do():
    source = """
import sys, types
sys.modules["torch"] = types.SimpleNamespace(__version__="2.13.1+cpu")
import mca_transport.torch
"""
    assert "needs torch 2.14 or later, and this is 2.13.1" in run(sys.executable, "-c", source, code=1)
