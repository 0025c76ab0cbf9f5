"""One intake's share of a worker."""

from collections.abc import Callable
from dataclasses import dataclass

from mcl_actions.events.source import Source
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.program import Program
from mcl_actions.runtime.reloading import Reloader


@dataclass(frozen=True, slots=True)
class Assignment:
    """Pipelines, the scope of their work, and the source that feeds them."""

    scope: str
    program: Program
    open_source: Callable[[Engine], Source]
    dry_run: bool = False
    reloader: Reloader | None = None
