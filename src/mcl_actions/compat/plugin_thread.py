"""One thread for all the calls of a file's plugins, which may hold what is tied to a thread."""

import asyncio
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class PluginThread:
    """A daemon, so that a call that hangs does not keep the process alive."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._began: float | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    @property
    def busy_for(self) -> float:
        began = self._began
        return 0.0 if began is None else time.monotonic() - began

    def call(self, work: Callable[[], Result]) -> Awaitable[Result]:
        outcome: Future[Result] = Future()
        self._calls.put((outcome, work))
        return asyncio.wrap_future(outcome)

    def stop(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for outcome, work in iter(self._calls.get, None):
            if not outcome.set_running_or_notify_cancel():
                continue
            self._began = time.monotonic()
            try:
                result = work()
            except BaseException as error:
                # An asyncio future can carry neither of these.
                is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome.set_exception(error if is_plain else RuntimeError(f"the plugin raised {error!r}"))
            else:
                outcome.set_result(result)
            self._began = None
