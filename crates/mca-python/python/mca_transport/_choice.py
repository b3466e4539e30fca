"""A choice, as data."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

_T = TypeVar("_T", "Nic", "Rejection")


@dataclass(frozen=True)
class Nic:
    """A port, as one transport uses it. `bandwidth` is in bits per second."""

    name: str
    interface: str | None
    address: str | None
    pci: str | None
    fabric: str
    bandwidth: int | None


@dataclass(frozen=True)
class Lane:
    """One role on one NIC: "am" for small messages, and "am_bw" or "rma_bw" for large ones."""

    role: str
    transport: str
    nic: Nic


@dataclass(frozen=True)
class Rejection:
    """A candidate that lost. `reason` is the kind of cause, and `detail` the cause in words."""

    transport: str
    nic: str | None
    address: str | None
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.transport}{f' on {self.nic}' if self.nic else ''}: {self.detail}"


@dataclass(frozen=True)
class Choice:
    """The transport and NIC that this process should use, why, and why each other candidate lost."""

    transport: str
    nic: Nic
    lanes: tuple[Lane, ...]
    #: Bits per second over all lanes.
    bandwidth: int | None
    #: The cause and the remedy, if the host has something faster.
    degraded: str | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    rejected: tuple[Rejection, ...]

    def __str__(self) -> str:
        lines = [f"{self.transport} on {self.nic.name}: {'; '.join(self.notes)}"]
        return "\n".join(lines + [f"  not {lost}" for lost in self.rejected])


@dataclass(frozen=True)
class IpChoice:
    """The interface and address to bind, for a program with sockets of its own."""

    interface: str
    address: str
    #: That of a link-local IPv6 address, else 0.
    scope_id: int
    choice: Choice

    def socket_address(self, port: int = 0) -> tuple[str, int] | tuple[str, int, int, int]:
        """As `socket.bind` takes it."""
        return (self.address, port, 0, self.scope_id) if ":" in self.address else (self.address, port)


def _record(kind: type[_T], json: dict[str, Any]) -> _T:
    return kind(**{field.name: json[field.name] for field in fields(kind)})


def from_json(json: dict[str, Any], degraded: str | None) -> Choice:
    return Choice(
        transport=json["transport"],
        nic=_record(Nic, json["nic"]),
        lanes=tuple(Lane(it["role"], it["transport"], _record(Nic, it["nic"])) for it in json["lanes"]),
        bandwidth=json["bandwidth"],
        degraded=degraded,
        notes=tuple(json["notes"]),
        warnings=tuple(json["warnings"]),
        rejected=tuple(_record(Rejection, it) for it in json["rejected"]),
    )
