"""`findings`: list, show, waive, unwaive and close them, and retire a rule that is gone."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcl_actions.cli.opening import DataHubNames, check_pipeline, open_datahub, open_store, operator
from mcl_actions.cli.options import (
    CsvOption,
    EntityOption,
    JsonOption,
    PipelineOption,
    WorkspaceOption,
    duration,
)
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    from mcl_actions.store.database import Database
    from mcl_actions.store.findings.findings import Search
    from mcl_actions.store.findings.record import FindingRecord

app = typer.Typer(help="What is wrong now, and what was.", no_args_is_help=True)

_STATUSES = ("pending", "open", "waived", "closed")
_NAMED_AT_ONCE = 500
_COLOURS = {"open": "red", "pending": "cyan", "waived": "yellow", "closed": "green"}

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Findings, by id.")]
OwnerOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A user or group that owns the entity.")
]
DomainOption = Annotated[str | None, typer.Option(metavar="NAME", help="The entity's domain.")]
AgeOption = Annotated[
    float | None,
    typer.Option("--older-than", parser=duration, metavar="TIME", help="Open for this long, such as 30d."),
]


def _search(
    datahub: DataHubNames,
    database: "Database",
    owner: str | None,
    domain: str | None,
    age: float | None,
    **more: Any,
) -> "Search":
    from mcl_actions.store.findings.findings import Search

    check_pipeline(database, more["pipeline"])
    return Search(
        owners=datahub.search(lambda by_name: by_name.owners(owner)),
        domains=datahub.search(lambda by_name: by_name.domains(domain)),
        opened_before=None if age is None else database.now() - age,
        **more,
    )


@app.command("list")
def list_findings(
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    status: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STATUS",
            help="pending, open, waived or closed; may be repeated. By default all but closed.",
        ),
    ] = None,
    severity: Annotated[
        list[str] | None, typer.Option(metavar="SEVERITY", help="critical, major or minor; may be repeated.")
    ] = None,
    entity: EntityOption = None,
    owner: OwnerOption = None,
    domain: DomainOption = None,
    age: AgeOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most to show: 50, or as JSON or CSV all.")
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List findings: the most severe first, and then the oldest."""
    from functools import partial

    from mcl_actions.batching import chunks
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.documents import spreadsheet
    from mcl_actions.filters.entity import SEVERITIES
    from mcl_actions.findings import views
    from mcl_actions.store.findings import findings
    from mcl_actions.store.findings.record import UNCLOSED

    statuses = _chosen(status or UNCLOSED, _STATUSES, "status")
    severities = _chosen(severity or (), SEVERITIES, "severity")
    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv")
    with open_store(workspace) as database, open_datahub(workspace) as datahub:
        now = database.now()
        search = _search(
            datahub,
            database,
            owner,
            domain,
            age,
            statuses=statuses,
            severities=severities,
            pipeline=pipeline,
            entity=entity,
        )
        most = limit if as_json or as_csv else (limit or 50) + 1
        records = database.read_now(partial(findings.page, search=search, most=most))
        datahub.doubt_if_none(records)
        marks = database.read_now(views.marks)
        ui_url = datahub.ui_url
        if as_csv:
            sys.stdout.buffer.write(spreadsheet.BYTE_ORDER_MARK + spreadsheet.csv_lines([views.COLUMNS]))
            for some in chunks(records, _NAMED_AT_ONCE):
                rows = datahub.rows(some, partial(views.as_row, ui_url=ui_url, marks=marks))
                sys.stdout.buffer.write(spreadsheet.csv_lines(rows))
        elif as_json:
            for record in records:
                print_json(views.as_json(record, ui_url))
        else:
            shown = records[: limit or 50]
            for record, name in datahub.rows(shown, lambda record, names: (record, names(record.entity))):
                _print_heading(record, name, marks, now)
                say((f"  {record.id}  {' '.join(views.problems_of(record))}", "dim"))
            if len(records) == most:
                say("There are more: narrow the search, or raise --limit.")
            elif not records:
                say("No findings match.")


def _chosen(written: Sequence[str], choices: Sequence[str], noun: str) -> list[str]:
    chosen = [each.lower() for each in written]
    if wrong := set(chosen) - set(choices):
        raise typer.BadParameter(f"'{min(wrong)}' is not a {noun}; choose from {', '.join(choices)}")
    return chosen


def _print_heading(record: "FindingRecord", name: str, marks: dict[int, str], now: float) -> None:
    from mcl_actions.changes.wording import with_platform
    from mcl_actions.cli.terminal import say
    from mcl_actions.findings.views import age_of

    mark = f" ({marks[record.rule]})" if record.rule in marks else ""
    status = (f"{record.status:<8}", _COLOURS[record.status])
    say(
        status,
        f"{record.severity:<9}{age_of(record, now):>5}",
        (f"  {record.pipeline}{mark}  ", "bold"),
        with_platform(name, record.entity),
    )


