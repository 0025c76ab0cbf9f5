"""Runs an official file's plugins on one thread, with their `retry_count`, `failure_mode` and deferrals."""

import asyncio
import json
import logging
import queue
import re
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from mcl_actions.actions.action import Attempt
from mcl_actions.compat.acknowledgements import Acknowledgements, Expected
from mcl_actions.compat.envelopes import Envelope
from mcl_actions.compat.official_action import EnvelopeAction
from mcl_actions.compat.reading import OfficialFile
from mcl_actions.delivery.failures import reason_of
from mcl_actions.documents.mistakes import Mistake, Mistakes
from mcl_actions.documents.phrases import counted
from mcl_actions.documents.problems import WorkspaceError
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.events.event import SECRET_ASPECTS
from mcl_actions.retry import retry
from mcl_actions.workspace.settings import DeliverySettings

Result = TypeVar("Result")

DROPPED = "a filter or a transformer dropped it"

STEP = "plugin"

_SECONDS_A_BATCH = 0.05
"""It bounds what a crash repeats, and how late a discard is heeded."""
_MOST_CALLS = 2000
_QUICK_BATCH = 200
"""Calls this quick wait on no service, so the loop stands still for them rather than fight for the GIL."""
_LONGEST_STANDSTILL = 0.05
_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Call:
    """One event on its way through the plugins."""

    envelope: Envelope
    wrapped: Any = None
    acknowledged: Expected | None = None
    """None if a filter or a transformer dropped it."""
    failure: str | None = None


class PluginThread:
    """Makes all the calls of a file's plugins, one at a time, since they may hold what is tied to a thread.

    A daemon, so that a call that hangs does not keep the process alive.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._began: float | None = None
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    @property
    def busy_for(self) -> float:
        began = self._began
        return 0.0 if began is None else time.monotonic() - began

    def call(self, work: Callable[[], Result], *, blocking_for: float = 0.0) -> Awaitable[Result]:
        outcome: Future[Result] = Future()
        self._calls.put((outcome, work))
        if blocking_for:
            wait([outcome], blocking_for)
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


class Plugins:
    def __init__(self, file: OfficialFile, delivery: DeliverySettings) -> None:
        """Imports the plugins, so that one that is missing is named before anything is consumed."""
        try:
            from mcl_actions.compat import chain
        except ImportError as error:
            needs = f"needs the official package ({error}): install the `official` extra of mcl-actions"
            raise Mistakes(
                [Mistake((*place, "type"), f"{part.type} {needs}") for place, part in file.plugins.items()]
            ) from None
        chain.find_classes(file.plugins)
        self._file = file
        self._name = file.form.name
        self.halts = file.form.options.failure_mode == "THROW"
        self.batch_length = 1
        """How many calls there is time for in a batch, at the pace of the last."""
        self._delivery = delivery
        self.acknowledgements = Acknowledgements()
        self._create = partial(chain.Chain, file.form, file.plugins, self.acknowledgements.acknowledge)
        self._thread: PluginThread | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._thread = thread = PluginThread(self._name)
        try:
            try:
                self._chain = await thread.call(self._create)
            except Mistakes as error:
                raise WorkspaceError(self._file.document.locate(error.mistakes)) from None
            try:
                yield
            finally:
                await self._close(thread)
        finally:
            thread.stop()

    async def _close(self, thread: PluginThread) -> None:
        """A batching action flushes here, and acknowledges what it had deferred."""
        try:
            await asyncio.wait_for(thread.call(self._chain.close), self._delivery.shutdown_timeout)
        except Exception as error:
            log.error("%s: the action did not close: %s", self._name, reason_of(error))

    def problems(self) -> list[str]:
        if self._thread and self._thread.busy_for > self._delivery.action_timeout:
            return [f"{self._name}: a call of its plugins has not returned in {self._thread.busy_for:.0f} s"]
        return []

    async def prepare(self, envelope: Envelope) -> Envelope | None:
        """The filters and transformers alone, before an action of ours. A dry run creates and calls none."""
        if self._thread is None:
            return envelope
        try:
            wrapped = cache(lambda: self._chain.wrap(envelope))
            return await self._with_retries(lambda: self._chain.prepare(wrapped()), lambda: envelope)
        except Refused as error:
            if self.halts:
                raise Misconfigured(f"{self._name}: {error}") from None
            raise

    async def call(self, calls: Sequence[Call]) -> int:
        """Make the first of the calls, and more for a moment or until one fails. Says how many it made."""
        made, began = 0, time.monotonic()

        def go_on() -> None:
            nonlocal made
            for call in calls[made:]:
                self._act(call)
                made += 1
                if time.monotonic() >= began + _SECONDS_A_BATCH:
                    return

        try:
            await self._with_retries(go_on, lambda: calls[made].envelope)
        except Refused as error:
            calls[made].failure = str(error)
            self.acknowledgements.forget(calls[made].acknowledged)
            made += 1
        if made:
            pace = made / max(time.monotonic() - began, 1e-6)
            self.batch_length = int(min(_MOST_CALLS, pace * _SECONDS_A_BATCH))
        return made

    def _act(self, call: Call) -> None:
        """Every attempt gets the same object, as in the official framework."""
        acknowledgements = self.acknowledgements
        if call.wrapped is None:
            call.envelope["meta"] = acknowledgements.numbered(call.envelope["meta"])
            call.wrapped = self._chain.wrap(call.envelope)
            call.acknowledged = acknowledgements.expect(call.envelope["meta"])
        is_done = self._chain.act(call.wrapped)
        if is_done is None:
            acknowledgements.forget(call.acknowledged)
            call.acknowledged = None
        elif is_done:
            acknowledgements.acknowledge(call.envelope["meta"])

    async def _with_retries(self, work: Callable[[], Result], failed: Callable[[], Envelope]) -> Result:
        assert self._thread is not None
        attempts = 1 + (self._file.form.options.retry_count or 0)

        def report(error: Exception, number: int) -> None:
            log.warning("%s: attempt %d of %d failed", self._name, number, attempts, exc_info=error)

        try:
            is_quick = self.batch_length >= _QUICK_BATCH
            call = partial(self._thread.call, work, blocking_for=_LONGEST_STANDSTILL if is_quick else 0.0)
            return await retry(
                call,
                on=Exception,
                attempts=attempts,
                on_failure=report,
                first_delay=_FIRST_DELAY,
                longest_delay=_LONGEST_DELAY,
            )
        except Exception as error:
            await asyncio.to_thread(self._log_failed, failed())
            raise Refused(
                f"the plugin failed after {counted(attempts, 'attempt')}: {reason_of(error)}"
            ) from None

    def _log_failed(self, envelope: Envelope) -> None:
        """History has it too. The file is for those who asked for one, and may be watching it."""
        folder = self._file.form.options.failed_events_dir
        if not folder or envelope["event"].get("aspectName") in SECRET_ASPECTS:
            return
        path = Path(folder, re.sub(r"[^\w-]", "_", self._name.lower()), "failed_events.log")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(envelope) + "\n")
        except OSError as error:
            log.error("%s: cannot write %s: %s", self._name, path, error.strerror)


class CallPlugins(EnvelopeAction):
    """What a dry run plans. A live pipeline has `SerialRunner`, which makes the calls itself."""

    def perform(self, attempt: Attempt) -> None:
        raise Refused("this call of a plugin was planned by a dry run")
