"""The commands that start a worker: `run` on a workspace, and `actions` on the official framework's files."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcl_actions.cli.options import WorkspaceArgument, WorkspaceOption
from mcl_actions.errors import InputError

if TYPE_CHECKING:
    from mcl_actions.cli.launch import Fleet
    from mcl_actions.workspace.settings import Settings

_MONITORING_PORT = 8000

JsonLogsOption = Annotated[
    bool, typer.Option("--json-logs", envvar="MCL_ACTIONS_JSON_LOGS", help="Log one JSON object a line.")
]
DebugOption = Annotated[bool, typer.Option("--debug", help="Log more, Kafka's own messages included.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Send and write nothing; show what would have gone.")
]
FromOption = Annotated[
    Path | None,
    typer.Option("--from", metavar="FILE", help="Read this file of events, finish its work and exit."),
]
DrainOption = Annotated[
    bool, typer.Option("--drain", help="Take nothing in, and exit once nothing is unfinished.")
]


def run(
    directory: WorkspaceArgument = Path(),
    dry_run: DryRunOption = False,
    from_file: FromOption = None,
    drain: DrainOption = False,
    json_logs: JsonLogsOption = False,
    debug: DebugOption = False,
) -> None:
    """Run the workspace's pipelines on DataHub's change log."""
    from mcl_actions.cli.launch import Launch, workspace_fleet
    from mcl_actions.runtime.process import configure_logging

    launch = Launch(dry_run, from_file, drain)
    configure_logging(json=json_logs, debug=debug)
    raise typer.Exit(launch.run(workspace_fleet(directory)))


class Verb(StrEnum):
    RUN = "run"
    VERSION = "version"


@dataclass(frozen=True, slots=True)
class GlobalFlags:
    """Those that the official command takes before `actions`."""

    debug: bool = False
    monitoring: bool = False
    monitoring_port: int | None = None


def actions(
    context: typer.Context,
    verb: Annotated[Verb, typer.Argument(metavar="[run|version]", show_default=False)] = Verb.RUN,
    files: Annotated[
        list[Path] | None, typer.Option("--config", "-c", metavar="FILE", help="A pipeline file. Repeat it.")
    ] = None,
    workspace: WorkspaceOption = Path(),
    dry_run: DryRunOption = False,
    from_file: FromOption = None,
    drain: DrainOption = False,
    json_logs: JsonLogsOption = False,
    debug: Annotated[bool, typer.Option("--debug/--no-debug", help="Log more.")] = False,
) -> None:
    """Run pipeline files of acryl-datahub-actions as they are."""
    from importlib.metadata import version

    from mcl_actions.cli.launch import Launch
    from mcl_actions.runtime.process import configure_logging

    if verb is Verb.VERSION:
        print(f"mcl-actions {version('mcl-actions')}")
        return
    if not files:
        raise typer.BadParameter("name at least one pipeline file", param_hint="-c")
    flags: GlobalFlags = context.obj or GlobalFlags()
    launch = Launch(dry_run, from_file, drain)
    configure_logging(json=json_logs, debug=debug or flags.debug)
    raise typer.Exit(launch.run(official_fleet(files, workspace, flags)))


def official_fleet(files: list[Path], root: Path, flags: GlobalFlags) -> "Fleet":
    from mcl_actions.cli.launch import Fleet
    from mcl_actions.compat.assignments import load_official
    from mcl_actions.workspace.workspace import load_settings

    settings = load_settings(root, "state", "listen", "console", "delivery")
    named = {path: str(path) for path in files}
    if not (assignments := load_official(named, settings, skip_unreadable=len(named) > 1)):
        raise InputError("there is nothing to run: every file is disabled or was skipped")
    return Fleet(root, settings.model_copy(update={"listen": _address(settings, flags)}), assignments)


def _address(settings: "Settings", flags: GlobalFlags) -> str:
    """The official command opens no port unless it is asked to, so ours must not fail for want of one."""
    import socket

    from mcl_actions.workspace.settings import split_address

    host, port = split_address(settings.listen)
    is_chosen = "listen" in settings.model_fields_set
    if flags.monitoring:
        host = settings.listen.rpartition(":")[0] if is_chosen else "0.0.0.0"
        return f"{host}:{_MONITORING_PORT if flags.monitoring_port is None else flags.monitoring_port}"
    if not is_chosen:
        try:
            socket.create_server((host, port)).close()
        except OSError:
            return f"{host}:0"
    return settings.listen
