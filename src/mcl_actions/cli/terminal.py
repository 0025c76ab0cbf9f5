"""Printing to a terminal, where text from the catalogue must be neither markup nor an escape sequence."""

import os
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

import orjson
import typer

from mcl_actions.documents.problems import printable
from mcl_actions.store.states import Status

if TYPE_CHECKING:
    from rich.console import Console

Part = str | tuple[str, str]
"""Text, or text and its style: `bold`, `dim`, a colour, or `bold` and a colour."""

PROGRESS_IS_SHOWN = threading.Event()


def make_room() -> None:
    """Erase the line of progress, if there is one, before printing. It comes back below."""
    if PROGRESS_IS_SHOWN.is_set():
        print("\r\x1b[2K", end="", file=sys.stderr, flush=True)


def plain(text: object) -> str:
    """One line, with whatever a terminal would act on spelt out."""
    return printable(str(text))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(*parts: Part, stderr: bool = False) -> None:
    """One line that is never wrapped, so that a file's name and line stay whole for editors and CI."""
    line = "".join(plain(part) if isinstance(part, str) else _styled(*part) for part in parts)
    encoding = (sys.stderr if stderr else sys.stdout).encoding or "utf-8"
    colour = False if os.environ.get("NO_COLOR") else None
    make_room()
    typer.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=stderr, color=colour)


def _styled(text: str, style: str) -> str:
    words = style.split()
    colour = next((word for word in words if word not in ("bold", "dim")), None)
    return typer.style(plain(text), fg=colour, bold="bold" in words or None, dim="dim" in words or None)


def print_json(value: object) -> None:
    make_room()
    typer.echo(orjson.dumps(value, default=str, option=orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS))


def describe_counts(executions: Mapping[Status, int]) -> str:
    return ", ".join(f"{executions[status]} {status}" for status in Status if status in executions) or "none"
