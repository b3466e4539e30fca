"""Contexts, and the short ways to use one."""

import json
from collections.abc import Mapping

from . import _native
from ._choice import Choice, IpChoice, from_json
from ._errors import UsageError
from ._native import Endpoint


def _texts(params: Mapping[str, object] | None) -> list[tuple[str, str]]:
    def text(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    return [(name, text(value)) for name, value in (params or {}).items() if value is not None]


class Context:
    """Parameters, plugins and this host: all that a choice is made from.

    `params` rank above all but the site's override, and `defaults` below all that users set. With
    `application="orbit"`, the variables ORBIT_* and the folder /etc/orbit are read too. `gpu` is the one to
    be near: a PCI address, an ordinal or a UUID.
    """

    def __init__(
        self,
        params: Mapping[str, object] | None = None,
        *,
        defaults: Mapping[str, object] | None = None,
        application: str | None = None,
        gpu: int | str | None = None,
    ) -> None:
        near = None if gpu is None else str(gpu)
        self._native = _native.Context(_texts(params), _texts(defaults), application, near)

    def param(self, name: str) -> str:
        """The value in force of a parameter."""
        if (value := self._native.param(name)) is None:
            raise UsageError(f"there is no parameter {name}; `mca-info --all` lists them")
        return value

    def choose(self) -> Choice:
        """What this process should use to reach other hosts."""
        text, degraded = self._native.choose()
        return from_json(json.loads(text), degraded)

    def choose_ip(self) -> IpChoice:
        """The nearest IP interface, IPoIB included. It is loopback on a host with nothing else."""
        text, scope_id = self._native.choose_ip()
        choice = from_json(json.loads(text), None)
        return IpChoice(choice.nic.interface or choice.nic.name, choice.nic.address or "", scope_id, choice)

    def join(self, *, progress_thread: bool = False) -> Endpoint:
        """Joins the job that a launcher started, or a job of one. The peers are the ranks.

        With `progress_thread`, data moves while the program computes. Without, only inside calls and awaits.
        """
        return self._native.join(progress_thread)

    def open_endpoint(self, *, progress_thread: bool = False) -> Endpoint:
        """Opens an endpoint with no peers. They come by `listen`, `connect` or `add_peer`."""
        return self._native.open(progress_thread)


def choose(**params: object) -> Choice:
    """`Context(params).choose()`."""
    return Context(params).choose()


def choose_ip(**params: object) -> IpChoice:
    """`Context(params).choose_ip()`."""
    return Context(params).choose_ip()


def join(*, progress_thread: bool = False, **params: object) -> Endpoint:
    """`Context(params).join()`."""
    return Context(params).join(progress_thread=progress_thread)


def open_endpoint(*, progress_thread: bool = False, **params: object) -> Endpoint:
    """`Context(params).open_endpoint()`."""
    return Context(params).open_endpoint(progress_thread=progress_thread)
