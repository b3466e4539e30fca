"""Operations that are under way, and the threads that see them through."""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import Cancelled, Error, Request, TimedOut
from .tensors import StandIns, write_back


def failure(name: str, error: Error, seconds: float | None) -> Exception:
    why = (
        f"it timed out after {seconds:g} s; see that every rank calls it"
        if isinstance(error, TimedOut)
        else error
    )
    made = dist.DistBackendError(f"mca: {name} failed: {why}")
    made.__cause__ = error
    return made


class Work(dist.Work):
    """Whichever thread waits first makes the progress, and finishes it."""

    def __init__(
        self, name: str, requests: list[Request], result: list[Tensor], stand_ins: StandIns, seconds: float
    ) -> None:
        super().__init__()
        self._name, self._requests, self._result, self._stand_ins = name, requests, result, stand_ins
        self.seconds, self._is_late, self._is_over = seconds, False, False
        self._error: Exception | None = None
        self._source = -1
        self._waiter, self._lock = threading.Lock(), threading.Lock()
        self._future: torch.futures.Future[Any] | None = None
        self.on_end: Callable[[Work], None] | None = None

    def see_through(self, seconds: float | None) -> bool:
        """Says whether it has ended in that time."""
        deadline = None if seconds is None else time.monotonic() + seconds
        if not self._waiter.acquire(timeout=-1 if seconds is None else min(seconds, threading.TIMEOUT_MAX)):
            return False
        try:
            if self._is_over:
                return True
            for request in self._requests:
                try:
                    self._source = request.wait(deadline and max(deadline - time.monotonic(), 0)).peer
                except TimedOut:
                    return False
                except Error as error:
                    is_late = self._is_late and isinstance(error, Cancelled)
                    self._error = self._error or failure(
                        self._name, TimedOut() if is_late else error, self.seconds
                    )
            try:
                write_back([] if self._error else self._stand_ins)
            except RuntimeError as error:
                self._error = error
            with self._lock:
                self._is_over, self._requests, future = True, [], self._future
        finally:
            self._waiter.release()
        if self.on_end:
            self.on_end(self)
        if future:
            self._fulfil(future)
        return True

    def finish(self) -> None:
        """Waits, and gives up when its time has run out."""
        if not self.see_through(self.seconds):
            self._is_late = True
            for request in self._requests:
                request._recall()
            self.see_through(None)

    def _fulfil(self, future: torch.futures.Future[Any]) -> None:
        if self._error:
            future.set_exception(self._error)
        else:
            future.set_result(self._result)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not timeout:
            self.finish()
        elif not self.see_through(timeout.total_seconds()):
            raise failure(self._name, TimedOut(), timeout.total_seconds())
        if self._error:
            raise self._error
        return True

    def get_future(self) -> torch.futures.Future[Any]:
        # A callback may wait for it, and then holds up the thread that would finish it.
        if isinstance(threading.current_thread(), Follower):
            self.finish()
        with self._lock:
            is_due = self._is_over and not self._future
            future = self._future = self._future or torch.futures.Future()
        if is_due:
            self._fulfil(future)
        # DDP crashes on a future that was given an exception, but not on one whose callback raised it.
        return future.then(lambda done: done.wait())

    def is_completed(self) -> bool:
        return self._is_over or (all(it.done() for it in self._requests) and self.see_through(0))

    def is_success(self) -> bool:
        return not self._error

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Tensor]:
        return self._result

    def _source_rank(self) -> int:
        return self._source

    source_rank = _source_rank


class Follower(threading.Thread):
    """Sees works through in turn while their caller computes. It starts with the first."""

    def __init__(self, see_through: Callable[[Work], object]) -> None:
        super().__init__(name="mca-torch", daemon=True)
        self._see_through, self._changed, self._is_ending = see_through, threading.Condition(), False
        self._works: OrderedDict[Work, None] = OrderedDict()

    def add(self, work: Work) -> Work:
        if not work.is_completed():
            with self._changed:
                self._works[work], work.on_end = None, self._forget
                self._changed.notify()
                if not self.ident:
                    self.start()
        return work

    def _forget(self, work: Work) -> None:
        with self._changed:
            self._works.pop(work, None)

    def _next(self) -> Work | None:
        with self._changed:
            self._changed.wait_for(lambda: self._works or self._is_ending)
            return self._works.popitem(last=False)[0] if self._works else None

    def run(self) -> None:
        while work := self._next():
            self._see_through(work)
            del work

    def stop(self, seconds: float | None = None) -> bool:
        """Waits for the works so far, and says whether they have ended."""
        with self._changed:
            self._is_ending = True
            self._changed.notify()
        # It has not started, or this is a callback on it.
        with contextlib.suppress(RuntimeError):
            self.join(seconds)
        return not self.is_alive()
