"""Runs a command's coroutine so that SIGINT and SIGTERM stop it in good order."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_stoppable(main: Callable[[asyncio.Event], Coroutine[Any, Any, Result]]) -> Result:
    """The first signal sets the event. A second ends the process at once, which loses nothing either."""

    async def run() -> Result:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        stoppers = (signal.SIGINT, signal.SIGTERM)

        def on_signal(*_: object) -> None:
            loop.call_soon_threadsafe(stop.set)
            for number in stoppers:
                signal.signal(number, signal.SIG_DFL)

        before = [signal.signal(number, on_signal) for number in stoppers]
        try:
            return await main(stop)
        finally:
            for number, handler in zip(stoppers, before, strict=True):
                signal.signal(number, handler)

    return asyncio.run(run())
