"""A mistake or a warning in a workspace, with its file, line and column."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mcl_actions.documents.phrases import counted
from mcl_actions.errors import InputError

_WIDEST_EXCERPT = 120
_JOINERS = "\u200c\u200d"
"""Python calls them unprintable, but Persian, Hindi and emoji are spelt with them."""


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    """`line` and `column` count from 1, and are 0 where a whole file is meant. `text` is the line itself."""

    file: str
    line: int
    column: int
    message: str
    text: str = ""
    is_warning: bool = False

    @property
    def position(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    @property
    def severity(self) -> str:
        return "warning" if self.is_warning else "error"

    def excerpt(self) -> tuple[str, str]:
        """The line, cut to the part around the column, and a caret under that column."""
        start = max(0, self.column - _WIDEST_EXCERPT + 20)
        line = self.text[start : start + _WIDEST_EXCERPT].replace("\t", "→").replace("\xa0", "·")
        return line, " " * max(0, min(self.column - start - 1, len(line))) + "^"

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        del fields["is_warning"]
        return {"severity": self.severity, **fields}

    def __str__(self) -> str:
        lines = [f"{self.position}: {self.severity}: {self.message}", *(self.excerpt() if self.text else ())]
        return "\n    ".join(map(printable, lines))


class WorkspaceError(InputError):
    """Its message shows every mistake."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems: Sequence[Problem] = [problem for problem in problems if not problem.is_warning]
        heading = f"found {counted(len(self.problems), 'mistake')}"
        super().__init__("\n".join([heading, *map(str, self.problems)]))


def printable(text: str) -> str:
    """With control characters spelled out, so that no text can move a terminal's cursor."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in _JOINERS else repr(each)[1:-1] for each in text)
