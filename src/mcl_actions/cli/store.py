"""`store`: upgrading it, and moving it to PostgreSQL."""

from pathlib import Path
from typing import Annotated

import typer

from mcl_actions.cli.opening import open_store
from mcl_actions.cli.options import WorkspaceOption
from mcl_actions.cli.progress import showing
from mcl_actions.errors import InputError

app = typer.Typer(help="Upgrade the store, or move it to PostgreSQL.", no_args_is_help=True)


@app.command()
def upgrade(workspace: WorkspaceOption = Path()) -> None:
    """Migrate the store to this version's format. Stop the older workers, and back it up, first."""
    from mcl_actions.store.migrations import HEAD

    with showing("Upgrading"), open_store(workspace, may_migrate=True) as database:
        found = database.format_found
    print(f"the store has format {HEAD}" + (f", and had {found}" if found not in (None, HEAD) else ""))


@app.command()
def copy(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="An empty database, as postgresql://user@host/name.")
    ],
    workspace: WorkspaceOption = Path(),
) -> None:
    """Copy all that the SQLite store holds to PostgreSQL. Stop the worker first."""
    from contextlib import closing

    from mcl_actions.store import copying, ids, leases
    from mcl_actions.store.database import Database

    if not url.startswith(("postgresql://", "postgres://")):
        raise InputError("the copy goes to PostgreSQL, so its URL starts with postgresql://")
    with open_store(workspace) as source:
        if source.file is None:
            raise InputError("`state` is on PostgreSQL already; `store copy` copies from SQLite")
        if leases.has_a_worker(source.file):
            raise InputError(
                f"a worker is running on {source.file}; stop it, or its later work would stay behind"
            )
        with (
            leases.sole_worker(source.file, ids.LIVE),
            closing(Database.open(url, workspace)) as target,
            showing("Copying", source.read_now(copying.count_rows)) as progress,
        ):
            rows = source.read_now(
                lambda old: target.write_now(lambda new: copying.copy_all(old, new, progress.advance))
            )
    print(f"{rows:,} rows copied. Set `state` in mcl-actions.yaml to that URL, and start the workers.")
