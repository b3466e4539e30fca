"""Listening and connecting, and Dask's questions about addresses."""

import asyncio
import inspect
import ipaddress
import logging
import socket
from collections.abc import Callable
from typing import Any

from distributed.comm.addressing import get_address_host, parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, Comm, CommClosedError, Connector
from distributed.comm.tcp import TCPBackend
from distributed.comm.utils import ensure_concrete_host
from distributed.utils import get_ip, get_ipv6
from distributed.worker import Worker

from .. import TransferError
from .channel import Channel
from .comm import McaComm
from .hub import Door, Hub

logger = logging.getLogger(__name__)

PREFIX = "mca://"


def _refuse_encryption(location: str, arguments: dict[str, Any]) -> None:
    if arguments.get("require_encryption"):
        raise RuntimeError(
            f"Dask's configuration requires encryption, and {PREFIX}{location} does not encrypt; use tls://"
        )


def _own_address_for(host: str) -> str:
    return str((get_ipv6 if ":" in host else get_ip)(host))


async def _numbers(host: str) -> list[str]:
    """A host's addresses, IPv4 first. Looking them up in the endpoint would block the loop."""
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return [str(address[0]) for *_, address in sorted(found, key=lambda it: it[0])]


class McaConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Comm:
        _refuse_encryption(address, arguments)
        (name, port), hub = parse_host_port(address), Hub.get()
        *first, last = await _numbers(name or "127.0.0.1")
        for host in first:
            try:
                return await self._call(hub, host, port, address, deserialize)
            except OSError:
                continue
        return await self._call(hub, last, port, address, deserialize)

    async def _call(self, hub: Hub, host: str, port: int, address: str, deserialize: bool) -> Comm:
        peer, local = PREFIX + address, f"{PREFIX}{unparse_host_port(_own_address_for(host))}:0"
        try:
            channel = await hub.call(unparse_host_port(host, port), (peer, local))
        except TransferError as error:
            raise CommClosedError(f"in a connect to {peer}: {error}") from error
        return McaComm(hub, channel, local, peer, deserialize)


class McaListener(BaseListener):
    prefix = PREFIX

    def __init__(
        self, location: str, handler: Callable[[Comm], Any], deserialize: bool, **arguments: Any
    ) -> None:
        super().__init__()
        _refuse_encryption(location, arguments)
        self._host, self._port = parse_host_port(location, arguments.get("default_port", 0))
        self._handler, self._deserialize, self._arguments = handler, deserialize, arguments
        self._hub: Hub | None = None
        self._bound = ""
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        hub, (host, *_) = Hub.get(), await _numbers(self._host or "0.0.0.0")
        self._bound = hub.endpoint.listen(f"{unparse_host_port(host)}:{self._port}")
        self._hub = hub
        hub.doors[self._bound] = Door(asyncio.get_running_loop(), self._admit)

    def stop(self) -> None:
        hub, self._hub = self._hub, None
        if hub:
            del hub.doors[self._bound]
            hub.endpoint.unlisten(self._bound)

    def _admit(self, channel: Channel, called: str, caller: str) -> None:
        comm = McaComm(Hub.get(), channel, called, caller, self._deserialize)
        if not self._hub:
            comm.abort()
            return
        comm.allow_offload = self._arguments.get("allow_offload", True)
        channel.write([])
        task = asyncio.create_task(self._serve(comm))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, comm: Comm) -> None:
        try:
            if not self._hub:
                comm.abort()
            await self.on_connection(comm, self._arguments.get("handshake_overrides"))
        except CommClosedError:
            logger.info("Connection from %s closed before handshake completed", comm.peer_address)
            return
        if inspect.isawaitable(handling := self._handler(comm)):
            await handling

    def get_host_port(self) -> tuple[str, int]:
        if not self._bound:
            raise ValueError("the listener has not been started")
        return parse_host_port(self._bound)

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        return PREFIX + unparse_host_port(ensure_concrete_host(host, self._default_host()), port)

    def _default_host(self) -> str | None:
        """A worker tells only tcp and tls to give the address by which it reaches its scheduler."""
        if isinstance(owner := getattr(self._handler, "__self__", None), Worker):
            return _own_address_for(get_address_host(owner.scheduler.address))
        return self._arguments.get("default_host")


class McaBackend(TCPBackend):
    """Its addresses are `host:port`, as tcp's are. They serve only to meet."""

    def get_connector(self) -> Connector:
        return McaConnector()

    def get_listener(
        self, loc: str, handle_comm: Callable[[Comm], Any], deserialize: bool, **arguments: Any
    ) -> McaListener:
        return McaListener(loc, handle_comm, deserialize, **arguments)
