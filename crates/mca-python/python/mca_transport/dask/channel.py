"""Lists of frames in both directions, on four tags of one peer.

Each list is a head message, and then a body message for each large frame. The head has the number of frames,
their lengths, and the small frames themselves. An empty head ends a direction.
"""

import asyncio
import contextlib
import struct
import sys
from collections import deque
from collections.abc import Sequence

from distributed.utils import ensure_memoryview

from .. import Endpoint, Request, TransferError, Truncated
from .._loop import outlast
from . import buffers

#: The tag space. Its neighbour is that of the calls which open channels.
COMM = 0xDA5C0000
#: The low bits of a tag.
BODY, TO_CONNECTOR = 1, 2
#: A longer frame costs more to copy than to send apart.
LONGEST_SMALL = 8 << 10
_ALL_BITS = (1 << 64) - 1

Frame = bytes | memoryview


class Channel:
    def __init__(self, endpoint: Endpoint, peer: int, name: int, is_connector: bool) -> None:
        self.endpoint, self.peer = endpoint, peer
        self.inward = name << 2 | (TO_CONNECTOR if is_connector else 0)
        self.outward = self.inward ^ TO_CONNECTOR
        self.sends: deque[Request] = deque()
        self.collector: asyncio.Task[None] | None = None
        self.head = self._expect_head()
        self.bodies: list[Request] = []
        self.is_ending = self.is_read_out = False

    def _expect_head(self) -> Request:
        return self.endpoint.irecv_bytes(self.peer, self.inward, max_bytes=sys.maxsize, comm=COMM)

    def has_ended(self) -> bool:
        """Whether all that the other end will ever send has been read."""
        try:
            return self.head.done() and not self.head.wait().nbytes
        except TransferError:
            return True

    def write(self, frames: Sequence[Frame]) -> int:
        """Starts the sends, which keep their frames, and returns the number of bytes."""
        views = [ensure_memoryview(frame) for frame in frames]
        lengths = struct.pack(f"<{len(views) + 1}Q", len(views), *map(len, views))
        head = b"".join([lengths, *(view for view in views if len(view) <= LONGEST_SMALL)])
        self.sends.append(self.endpoint.isend(self.peer, self.outward, head, comm=COMM))
        for view in views:
            if len(view) > LONGEST_SMALL:
                self.sends.append(self.endpoint.isend(self.peer, self.outward | BODY, view, comm=COMM))
        self._collect_sends()
        return len(lengths) + sum(map(len, views))

    async def read(self) -> list[memoryview] | None:
        """None at the end. Each frame is writable, and is freed alone."""
        head = memoryview((await self.head).data)
        if not head or self.is_ending:
            return None
        (count,) = struct.unpack_from("<Q", head)
        at, frames = 8 * (count + 1), []
        for length in struct.unpack_from(f"<{count}Q", head, 8):
            if length <= LONGEST_SMALL:
                frames.append(memoryview(bytearray(head[at : at + length])))
                at += length
            else:
                frames.append(buffers.take(length))
                self.bodies.append(self.endpoint.irecv(self.peer, self.inward | BODY, frames[-1], comm=COMM))
        self.head = self._expect_head()
        for body in self.bodies:
            await outlast(body)
        self.bodies = []
        return frames

    def end(self) -> None:
        """Ends this direction, and a read that is waiting."""
        self.is_ending, self.is_read_out = True, self.has_ended()
        for request in [self.head, *self.bodies]:
            request._abandon()
        self.sends.append(self.endpoint.isend(self.peer, self.outward, b"", comm=COMM))

    def _collect_sends(self) -> asyncio.Task[None] | None:
        """Lets each frame go as soon as it has been sent. A send that fails shows as the channel's end."""

        async def collect() -> None:
            while self.sends:
                with contextlib.suppress(TransferError):
                    await outlast(self.sends.popleft())

        if not self.collector or self.collector.done():
            while self.sends and self.sends[0].done():
                self.sends.popleft()
            self.collector = asyncio.create_task(collect()) if self.sends else None
        return self.collector

    async def flush(self, seconds: float) -> None:
        """After that time the sends run on alone."""
        if collector := self._collect_sends():
            await asyncio.wait([collector], timeout=seconds)

    async def discard(self) -> None:
        """Reads to the end, since what nobody receives would fill the peer's window."""
        mask = _ALL_BITS ^ BODY
        with contextlib.suppress(TransferError):
            while not self.is_read_out:
                # Only the end fits.
                with contextlib.suppress(Truncated):
                    await self.endpoint.irecv(self.peer, self.inward, bytearray(), mask=mask, comm=COMM)
                    self.is_read_out = True
