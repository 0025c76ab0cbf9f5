"""Lines of output that are never wrapped, so that a file's name and line stay whole for editors and CI."""

import os
import sys

import orjson
import typer

from mcl_actions.cli.terminal import plain

Part = str | tuple[str, str]
"""Text, or text and its style: `bold`, `dim`, a colour, or `bold` and a colour."""


def say(*parts: Part, stderr: bool = False) -> None:
    line = "".join(plain(part) if isinstance(part, str) else _styled(*part) for part in parts)
    encoding = (sys.stderr if stderr else sys.stdout).encoding or "utf-8"
    colour = False if os.environ.get("NO_COLOR") else None
    typer.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=stderr, color=colour)


def _styled(text: str, style: str) -> str:
    words = style.split()
    colour = next((word for word in words if word not in ("bold", "dim")), None)
    return typer.style(plain(text), fg=colour, bold="bold" in words or None, dim="dim" in words or None)


def print_json(value: object) -> None:
    typer.echo(orjson.dumps(value, default=str, option=orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS))
