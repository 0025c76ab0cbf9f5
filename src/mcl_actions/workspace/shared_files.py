"""The tables and the wording that pipelines share: `tables/NAME.csv` and `templates/NAME.j2`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePosixPath
from typing import get_args

from pydantic import BaseModel

from mcl_actions.documents.document import Document, Spot, YamlSource
from mcl_actions.documents.mistakes import Mistake, Mistakes, unknown
from mcl_actions.documents.problems import Problem
from mcl_actions.templates.lookup import tables_in_scope
from mcl_actions.templates.tables import BadTable, LookupTable
from mcl_actions.templates.template import Template

SUFFIXES = {"tables": ".csv", "templates": ".j2"}
"""By folder."""
LONGEST_SHARED_FILE = 16 * 10**6


@dataclass(slots=True)
class Used:
    """The names, in lower case, of what one pipeline uses."""

    tables: set[str] = field(default_factory=set)
    wordings: set[str] = field(default_factory=set)


# A reload, and each stored revision, would otherwise read a large table again.
_table = lru_cache(maxsize=16)(LookupTable)


def takes_wording(action: type[BaseModel]) -> bool:
    """Whether `template` may stand for its `text`. A plugin's own `template` key stays its own."""
    keys = {each.alias or name: each.annotation for name, each in action.model_fields.items()}
    return "template" not in keys and Template in (keys.get("text"), *get_args(keys.get("text")))


class SharedFiles:
    """`texts` is by file name within the workspace, with None for a file that could not be read."""

    def __init__(self, texts: Mapping[str, str | None], problems: list[Problem]) -> None:
        self._texts = texts
        self._used = Used()
        self._files: dict[str, dict[str, str]] = {folder: {} for folder in SUFFIXES}
        for file in texts:
            path = PurePosixPath(file)
            if (first := self._files[path.parts[0]].setdefault(path.stem.casefold(), file)) != file:
                problems.append(Problem(file, 0, 0, f"the name '{path.stem}' is taken by {first}"))
        self._tables = {
            name: self._read_table(file, problems) for name, file in self._files["tables"].items()
        }
        self._wordings = {
            name: self._read_wording(file, problems) for name, file in self._files["templates"].items()
        }

    @contextmanager
    def in_scope(self) -> Iterator[Used]:
        """Lets the templates that are built within it look up the tables, and notes what is used."""
        with tables_in_scope(self._tables) as tables:
            self._used = Used(tables)
            yield self._used

    def wording(self, written: object) -> str:
        """Empty if its own mistake has been reported. Raises `Mistakes` if there is none of this name."""
        name = str(written).casefold().removesuffix(SUFFIXES["templates"])
        if name not in self._wordings:
            raise Mistakes(
                [Mistake((), unknown(written, "the name of a .j2 file in templates/", self._wordings))]
            )
        self._used.wordings.add(name)
        return self._wordings[name]

    def texts_of(self, used: Used) -> dict[str, str]:
        files = [file for name, file in self._files["tables"].items() if name in used.tables]
        files += [self._files["templates"][name] for name in used.wordings]
        return {file: self._texts[file] or "" for file in sorted(files)}

    def _read_table(self, file: str, problems: list[Problem]) -> LookupTable | None:
        text = self._texts[file]
        try:
            return None if text is None else _table(text)
        except BadTable as error:
            problems.append(Problem(file, error.line, 0, str(error)))
            return None

    def _read_wording(self, file: str, problems: list[Problem]) -> str:
        text = self._texts[file]
        if text is not None and not text.strip():
            problems.append(Problem(file, 0, 0, "this file is empty", is_warning=True))
        try:
            with self.in_scope():
                return Template(text or "").source
        except Mistakes as error:
            source = YamlSource(file, text or "")
            start = Spot(getattr(error.__context__, "lineno", 1) - 1, 0)  # Jinja's own, for a syntax error.
            problems += Document(source, values={(): (start, Spot(len(source.lines), 0))}).locate(
                error.mistakes
            )
            return ""
