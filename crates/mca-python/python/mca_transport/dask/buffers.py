"""Memory for frames that arrive."""

import sys
import threading
from collections import deque

from distributed.protocol.utils import host_array

#: From this size NumPy asks for huge pages. Below it, new pages cost several times the copy that fills them.
HUGE = 4 << 20

_recent: deque[memoryview] = deque(maxlen=4)
_lock = threading.Lock()


def take(length: int) -> memoryview:
    """A buffer of its own: one of the latest few if nothing has that any more, or else a new one."""
    if length >= HUGE:
        return host_array(length)
    with _lock:
        for view in _recent:
            # Its one reference is that of this view, beside the argument.
            if len(view) == length and sys.getrefcount(view.obj) == 2:
                return memoryview(view.obj)
        _recent.append(host_array(length))
        return memoryview(_recent[-1].obj)