@app.command()
def show(
    finding_id: Annotated[str, typer.Argument(metavar="ID", help="A finding's id.")],
    workspace: WorkspaceOption = Path(),
    as_json: JsonOption = False,
) -> None:
    """Show one finding: what fails, its timeline, and its thread and ticket."""
    from mcl_actions.changes.wording import short_name
    from mcl_actions.cli.terminal import print_json, say
    from mcl_actions.durations import format_time
    from mcl_actions.findings import views
    from mcl_actions.workspace.workspace import load_settings

    with open_store(workspace) as database:
        detail, now = database.read_now(lambda tx: views.detail(tx, finding_id.strip())), database.now()
        marks = database.read_now(views.marks)
    if detail is None:
        raise InputError(f"there is no finding {finding_id}; `findings list` shows their ids")
    record = detail.record
    if as_json:
        print_json(detail.to_json(load_settings(workspace, "datahub").datahub.ui_url))
        return
    _print_heading(record, short_name(record.entity), marks, now)
    say((record.entity, "dim"))
    waiver = record.waiver
    sections = {
        "Failing": views.problems_of(record),
        "Waived": [f"through {waiver.last_day}, by {waiver.by or 'the file'}: {waiver.reason}"]
        if waiver
        else [],
        "Timeline": [
            f"{format_time(each.at)}  {each.status}{f' by {each.by}' if each.by else ''}  {each.note}"
            for each in record.timeline
        ],
        "Told in": [f"{each['name']}  {each['url'] or ''}" for each in detail.links],
        "Executions": [
            f"{format_time(each.created_at)}  {each.status:<9} {each.id}" for each in detail.executions
        ],
    }
    for title, lines in sections.items():
        if lines:
            say("")
            say((title, "bold"))
            for line in lines:
                say(f"  {line}".rstrip())


@app.command()
def waive(
    reason: Annotated[str, typer.Option(help="Why. It is shown with the finding, and logged.")],
    finding_ids: Ids = None,
    workspace: WorkspaceOption = Path(),
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last day, in UTC, or a time.")
    ] = None,
    period: Annotated[
        float | None,
        typer.Option("--for", parser=duration, metavar="TIME", help="For how long, such as 30d."),
    ] = None,
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    owner: OwnerOption = None,
    domain: DomainOption = None,
    age: AgeOption = None,
) -> None:
    """Excuse findings for a time: nobody is reminded, and the score counts them apart."""
    from mcl_actions.store.findings import findings
    from mcl_actions.workspace.forms import end_of_waiver

    _need_a_choice(finding_ids, pipeline, entity, owner, domain, age)
    if (until is None) == (period is None) or not reason.strip():
        raise typer.BadParameter("a waiver needs a --reason, and an end: --until DATE or --for TIME")
    with open_store(workspace) as database, open_datahub(workspace) as datahub:
        now = database.now()
        try:
            end = now + period if period else end_of_waiver(until)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        if end <= now:
            raise typer.BadParameter(f"{until} is in the past")
        search = _search(
            datahub, database, owner, domain, age, ids=finding_ids or (), pipeline=pipeline, entity=entity
        )
        waived = database.write_now(
            lambda tx: findings.waive(tx, search, reason=reason.strip(), until=end, who=operator())
        )
        datahub.doubt_if_none(waived)
    _report(len(waived), "waived", finding_ids)
    _note_file_waivers(waived, "for longer")


@app.command()
def unwaive(
    finding_ids: Ids = None,
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    owner: OwnerOption = None,
    domain: DomainOption = None,
    age: AgeOption = None,
    reason: Annotated[str, typer.Option(help="Why. The audit log keeps it.")] = "",
) -> None:
    """Take back people's waivers. Those in a rule's file stay."""
    from mcl_actions.store.findings import findings

    _need_a_choice(finding_ids, pipeline, entity, owner, domain, age)
    with open_store(workspace) as database, open_datahub(workspace) as datahub:
        search = _search(
            datahub, database, owner, domain, age, ids=finding_ids or (), pipeline=pipeline, entity=entity
        )
        changed = database.write_now(lambda tx: findings.unwaive(tx, search, who=operator(), reason=reason))
        datahub.doubt_if_none(changed)
    _note_file_waivers(changed, "still")
    _report(len(changed), "unwaived", finding_ids, "that a person has waived")


def _note_file_waivers(records: Sequence["FindingRecord"], how: str) -> None:
    if count := sum(each.waiver is not None and each.waiver.by is None for each in records):
        typer.echo(f"the rule's file waives {count:,} of them {how}", err=True)


@app.command()
def close(
    finding_ids: Ids = None,
    workspace: WorkspaceOption = Path(),
    pipeline: PipelineOption = None,
    entity: EntityOption = None,
    owner: OwnerOption = None,
    domain: DomainOption = None,
    age: AgeOption = None,
) -> None:
    """Close findings as fixed. One whose rule still fails opens again; waive that instead."""
    from mcl_actions.store.findings import findings

    _need_a_choice(finding_ids, pipeline, entity, owner, domain, age)
    with open_store(workspace) as database, open_datahub(workspace) as datahub:
        search = _search(
            datahub, database, owner, domain, age, ids=finding_ids or (), pipeline=pipeline, entity=entity
        )
        closed = database.write_now(lambda tx: findings.close(tx, search, who=operator()))
        datahub.doubt_if_none(closed)
    _report(len(closed), "closed", finding_ids)


@app.command()
def retire(
    pipeline: Annotated[str, typer.Argument(metavar="PIPELINE", help="A rule whose file is gone.")],
    workspace: WorkspaceOption = Path(),
) -> None:
    """Close the findings of a missing rule now, and not after a day."""
    from mcl_actions.store.findings import rules

    with open_store(workspace) as database:
        check_pipeline(database, pipeline)
        if not database.write_now(lambda tx: rules.retire(tx, pipeline, operator())):
            raise InputError(
                f"{pipeline} is not missing: delete its file, and let a worker or `scan` see that"
            )
    print(f"{pipeline} is retired; a worker or `scan` closes its findings")


def _need_a_choice(*choices: object) -> None:
    if not any(choices):
        raise typer.BadParameter(
            "name findings by id, --pipeline, --entity, --owner, --domain or --older-than"
        )


def _report(
    count: int, done: str, finding_ids: list[str] | None, which: str = "that is pending, open or waived"
) -> None:
    print(f"{count} {done}")
    if missing := len(set(finding_ids or ())) - count if finding_ids else 0:
        raise InputError(f"{missing} of the ids name no finding {which}")
