"""Setting up the process: its signals, its memory and its log."""

import asyncio
import ctypes
import gc
import logging
import platform
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import orjson

from mcl_actions.secrets import redact

Result = TypeVar("Result")


def run_stoppable(main: Callable[[asyncio.Event], Coroutine[Any, Any, Result]]) -> Result:
    """Run `main` with an event that SIGINT or SIGTERM sets. A second signal ends the process at once."""

    async def run() -> Result:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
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


_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def tune_memory() -> None:
    """Call it before any thread starts."""
    # Batches hold no cycles, so searching them often is time thrown away.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    if platform.libc_ver()[0] == "glibc":
        # After one 5 MB event glibc would put such blocks on the heap, which then never shrinks.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)
        mallopt(_M_ARENA_MAX, 1)  # What one thread frees, another can then use.


_CONTEXT = ("pipeline", "execution")
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}


class _Text(logging.Formatter):
    _second = 0
    _stamp = ""

    def stamp(self, record: logging.LogRecord) -> str:
        second = int(record.created)
        if second != self._second:
            self._second = second
            self._stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        return f"{self._stamp}.{int(record.msecs):03d}Z"

    def message(self, record: logging.LogRecord) -> str:
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        return redact(record.getMessage() + trace)

    def format(self, record: logging.LogRecord) -> str:
        message = self.message(record)
        if not message.isprintable():  # Text from outside must not pass for a line of its own.
            message = message.translate(_CONTROLS).replace("\n", "\n    ")
        return f"{self.stamp(record)} {record.levelname:<7} {message}"


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        message = self.message(record).encode(errors="replace").decode()
        line = {"time": self.stamp(record), "level": record.levelname.lower(), "logger": record.name}
        context = {name: str(vars(record)[name]) for name in _CONTEXT if name in vars(record)}
        return orjson.dumps({**line, "message": message, **context}).decode()


def configure_logging(*, json: bool = False, debug: bool = False, quiet: bool = False) -> None:
    """Libraries stay at warnings even with `debug`: their debug lines hold URLs and headers."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if json else _Text())
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.captureWarnings(True)
    logging.getLogger("mcl_actions").setLevel(
        logging.DEBUG if debug else logging.WARNING if quiet else logging.INFO
    )
    for chatty in (
        "mcl_actions.runtime.app",
        "faust",
        "mode",
        "httpx",
        "aiohttp",
        "apprise",
        "slack_sdk",
        "botocore",
    ):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # Finding the caller, thread and process takes most of the time of a log line, and we print none of them.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
