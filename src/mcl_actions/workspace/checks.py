"""A question put to a live service, and how it turned out. `validate --online` and `doctor` ask these."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

from mcl_actions.errors import Error
from mcl_actions.secrets import redact


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"


class Failed(Error):
    """The service answered, but not as we assume. The message says what to do."""


class Skipped(Error):
    """There is nothing to try the check on, so it proves nothing either way."""


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    """Checks of the same name ask the same thing."""
    attempt: Callable[[], Awaitable[str | None]]
    """Returns what it saw, or raises."""
    needs: "Check | None" = None
    """Unless that one is ok, this one is skipped."""


@dataclass(frozen=True, slots=True)
class Result:
    check: str
    status: Status
    detail: str


class Checker:
    """Runs each check once, however often it is asked for."""

    def __init__(self) -> None:
        self._started: dict[str, asyncio.Task[Result]] = {}

    def start(self, check: Check) -> asyncio.Task[Result]:
        if check.name not in self._started:
            self._started[check.name] = asyncio.create_task(self._run(check))
        return self._started[check.name]

    async def close(self) -> None:
        for task in self._started.values():
            task.cancel()
        await asyncio.gather(*self._started.values(), return_exceptions=True)

    async def _run(self, check: Check) -> Result:
        if check.needs and (await self.start(check.needs)).status is not Status.OK:
            return Result(check.name, Status.SKIPPED, f"it needs the check '{check.needs.name}'")
        try:
            return Result(check.name, Status.OK, redact(await check.attempt() or ""))
        except Skipped as reason:
            return Result(check.name, Status.SKIPPED, redact(str(reason)))
        except Error as error:
            return Result(check.name, Status.FAILED, redact(str(error)))
