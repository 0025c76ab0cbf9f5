"""Calls an action's methods, which may be plain or async, without letting a plain one stall the worker."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from functools import lru_cache
from typing import Any, TypeVar

from mcl_actions.actions.action import Action

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_MOST_THREADS = 64


async def call(method: Callable[[Argument], Result | Awaitable[Result]], argument: Argument) -> Result:
    function = getattr(method, "__func__", method)
    if _blocks(function):
        limits = getattr(getattr(method, "__self__", None), "limits", Action.limits)
        pool = _pool_for(function, max(_MOST_THREADS, limits.concurrency))
        result = await pool.submit(lambda: method(argument))
    else:
        result = method(argument)
    return await result if inspect.isawaitable(result) else result


@lru_cache(maxsize=256)
def _blocks(function: Callable[..., object]) -> bool:
    return function is not Action.plan and not inspect.iscoroutinefunction(function)


def in_thread(work: Callable[[], Result]) -> Awaitable[Result]:
    return _pool_for(work.__code__, _MOST_THREADS).submit(work)


class _Pool:
    """Daemon threads that end when idle. `ThreadPoolExecutor` would wait at exit for a call that hangs."""

    def __init__(self, size: int) -> None:
        self._lock = threading.Lock()
        self._free = size
        self._waiting: dict[Future[Any], Callable[[], Any]] = {}

    def submit(self, work: Callable[[], Result]) -> Awaitable[Result]:
        outcome: Future[Result] = Future()
        outcome.add_done_callback(self._forget)
        with self._lock:
            self._waiting[outcome] = work
            if self._free:
                threading.Thread(target=self._serve, name="action", daemon=True).start()
                self._free -= 1
        return asyncio.wrap_future(outcome)

    def _forget(self, outcome: Future[Any]) -> None:
        """While every thread hangs, calls that time out in the queue would pile up."""
        with self._lock:
            self._waiting.pop(outcome, None)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._free += 1
                    return
                work = self._waiting.pop(outcome := next(iter(self._waiting)))
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
                except BaseException as error:
                    outcome.set_exception(RuntimeError(f"the action tried to exit: {error!r}"))


@lru_cache(maxsize=1024)
def _pool_for(function: Hashable, size: int) -> _Pool:
    """Each function has its own, so one action whose calls hang takes no thread from another."""
    return _Pool(size)
