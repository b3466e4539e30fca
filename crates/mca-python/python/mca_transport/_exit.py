"""A program that dies of an exception waits for no peer."""

import atexit
import sys

from . import _native


def is_failing() -> bool:
    """For a handler that runs at exit."""
    # Debuggers and GUIs set it too, for exceptions that they have caught.
    frame = getattr(getattr(sys, "last_traceback", None), "tb_frame", None)
    is_outermost = frame and not frame.f_back and frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return bool(is_outermost) and not hasattr(sys, "ps1")


@atexit.register
def _abort_if_failing() -> None:
    if is_failing():
        _native.abort_at_exit()
