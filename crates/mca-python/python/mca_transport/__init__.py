"""Chooses a transport and NIC with no tuning, says why, and moves messages in the caller's own memory."""

import atexit
import sys

# _loop is loaded here so that the first await imports nothing. See _errors.
from . import _loop, _native  # noqa: F401
from ._choice import Choice, IpChoice, Lane, Nic, Rejection
from ._context import Context, choose, choose_ip, join, open_endpoint
from ._errors import (
    Cancelled,
    ConnectError,
    EndpointClosed,
    Error,
    JobError,
    LinkError,
    NoTransport,
    PeerClosed,
    PeerFailed,
    PeerLost,
    TimedOut,
    TransferError,
    Truncated,
    UsageError,
    WrongKey,
)
from ._native import Endpoint, Request, Status, __version__

__all__ = [
    "Cancelled",
    "Choice",
    "ConnectError",
    "Context",
    "Endpoint",
    "EndpointClosed",
    "Error",
    "IpChoice",
    "JobError",
    "Lane",
    "LinkError",
    "Nic",
    "NoTransport",
    "PeerClosed",
    "PeerFailed",
    "PeerLost",
    "Rejection",
    "Request",
    "Status",
    "TimedOut",
    "TransferError",
    "Truncated",
    "UsageError",
    "WrongKey",
    "__version__",
    "choose",
    "choose_ip",
    "join",
    "open_endpoint",
]


@atexit.register
def _abort_after_uncaught_exception() -> None:
    # Debuggers and GUIs set it too, for exceptions that they have caught.
    frame = getattr(getattr(sys, "last_traceback", None), "tb_frame", None)
    is_outermost = frame and not frame.f_back and frame.f_code.co_name in ("<module>", "_run_module_as_main")
    if is_outermost and not hasattr(sys, "ps1"):
        _native.abort_at_exit()
