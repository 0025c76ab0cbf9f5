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


class Check:
    """`attempt` returns what it saw, or raises. It is skipped unless all that it `needs` are ok."""

    def __init__(self, name: str, attempt: Callable[[], Awaitable[str | None]], *needs: "Check") -> None:
        self.name = name
        """Checks of the same name ask the same thing."""
        self.attempt = attempt
        self.needs = needs

    def after(self, other: "Check") -> "Check":
        return Check(self.name, self.attempt, *self.needs, other)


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

    def has_passed(self, check: Check) -> bool:
        task = self._started.get(check.name)
        if task is None or not task.done() or task.cancelled() or task.exception():
            return False
        return task.result().status is Status.OK

    async def stop(self) -> None:
        """Cancels those that are still running."""
        for task in self._started.values():
            task.cancel()
        await asyncio.gather(*self._started.values(), return_exceptions=True)

    async def _run(self, check: Check) -> Result:
        for needed in check.needs:
            if (await self.start(needed)).status is not Status.OK:
                return Result(check.name, Status.SKIPPED, f"it needs the check '{needed.name}'")
        try:
            return Result(check.name, Status.OK, redact(await check.attempt() or ""))
        except Skipped as reason:
            return Result(check.name, Status.SKIPPED, redact(str(reason)))
        except Error as error:
            return Result(check.name, Status.FAILED, redact(str(error)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            detail = f"the answer has a shape that we do not expect ({error!r}); please report this"
            return Result(check.name, Status.FAILED, redact(detail))
