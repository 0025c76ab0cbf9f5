"""A CSV file as a spreadsheet saves it, indexed for `lookup()`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from statistics import multimode

from mcl_actions.documents.mistakes import quoted
from mcl_actions.documents.text import folded
from mcl_actions.filters.predicates import Glob

_DELIMITERS = ",;\t|"
_ROWS_JUDGED = 200
_WILDCARD = re.compile(r"[*?]")
_EXCEL_HINT = re.compile(r'\A"?sep=.+', re.IGNORECASE)

_glob = lru_cache(maxsize=4096)(Glob)


class BadTable(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def field_name(header: str) -> str:
    """`Slack Channel` is `slack_channel`."""
    return re.sub(r"\W+", "_", folded(header)).strip("_")


class LookupTable:
    """Raises `BadTable`."""

    def __init__(self, text: str) -> None:
        self.columns, self._rows = _read(_EXCEL_HINT.sub("", text))
        self._indexes: dict[str, ColumnIndex] = {}

    def index(self, column: str) -> "ColumnIndex":
        if column not in self._indexes:
            position = self.columns.index(column)
            self._indexes[column] = ColumnIndex([row[position] for row in self._rows])
        return self._indexes[column]

    def row_for(self, keys: Mapping[str, Iterable[str]]) -> dict[str, str] | None:
        """The first row in which each of these columns matches any of its values."""
        matching = set.intersection(*(self.index(column).rows_for(values) for column, values in keys.items()))
        return dict(zip(self.columns, self._rows[min(matching)], strict=True)) if matching else None


class ColumnIndex:
    """Finds the cells that match a text, in any letter case. A cell may be a glob. Blank ones never match."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._rows: dict[str, list[int]] = {}
        for number, cell in enumerate(cells):
            if cell:
                self._rows.setdefault(folded(cell), []).append(number)
        # A glob can only match text that holds all its plain parts, so it is filed under its rarest one.
        parts = {key: _WILDCARD.split(key) for key in self._rows if _WILDCARD.search(key)}
        shared_by = Counter(part for each in parts.values() for part in each)
        self._globs: dict[str, list[str]] = {}
        for key, own in parts.items():
            rarest = min(filter(None, own), key=shared_by.__getitem__, default="")
            self._globs.setdefault(rarest, []).append(key)
        self._part_lengths = set(map(len, self._globs))
        self.has_repeats = any(len(rows) > 1 for rows in self._rows.values())

    def rows_for(self, values: Iterable[str]) -> set[int]:
        keys = [key for value in values for key in self._matching(folded(value))]
        return set[int]().union(*(self._rows[key] for key in keys))

    def _matching(self, text: str) -> Iterator[str]:
        if text in self._rows:
            yield text
        parts = (text[at : at + size] for size in self._part_lengths for at in range(len(text) - size + 1))
        for part in set(filter(self._globs.__contains__, parts)):
            yield from (key for key in self._globs[part] if _glob(key).accepts(text))


def _read(text: str) -> tuple[list[str], list[list[str]]]:
    """The header is the first row that is as full as most rows are, which a title above it is not."""
    delimiter = _delimiter(text)
    start = [row for _, row in islice(_rows(text, delimiter), _ROWS_JUDGED)]
    cells, filled = _usual(map(len, start)), _usual(map(_filled, start))
    rows = _rows(text, delimiter)
    line, header = next(
        ((line, row) for line, row in rows if len(row) >= cells and _filled(row) >= filled), (0, [])
    )
    named = {position: name for position, cell in enumerate(header) if (name := field_name(cell))}
    if not named:
        raise BadTable(line, "a table needs a row that names its columns")
    for name, count in Counter(named.values()).items():
        if count > 1:
            raise BadTable(line, f"the header has {count} columns called {quoted(name)}")
    body = []
    for line, row in rows:
        if any(row[len(header) :]):
            message = (
                f"this row has more cells than the header; put quotes around one that holds {delimiter!r}"
            )
            raise BadTable(line, message)
        row.extend([""] * (len(header) - len(row)))
        body.append([row[position] for position in named])
    return list(named.values()), body


def _delimiter(text: str) -> str:
    """The one that splits the most rows. `csv.Sniffer` is misled by a title, and by lists within cells."""

    def merit(delimiter: str) -> tuple[int, int]:
        lengths = [len(row) for _, row in islice(_rows(text, delimiter, strict=False), _ROWS_JUDGED)]
        split = len(lengths) - lengths.count(1)
        return (split, _usual(lengths)) if 3 * split >= len(lengths) else (0, 1)

    return max(_DELIMITERS, key=merit)


def _usual(counts: Iterable[int]) -> int:
    return min(multimode(count for count in counts if count > 1), default=1)


def _rows(text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(row := [cell.replace("\xa0", " ").strip() for cell in cells]):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise BadTable(line, f"this row cannot be read ({error}); is a quote left open?") from None


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")
