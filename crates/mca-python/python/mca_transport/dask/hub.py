"""A process's one endpoint, and the opening of channels on it."""

import asyncio
import contextlib
import logging
import os
import secrets
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from .. import EndpointClosed, TransferError, open_endpoint
from .channel import COMM, Channel

logger = logging.getLogger(__name__)

CALLS = COMM + 1
#: A channel's name, and whether the listener has just answered. The address follows, and the comm's two.
CALL = struct.Struct("<Q?")


@dataclass
class Door:
    """A listener. `admit` gets a channel, the address that was called and the caller's."""

    loop: asyncio.AbstractEventLoop
    admit: Callable[[Channel, str, str], None]


class Hub:
    """It has a loop of its own, since Dask's come and go, and a process may have several."""

    _lock: ClassVar = threading.Lock()
    _own: ClassVar["Hub | None"] = None

    @classmethod
    def get(cls) -> "Hub":
        with cls._lock:
            cls._own = cls._own or cls()
            return cls._own

    @classmethod
    def _forget(cls) -> None:
        cls._lock, cls._own = threading.Lock(), None

    def __init__(self) -> None:
        # With a progress thread, data moves while a task holds the GIL.
        self.endpoint = open_endpoint(progress_thread=True)
        self.doors: dict[str, Door] = {}
        self.peers: dict[str, int] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self.loop = asyncio.new_event_loop()
        self.tasks.add(self.loop.create_task(self._answer_calls()))
        threading.Thread(target=self.loop.run_forever, name="mca-dask", daemon=True).start()

    def retire(self, channel: Channel) -> None:
        """Ends a channel, from any thread. What has been written still goes."""
        channel.end()
        if self is self._own:
            self.loop.call_soon_threadsafe(self._discard, channel)

    def _discard(self, channel: Channel) -> None:
        task = self.loop.create_task(channel.discard())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def call(self, address: str, names: tuple[str, str]) -> Channel:
        """A peer that is known is called by whichever of its paths works, and not by the address."""
        if (peer := self.peers.get(address)) is not None:
            with contextlib.suppress(ConnectionError, TransferError):
                return await self._open(peer, address, False, names)
        peer = (await self.endpoint.iconnect(address)).peer
        known = self.peers.copy().items()
        self.peers = {at: other for at, other in known if not self.endpoint.failure(other)} | {address: peer}
        return await self._open(peer, address, True, names)

    async def _open(self, peer: int, address: str, has_answered: bool, names: tuple[str, str]) -> Channel:
        name = secrets.randbits(62)
        channel = Channel(self.endpoint, peer, name, is_connector=True)
        self.endpoint.isend(
            peer, 0, CALL.pack(name, has_answered) + "\n".join([address, *names]).encode(), comm=CALLS
        )
        try:
            if await channel.read() is None:
                raise ConnectionRefusedError(f"nothing listens at {names[0]}")
        except BaseException:
            self.retire(channel)
            raise
        return channel

    async def _answer_calls(self) -> None:
        while True:
            try:
                status = await self.endpoint.irecv_bytes(None, 0, max_bytes=4096, comm=CALLS)
                self._answer(status.peer, status.data)
            except EndpointClosed:
                return
            except TransferError:
                # A peer's loss ends a receive from any peer.
                pass
            except (struct.error, ValueError) as error:
                logger.warning("a peer's call is not that of this version: %s", error)

    def _answer(self, peer: int, call: bytes) -> None:
        name, has_answered = CALL.unpack_from(call)
        address, called, caller = call[CALL.size :].decode().split("\n")
        channel, doors = Channel(self.endpoint, peer, name, is_connector=False), self.doors.copy()
        port = address.rpartition(":")[2]
        found = [doors[at] for at in (address, f"0.0.0.0:{port}", f"[::]:{port}") if at in doors]
        # A port that is forwarded has another address outside.
        if not found and has_answered and len(doors) == 1:
            found = list(doors.values())
        for door in found:
            # Its loop may have closed.
            with contextlib.suppress(RuntimeError):
                door.loop.call_soon_threadsafe(door.admit, channel, called, caller)
                return
        self.retire(channel)


os.register_at_fork(after_in_child=Hub._forget)
