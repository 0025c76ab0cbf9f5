"""The order of the checks. Those of one round run side by side, and are reported in their order."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from mcl_actions.doctor.arrivals import Arrivals
from mcl_actions.doctor.reading import reading_checks
from mcl_actions.doctor.round_trip import RoundTrip
from mcl_actions.doctor.scratch import Scratch
from mcl_actions.doctor.sending import sending_checks
from mcl_actions.doctor.source import SourceChecks
from mcl_actions.documents.phrases import counted
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.secrets import redact
from mcl_actions.workspace.checks import Check, Result, Status
from mcl_actions.workspace.online import Services, online_checks
from mcl_actions.workspace.workspace import Workspace, inspect_workspace, load_settings

Report = Callable[[Result], None]


async def examine(root: Path, report: Report, stop: asyncio.Event, *, write: bool, send: bool) -> None:
    """Once `stop` is set, it only deletes what it has made."""
    try:
        load_settings(root, "datahub", "source")
    except WorkspaceError as error:  # Defaults would stand in for what is wrong, and lead to another DataHub.
        report(_mistakes(error.problems))
        return
    workspace = inspect_workspace(root, need_secrets=True)
    report(_files_of(workspace))
    async with aclosing(Services(workspace)) as services:
        examination = _Examination(services, report)
        running = asyncio.create_task(examination.run(write=write, send=send))
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        running.cancel()
        await asyncio.wait([running])
        await examination.tidy_up()
    if running.cancelled():
        report(Result("doctor", Status.FAILED, "it was stopped before its end"))
    else:
        running.result()


class _Examination:
    def __init__(self, services: Services, report: Report) -> None:
        self._services = services
        self._report = report
        self._reported: set[str] = set()
        self._advice: set[str] = set()
        self._source = SourceChecks(services)
        self._round_trip: RoundTrip | None = None

    async def run(self, *, write: bool, send: bool) -> None:
        services = self._services
        online = list(online_checks(services))
        self._advice = {each.check.name for each in online if each.is_advice}
        of_datahub = [services.datahub, services.token, *reading_checks(services), *self._source.checks()]
        await self._round([*of_datahub, *(each.check for each in online)])
        if send:
            await self._round(sending_checks(services))
        else:
            self._report(
                Result("send", Status.SKIPPED, "--send posts one test message through each connection")
            )
        if write:
            scratch = Scratch(services.workspace.settings)
            arrivals = Arrivals(services.workspace.settings, scratch.name)
            self._round_trip = RoundTrip(services, self._source, scratch, arrivals)
            for checks in self._round_trip.rounds():
                await self._round(checks)
        else:
            self._report(
                Result("write", Status.SKIPPED, "--write tries each kind of write on a scratch dataset")
            )

    async def tidy_up(self) -> None:
        await self._services.checker.stop()
        if self._round_trip:
            async with aclosing(self._round_trip):
                for check in self._round_trip.ending():
                    await self._round([check])

    async def _round(self, checks: Iterable[Check]) -> None:
        for started in [self._services.checker.start(check) for check in checks]:
            result = await started
            if result.check in self._advice and result.status is Status.FAILED:
                result = replace(result, status=Status.OK, detail=f"warning: {result.detail}")
            if result.check not in self._reported:
                self._reported.add(result.check)
                self._report(result)


def _files_of(workspace: Workspace) -> Result:
    if mistakes := [each for each in workspace.problems if not each.is_warning]:
        return _mistakes(mistakes)
    detail = counted(len(workspace.pipelines), "pipeline")
    if workspace.warnings:
        detail += f", with {counted(len(workspace.warnings), 'warning')} that `validate` shows"
    return Result("workspace", Status.OK, detail)


def _mistakes(problems: Iterable[Problem]) -> Result:
    listed = "; ".join(f"{each.position}: {each.message}" for each in problems)
    return Result("workspace", Status.FAILED, redact(listed))
