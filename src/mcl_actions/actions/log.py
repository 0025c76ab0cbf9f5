"""The `log` action."""

import logging
import math
import re
from typing import ClassVar, Literal

from mcl_actions.actions.action import Action, Attempt, Effect, Execution
from mcl_actions.actions.connection import Limits
from mcl_actions.changes.wording import describe
from mcl_actions.templates.template import Template

_logger = logging.getLogger("mcl_actions.log")
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MOST_CHANGES = 10
_LONGEST_LINE = 8000


class Log(Action):
    """Write one line to the worker's log."""

    shorthand: ClassVar[str] = "text"
    limits: ClassVar[Limits] = Limits(concurrency=1000, timeout=math.inf)
    result_fields: ClassVar[tuple[str, ...]] = ()

    text: Template | None = None
    """The line, as a template. By default: the entity, what changed and who changed it."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The level to log at."""

    async def plan(self, execution: Execution) -> list[Effect]:
        text = self.text.render(execution).strip() if self.text else _default_line(execution)
        if len(text) > _LONGEST_LINE:
            text = text[:_LONGEST_LINE] + "…"
        if not text.isprintable():
            text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
        return [Effect({"text": text}, {"text": text, "level": self.level})]

    async def perform(self, attempt: Attempt) -> None:
        _logger.log(_LEVELS[self.level], "%s: %s", attempt.pipeline, attempt.payload["text"])


def _default_line(execution: Execution) -> str:
    parts: list[str] = []
    room = _MOST_CHANGES
    for match in execution.matches:
        if not room:
            break
        shown = match.changes[:room]
        room -= len(shown)
        by = f" (by {match.event.actor})" if match.event.actor else ""
        parts.append(f"{match.entity.urn}: {'; '.join(describe(change) for change in shown)}{by}")
    more = sum(len(match.changes) for match in execution.matches) - _MOST_CHANGES
    return " | ".join(parts) + (f" and {more:,} more" if more > 0 else "")
