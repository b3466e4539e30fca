from collections.abc import Generator, Sequence
from os import PathLike
from types import TracebackType
from typing import Any, Self, TypedDict, final

from ._errors import TransferError

__all__ = [
    "Buffer",
    "Context",
    "Endpoint",
    "Group",
    "Memory",
    "Request",
    "Status",
    "Wakeups",
    "__version__",
    "abort_at_exit",
    "info",
    "perf",
]
__version__: str

# NumPy's stubs lack the buffer protocol before Python 3.12.
_Buffer = Any
_Path = str | PathLike[str]

class _LaneUse(TypedDict):
    transport: str
    nic: str
    state: str
    bytes_sent: int
    bytes_received: int
    failovers: int

class _GpuUse(TypedDict):
    ipc_bytes: int
    direct_bytes: int
    staged_bytes: int
    why_staged: str | None

@final
class Buffer:
    """An array, on the host or a GPU, that cards register once and neighbours map once.

    Any endpoint takes it in place of the array. Each of its bytes serves one request at a time.
    """

    def __new__(cls, endpoint: Endpoint, array: _Buffer) -> Self: ...
    @property
    def nbytes(self) -> int: ...
    def part(self, offset: int, nbytes: int) -> Buffer:
        """Some of its bytes. Parts that do not overlap may be in use at once."""

@final
class Status:
    """What was moved."""

    @property
    def peer(self) -> int: ...
    @property
    def tag(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def data(self) -> bytes:
        """The message, after `recv_bytes`. Else it is empty."""

@final
class Request:
    """An operation that has started, and can be awaited. A task that is cancelled meanwhile cancels it.

    It has its buffer until it has finished. If it is forgotten, a send runs on and a receive is cancelled.
    One thread at a time may wait for it.
    """

    def wait(self, timeout: float | None = None) -> Status:
        """Its result. After a timeout or Ctrl-C it is still under way."""
    def done(self) -> bool:
        """Makes progress, and says whether it has finished."""
    def cancel(self) -> None:
        """A receive loses no message, and its buffer is free when this returns.

        A send is taken back if it can be, and its result then says.
        """
    def __await__(self) -> Generator[Any, None, Status]: ...
    def _forfeit(self) -> bool: ...
    def _abandon(self) -> None: ...
    def _recall(self) -> None: ...
    def _watch(self, wakeups: Wakeups, ticket: int) -> bool: ...
    def _driver(self) -> _Driver | None: ...

@final
class Endpoint:
    """Moves tagged messages. Any thread or task may use it.

    A buffer is a `Buffer`, or any C-contiguous object with the buffer protocol, DLPack or
    `__cuda_array_interface__`, and is used in place. In a receive, None is any peer or any tag, and `mask`
    has the bits of the tag that count. `comm` is a tag space. However a blocking call ends, its buffer is
    the caller's again.
    """

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def send(
        self, peer: int, tag: int, buffer: _Buffer, *, comm: int = 0, timeout: float | None = None
    ) -> None:
        """Returns when the message no longer needs this process. A large one waits for its receive.

        With a timeout it sends a copy, which may still arrive after the time has run out.
        """
    def recv(
        self,
        peer: int | None,
        tag: int | None,
        buffer: _Buffer,
        *,
        mask: int = ...,
        comm: int = 0,
        timeout: float | None = None,
    ) -> Status: ...
    def recv_bytes(
        self,
        peer: int | None,
        tag: int | None,
        *,
        max_bytes: int = ...,
        mask: int = ...,
        comm: int = 0,
        timeout: float | None = None,
    ) -> Status:
        """Receives a message of unknown size, of at most 1 GiB by default, as the status's `data`."""
    def isend(self, peer: int, tag: int, buffer: _Buffer, *, comm: int = 0) -> Request: ...
    def irecv(
        self, peer: int | None, tag: int | None, buffer: _Buffer, *, mask: int = ..., comm: int = 0
    ) -> Request: ...
    def irecv_bytes(
        self, peer: int | None, tag: int | None, *, max_bytes: int = ..., mask: int = ..., comm: int = 0
    ) -> Request: ...
    def listen(self, address: str, *, key_file: _Path | None = None) -> str:
        """Accepts peers at "host:port", and returns that with its real port.

        Both ends prove that they have one key file: by default the user's, which the first listener makes.
        """
    def unlisten(self, address: str) -> bool:
        """Stops listening at an address that `listen` gave, and says whether it was."""
    def connect(self, address: str, *, key_file: _Path | None = None, timeout: float | None = None) -> int:
        """Adds the endpoint that listens at "host:port", and returns its number."""
    def iconnect(self, address: str, *, key_file: _Path | None = None) -> Request: ...
    def _group(self, name: str, peers: Sequence[int]) -> Group: ...
    @property
    def card(self) -> bytes:
        """What a peer gives to its `add_peer`. It holds a secret."""
    def add_peer(self, card: bytes) -> int: ...
    def remove_peer(self, peer: int) -> None: ...
    def failure(self, peer: int) -> TransferError | None:
        """Why a peer cannot be reached, or None while it can."""
    def lanes(self, peer: int) -> list[_LaneUse]:
        """The lanes to a peer. The first carries small messages."""
    def gpu_use(self) -> _GpuUse:
        """How many bytes of its GPU memory have moved in each way, and why a faster was passed over."""
    def close(self) -> None:
        """Finishes the transfers that are under way, and tells the peers."""
    def iclose(self) -> Request: ...
    def abort(self) -> None:
        """Ends it at once, as an exception in its `with` block does. Peers see it as lost."""
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

@final
class Context:
    def __new__(
        cls,
        params: list[tuple[str, str]],
        defaults: list[tuple[str, str]],
        application: str | None,
        gpu: str | None,
    ) -> Self: ...
    def param(self, name: str) -> str | None: ...
    def choose(self) -> tuple[str, str | None]: ...
    def choose_ip(self) -> tuple[str, int]: ...
    def open(self, progress_thread: bool) -> Endpoint: ...
    def join(self, progress_thread: bool) -> Endpoint: ...
    def join_through(self, rank: int, size: int, store: object) -> Endpoint: ...

_What = tuple[str, str, str, int]
_Counts = Sequence[int] | None

@final
class Group:
    @property
    def rank(self) -> int: ...
    @property
    def peers(self) -> list[int]: ...
    def count_refusal(self) -> None: ...
    def split_by(self, choices: Sequence[Sequence[int]]) -> Group: ...
    def start(
        self, what: _What, input: _Buffer, input_counts: _Counts, output: _Buffer, output_counts: _Counts
    ) -> Request: ...
    def run(
        self,
        what: _What,
        input: _Buffer,
        input_counts: _Counts,
        output: _Buffer,
        output_counts: _Counts,
        timeout: float | None,
    ) -> None: ...

@final
class Memory:
    def __new__(cls, address: int, nbytes: int, owner: object) -> Self: ...

@final
class Wakeups:
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

class _Driver:
    def fileno(self) -> int: ...
    def turn(self) -> bool: ...
    def hand_over(self) -> None: ...

def info(arguments: list[str]) -> int: ...
def perf(program: list[str], arguments: list[str]) -> int: ...
def abort_at_exit() -> None: ...
