"""Awaiting a request under asyncio."""

import asyncio
import itertools
import types
import weakref
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from ._native import Request, Status, Wakeups

if TYPE_CHECKING:
    from ._native import _Driver


class _Turner:
    """Makes the progress of an endpoint with no progress thread, while a task awaits it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, driver: "_Driver") -> None:
        self.loop, self.driver, self.users = loop, driver, 0
        self.next: asyncio.Handle | None = None
        loop.add_reader(driver.fileno(), self.turn)

    def turn_soon(self) -> None:
        self.next = self.next or self.loop.call_soon(self.turn)

    def turn(self) -> None:
        self.cancel()
        if self.driver.turn():
            self.turn_soon()

    def cancel(self) -> None:
        if self.next:
            self.next.cancel()
            self.next = None


class _Waits:
    """One event loop's. The loop keeps it alive, as a reader."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.wakeups = loop, Wakeups()
        self.tickets = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self.turners: dict[int, _Turner] = {}
        loop.add_reader(self.wakeups.fileno(), self.wake)

    def wake(self) -> None:
        for ticket in self.wakeups.take():
            if (future := self.futures.get(ticket)) and not future.done():
                future.set_result(None)

    def hold(self, driver: "_Driver") -> None:
        if not (turner := self.turners.get(driver.fileno())):
            turner = self.turners[driver.fileno()] = _Turner(self.loop, driver)
            turner.turn_soon()
        turner.users += 1

    def let_go(self, driver: "_Driver") -> None:
        turner = self.turners[driver.fileno()]
        turner.users -= 1
        if not turner.users:
            turner.cancel()
            self.loop.remove_reader(driver.fileno())
            del self.turners[driver.fileno()]
            driver.hand_over()


_all: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Waits]] = weakref.WeakKeyDictionary()


def _until_done(request: Request) -> Generator[Any, None, None]:
    loop = asyncio.get_running_loop()
    if not (known := _all.get(loop)) or not (waits := known()):
        waits = _Waits(loop)
        _all[loop] = weakref.ref(waits)
    ticket = next(waits.tickets)
    while not request._watch(waits.wakeups, ticket):
        future = waits.futures[ticket] = loop.create_future()
        if driver := request._driver():
            waits.hold(driver)
        try:
            yield from future
        finally:
            del waits.futures[ticket]
            if driver:
                waits.let_go(driver)


def finish(request: Request) -> Generator[Any, None, Status]:
    try:
        yield from _until_done(request)
    except asyncio.CancelledError:
        # The task may use the buffer again, so a message that has begun to arrive must first be in.
        while request._forfeit():
            try:
                yield from _until_done(request)
            except asyncio.CancelledError:
                request._recall()
        raise
    except GeneratorExit:
        request.cancel()
        raise
    return request.wait()


@types.coroutine
def outlast(request: Request) -> Generator[Any, None, Status]:
    """Awaits a request that runs on if the task is cancelled."""
    yield from _until_done(request)
    return request.wait()
