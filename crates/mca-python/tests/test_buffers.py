"""Buffers that last, and arrays without the buffer protocol."""

import sys
import weakref
from pathlib import Path

import mca_transport as mca
import numpy as np
import pytest
from support import python, run


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def move(pair, source, target):
    requests = pair[0].isend(0, 1, source), pair[1].irecv(0, 1, target)
    while not all([request.done() for request in requests]):
        pass
    return [request.wait() for request in requests][1].nbytes


def test_a_buffer_serves_many_requests_whole_or_in_parts(pair):
    source, target = np.zeros(1 << 18, np.uint8), bytearray(1 << 18)
    sent, received = mca.Buffer(pair[0], source), mca.Buffer(pair[1], target)
    for value in 1, 2:
        source[:] = value
        assert move(pair, sent, received) == sent.nbytes and target == source.tobytes()
    assert move(pair, mca.Buffer(pair[0], b"abcd").part(1, 3).part(1, 2), received.part(1, 8)) == 2
    assert target[:4] == b"\2cd\2"
    with pytest.raises(BufferError):
        target.clear()
    del received
    target.clear()


def test_a_buffer_is_in_use_until_its_request_has_ended_in_any_way(pair):
    near, _ = pair
    buffer = mca.Buffer(near, bytearray(16))
    request = near.irecv(0, 1, buffer.part(4, 4))
    with pytest.raises(mca.TimedOut):
        request.wait(0)
    with pytest.raises(mca.UsageError, match="bytes 4 to 8 of the buffer are in use"):
        near.send(0, 1, buffer)
    near.irecv(0, 1, buffer.part(8, 8))
    request.cancel()
    with pytest.raises(mca.TimedOut):
        near.recv(0, 1, buffer, timeout=0)
    near.send(0, 1, buffer, timeout=9)
    near.send(0, 1, buffer)
    with pytest.raises(mca.UsageError, match="inside"):
        buffer.part(8, 8).part(1, 8)
    with pytest.raises(BufferError, match="read-only"):
        near.irecv(0, 1, mca.Buffer(near, b"constant"))
    with pytest.raises(ValueError, match="contiguous"):
        mca.Buffer(near, np.zeros((4, 4)).T)


def test_dlpack_in_host_memory_is_used_in_place_and_let_go(pair):
    source, target = np.arange(12).reshape(3, 1, 4), np.zeros(13, int)
    source.flags.writeable = False
    assert move(pair, OnlyDlpack(source), OnlyDlpack(target[1:])) == source.nbytes
    assert target.tolist() == [0, *range(12)]
    with pytest.raises(BufferError, match="read-only"):
        pair[0].irecv(0, 1, OnlyDlpack(source))
    with pytest.raises(mca.UsageError, match="not C-contiguous"):
        pair[0].isend(0, 1, OnlyDlpack(target[::2]))
    target = weakref.ref(target)
    assert target() is None


def test_a_buffer_whose_tensor_has_moved_is_refused(pair):
    tensor = OnlyDlpack(np.zeros(4))
    buffer = mca.Buffer(pair[1], tensor)
    assert move(pair, bytes(32), buffer) == 32
    tensor.__init__(np.zeros(4))
    with pytest.raises(mca.UsageError, match="has moved"):
        pair[1].irecv(0, 1, buffer)


def test_gpu_arrays_move_between_two_processes(gpu):
    run(sys.executable, Path(__file__).with_name("gpu_user.py"), env=gpu)


def test_a_gpu_array_in_a_process_without_cuda_is_an_error():
    source = """
        class Array:
            __cuda_array_interface__ = dict(version=3, shape=(8,), typestr="|u1", data=(4096, False))
        mca.join().send(0, 1, Array())
    """
    assert "UsageError: cannot use 0x1000 as GPU memory" in python(source, code=1)
