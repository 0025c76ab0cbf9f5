"""Wait for something that happens on another thread or in another process."""

import asyncio
import inspect
import socket
import time

_PAUSE = 0.02


def eventually(condition, *, timeout=30.0, what=None):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, timeout, condition, what)
        time.sleep(_PAUSE)
    return value


async def eventually_async(condition, *, timeout=30.0, what=None):
    """The same without blocking the loop. `condition` may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, timeout, condition, what)
        await asyncio.sleep(_PAUSE)


def _check(deadline, timeout, condition, what):
    if time.monotonic() > deadline:
        raise AssertionError(f"still not so after {timeout:g} s: {what or _source(condition)}")


def _source(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
