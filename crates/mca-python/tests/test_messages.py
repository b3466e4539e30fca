import array
import asyncio
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import mca_transport as mca
import numpy as np
import pytest

LONG = 3 << 20


def both(*requests):
    """Their results, where each endpoint moves only when it is asked."""
    while not all([request.done() for request in requests]):
        pass
    return [request.wait() for request in requests]


@pytest.mark.parametrize(
    "make",
    [
        bytearray,
        lambda n: np.zeros((2, n // 16)),
        lambda n: array.array("i", bytes(n)),
        lambda n: mmap.mmap(-1, n),
    ],
)
def test_any_buffer_is_used_in_place(pair, make):
    (near, far), source, target = pair, np.random.default_rng(1).bytes(LONG), make(LONG)
    before = sys.getrefcount(target)
    got, _ = both(far.irecv(0, 7, target), near.isend(0, 7, source))
    assert (got.peer, got.tag, got.nbytes) == (0, 7, LONG) and bytes(target) == source
    assert sys.getrefcount(target) == before


def test_a_buffer_stays_put_while_a_request_has_it(pair):
    inbox = bytearray(8)
    request = pair[0].irecv(0, 7, inbox)
    with pytest.raises(BufferError):
        inbox.clear()
    request.cancel()
    inbox.clear()
    with pytest.raises(mca.Cancelled):
        request.wait()


def test_wrong_buffers_and_arguments_are_refused(pair):
    near, _ = pair
    with pytest.raises(BufferError):
        near.irecv(0, 7, b"constant")
    with pytest.raises(ValueError, match="contiguous"):
        near.isend(0, 7, np.zeros((4, 4)).T)
    with pytest.raises(TypeError):
        near.send(0, 7, "text")
    with pytest.raises(mca.UsageError, match="no peer 9"):
        near.send(9, 7, b"")
    with pytest.raises(mca.UsageError, match="timeout"):
        near.recv(0, 7, bytearray(), timeout=-1)


def test_receives_match_by_mask_and_tag_space_and_tell_of_truncation(pair):
    near, far = pair
    both(near.isend(0, 0x13, b"other", comm=5), near.isend(0, 0x13, b"first"), near.isend(0, 1, b"too long"))
    assert far.recv_bytes(None, 0x10, mask=0xF0).data == b"first"
    assert far.recv_bytes(0, None, comm=5).data == b"other"
    with pytest.raises(mca.Truncated) as caught:
        far.recv(None, None, bytearray(3))
    assert (caught.value.tag, caught.value.nbytes) == (1, 8)


def test_a_timeout_loses_no_message(pair):
    near, far = pair
    with pytest.raises(TimeoutError):
        far.recv(0, 7, bytearray(8), timeout=0.01)
    request = far.irecv_bytes(0, 7)
    with pytest.raises(mca.TimedOut):
        request.wait(0)
    assert both(request, near.isend(0, 7, b"late"))[0].data == b"late"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_timeout_leaves_nothing_using_the_buffer(transport):
    with mca.open_endpoint(transport=transport) as near, mca.open_endpoint(transport=transport) as far:
        near.add_peer(far.card), far.add_peer(near.card)
        both(near.isend(0, 1, b""), far.irecv_bytes(0, 1))
        outbox, inbox = np.ones(64 << 20, "u1"), np.zeros(64 << 20, "u1")

        # The receiver begins, and then stops making progress.
        receive = far.irecv(0, 7, inbox)
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(near.send, 0, 7, outbox, timeout=1)
            while not inbox[:: 1 << 20].any() and not sending.done():
                receive.done()
            assert isinstance(sending.exception(), mca.TimedOut)
            outbox[:] = 2
            idle = near.irecv_bytes(0, 9)
            while not receive.done():
                idle.done()
            assert receive.wait().nbytes and (inbox == 1).all()

            # The sender begins, and comes back only after the receiver's time has run out.
            send = near.isend(0, 8, outbox)
            later = pool.submit(lambda: time.sleep(0.5) or send.wait())
            assert far.recv(0, 8, inbox, timeout=0.2).nbytes and (inbox == 2).all() and later.result()


def test_a_request_is_looked_at_and_cancelled_while_another_thread_waits(pair):
    request = pair[0].irecv_bytes(0, 7)
    with ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(request.wait) for _ in range(2)]
        assert "another thread" in str(next(as_completed(waits)).exception())
        assert not request.done()
        request.cancel()
    assert sum(isinstance(it.exception(), mca.Cancelled) for it in waits) == 1 and request.done()


def test_a_cancelled_receive_keeps_its_message_though_its_buffer_is_used_again(pair):
    (near, far), inbox = pair, bytearray(5)
    request = far.irecv(0, 7, inbox)
    both(near.isend(0, 7, b"first"), near.isend(0, 8, b""), far.irecv_bytes(0, 8))
    request.cancel()
    inbox[:] = b"wrong"
    far.recv(0, 7, inbox)
    assert inbox == b"first"


def cancel_a_task(requests):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(requests[0], 0.01)

    asyncio.run(main())


def cancel_under_a_task(requests):
    async def main():
        task = asyncio.ensure_future(requests[0])
        await asyncio.sleep(0.01)
        requests[0].cancel()
        with pytest.raises(mca.Cancelled):
            await task

    asyncio.run(main())


def cancel_under_a_thread(requests):
    pool = ThreadPoolExecutor(2)
    next(as_completed(pool.submit(requests[0].wait) for _ in range(2)))
    requests[0].cancel()
    pool.shutdown(wait=False)


@pytest.mark.parametrize(
    "end", [lambda it: it[0].cancel(), list.clear, cancel_a_task, cancel_under_a_task, cancel_under_a_thread]
)
def test_a_message_that_has_begun_to_arrive_is_out_of_the_buffer_once_its_receive_is_ended(end):
    with mca.open_endpoint(transport="tcp") as near, mca.open_endpoint(transport="tcp") as far:
        near.add_peer(far.card), far.add_peer(near.card)
        both(near.isend(0, 1, b""), far.irecv_bytes(0, 1))
        outbox, inbox = np.ones(64 << 20, "u1"), np.zeros(64 << 20, "u1")
        requests, send = [far.irecv(0, 7, inbox)], near.isend(0, 7, outbox)
        near.isend(0, 7, b"second")
        while not inbox[0]:
            send.done(), requests[0].done()
        with ThreadPoolExecutor(1) as pool:
            later = pool.submit(lambda: time.sleep(0.5) or send.wait())
            end(requests)
            inbox[:], again = 2, np.zeros_like(inbox)
            assert far.recv(0, 7, again).nbytes and later.result()
        assert (inbox == 2).all() and (again == 1).all() and far.recv_bytes(0, 7).data == b"second"


def test_a_cancelled_send_says_whether_it_went(pair):
    near, far = pair
    both(near.isend(0, 1, b""), far.irecv_bytes(0, 1))
    gone, waiting = near.isend(0, 7, b"short"), near.isend(0, 8, bytes(LONG))
    other = far.irecv_bytes(0, 9)
    gone.cancel()
    waiting.cancel()
    while not (gone.done() and waiting.done()):
        other.done()
    with pytest.raises(mca.Cancelled):
        waiting.wait()
    assert gone.wait().nbytes == 5 and both(far.irecv_bytes(0, None))[0].data == b"short"


def test_a_send_that_is_forgotten_arrives(pair):
    near, far = pair
    near.isend(0, 7, bytes(LONG))
    assert both(far.irecv_bytes(0, 7), near.isend(0, 7, bytes(LONG)), far.irecv_bytes(0, 7))[0].nbytes == LONG


def test_threads_wait_at_once_without_the_gil(pair):
    near, far = pair

    def echo(tag):
        for _ in range(100):
            far.send(0, tag, far.recv_bytes(0, tag).data)

    def ask(tag):
        for turn in range(100):
            near.send(0, tag, bytes([turn]) * 100**tag)
            assert near.recv_bytes(0, tag).data == bytes([turn]) * 100**tag

    with ThreadPoolExecutor(8) as pool:
        for result in [pool.submit(work, tag) for tag in range(4) for work in (echo, ask)]:
            result.result()


def test_an_end_is_told_to_the_peer_and_to_its_own_waits(pair):
    near, far = pair
    both(near.isend(0, 7, b""), far.irecv_bytes(0, 7))
    with ThreadPoolExecutor(2) as pool:
        own, theirs = (pool.submit(end.recv_bytes, 0, 7) for end in pair)
        time.sleep(0.05)
        near.close()
        assert isinstance(own.exception(), mca.EndpointClosed | mca.Cancelled)
        assert isinstance(theirs.exception(), mca.PeerClosed) and theirs.exception().peer == 0
    assert isinstance(far.failure(0), mca.PeerClosed)
    near.close()


def test_requests_are_awaited_beside_a_thread_that_blocks(pair):
    near, far = pair

    async def echo():
        while (got := await far.irecv_bytes(0, 1)).nbytes:
            await far.isend(0, 1, got.data)

    async def main():
        blocked = asyncio.create_task(asyncio.to_thread(far.recv_bytes, 0, 2))
        echoing = asyncio.create_task(echo())
        for size in [1, LONG, 100] * 5:
            sent, reply = np.arange(size, dtype="u1"), np.empty(size, "u1")
            await asyncio.gather(near.isend(0, 1, sent), near.irecv(0, 1, reply))
            assert np.array_equal(sent, reply)
        await asyncio.gather(near.isend(0, 1, b""), near.isend(0, 2, b"thread"), echoing)
        assert (await blocked).data == b"thread"

    asyncio.run(main())


def test_a_cancelled_task_loses_no_message_and_a_cancelled_request_ends_its_task(pair):
    near, far = pair

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(far.irecv_bytes(0, 7), 0.01)
        _, got = await asyncio.gather(near.isend(0, 7, b"kept"), far.irecv_bytes(0, 7))
        assert got.data == b"kept"
        request = far.irecv_bytes(0, 7)
        task = asyncio.ensure_future(request)
        await asyncio.sleep(0.01)
        with pytest.raises(mca.UsageError, match="another task"):
            await request
        request.cancel()
        with pytest.raises(mca.Cancelled):
            await task

    asyncio.run(main())


def test_endpoints_meet_by_address_and_a_wrong_key_says_what_to_copy_where(tmp_path):
    key = tmp_path / "other"
    key.write_bytes(bytes(range(32, 64)))
    key.chmod(0o600)
    with mca.open_endpoint(progress_thread=True) as server, mca.open_endpoint() as worker:
        address = server.listen("127.0.0.1:0")
        with pytest.raises(mca.WrongKey, match=f"copy the listener's key file.* as {key}"):
            worker.connect(address, key_file=key)
        peer = worker.connect(address)
        worker.send(peer, 1, b"hello")
        assert server.recv_bytes(None, None).data == b"hello"
        assert worker.lanes(peer)[0]["transport"] == "shm"
        assert server.unlisten(address)
        with pytest.raises(ConnectionError, match="refused"):
            worker.connect(address)
