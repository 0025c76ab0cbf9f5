"""Calls an action's methods, which may be plain or async, without letting a plain one stall the worker."""

import asyncio
import concurrent.futures
import inspect
import threading
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import TypeVar

from mcl_actions.actions.action import Action

Argument = TypeVar("Argument")
Result = TypeVar("Result")


async def call(method: Callable[[Argument], Result | Awaitable[Result]], argument: Argument) -> Result:
    if _blocks(getattr(method, "__func__", method)):
        result = await in_thread(lambda: method(argument))
    else:
        result = method(argument)
    return await result if isinstance(result, Awaitable) else result


@lru_cache(maxsize=256)
def _blocks(function: Callable[..., object]) -> bool:
    return function is not Action.plan and not inspect.iscoroutinefunction(function)


def in_thread(work: Callable[[], Result]) -> Awaitable[Result]:
    """A daemon thread for each call: a pool would fill up with hung calls, and wait for them at exit."""
    outcome: concurrent.futures.Future[Result] = concurrent.futures.Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
            except BaseException as error:
                outcome.set_exception(RuntimeError(f"the action tried to exit: {error!r}"))

    threading.Thread(target=run, name="action", daemon=True).start()
    return asyncio.wrap_future(outcome)
