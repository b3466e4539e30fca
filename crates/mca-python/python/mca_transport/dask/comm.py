"""A Dask comm on a channel."""

import weakref
from typing import Any

import dask
import msgpack
from dask.utils import parse_bytes, parse_timedelta
from distributed.comm.core import Comm, CommClosedError
from distributed.comm.utils import OFFLOAD_THRESHOLD, from_frames, to_frames
from distributed.sizeof import safe_sizeof

from .. import TransferError
from .channel import Channel
from .hub import Hub

#: Only compressors need large frames cut up.
_SHARD, _WHOLE = parse_bytes(dask.config.get("distributed.comm.shard")), 1 << 62


def _may_need_thread(msg: Any) -> bool:
    """Dask weighs a whole message to see whether to serialize it on a thread, and that mostly costs more than
    serializing it. But msgpack keeps the GIL, so only the parts that it cannot pack gain by a thread."""
    if not OFFLOAD_THRESHOLD:
        return False
    parts: list[object] = []
    try:
        msgpack.packb(msg, default=parts.append)
    except (OverflowError, TypeError, ValueError):
        return True
    return bool(parts) and not 0 <= safe_sizeof(parts, default_size=-1) <= OFFLOAD_THRESHOLD


class McaComm(Comm):
    def __init__(self, hub: Hub, channel: Channel, local: str, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._channel, self._local_addr, self._peer_addr = channel, local, peer
        self._end = weakref.finalize(self, hub.retire, channel)
        self._end.atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, Any]:
        return {"lanes": self._channel.endpoint.lanes(self._channel.peer)}

    def _closed_by(self, cause: object) -> CommClosedError:
        self.abort()
        return CommClosedError(f"in {self!r}: {cause}")

    async def read(self, deserializers: Any = None) -> Any:
        if not self._end.alive:
            raise self._closed_by("it has been closed")
        try:
            frames = await self._channel.read()
        except TransferError as error:
            raise self._closed_by(error) from error
        except BaseException:
            # Part of a message may have been taken.
            self.abort()
            raise
        if frames is None:
            raise self._closed_by("the other end has closed it")
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except EOFError as error:
            raise self._closed_by("aborted stream on truncated data") from error

    async def write(self, msg: Any, serializers: Any = None, on_error: str | None = "message") -> int:
        compresses = bool(self.handshake_options.get("compression"))
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload and (compresses or _may_need_thread(msg)),
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options},
            frame_split_size=_SHARD if compresses else _WHOLE,
        )
        if self.closed():
            raise self._closed_by("it has been closed")
        try:
            return self._channel.write(frames)
        except TransferError as error:
            raise self._closed_by(error) from error
        except BaseException:
            self.abort()
            raise

    async def close(self) -> None:
        self.abort()
        await self._channel.flush(parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp")))

    def abort(self) -> None:
        self._end()

    def closed(self) -> bool:
        return not self._end.alive or self._channel.has_ended()
