"""The commands mca-info and mca-perf."""

import signal
import sys

from . import _native


def _restore_signals() -> None:
    """Python's handlers would never run, and `mca-info exec` would pass on what it ignores."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def info() -> int:
    _restore_signals()
    return _native.info(sys.argv[1:])


def perf() -> int:
    _restore_signals()
    again = f"from {__name__} import perf; raise SystemExit(perf())"
    return _native.perf([sys.executable, "-P", "-c", again], sys.argv[1:])
