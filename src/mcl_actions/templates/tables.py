"""A CSV file as a spreadsheet saves it, indexed by its first column, for `lookup()`."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
        self._exact: dict[str, int] = {}
        globs: dict[str, int] = {}
        for number, row in enumerate(self._rows):
            key = folded(row[0])
            (globs if _WILDCARD.search(key) else self._exact).setdefault(key, number)
        # A glob can only match text that holds all its plain parts, so it is filed under its rarest one.
        parts = {key: _WILDCARD.split(key) for key in globs}
        shared_by = Counter(part for each in parts.values() for part in each)
        self._by_part: defaultdict[str, list[int]] = defaultdict(list)
        for key, number in globs.items():
            self._by_part[min(filter(None, parts[key]), key=shared_by.__getitem__, default="")].append(number)
        self._part_lengths = set(map(len, self._by_part))

    def row_for(self, values: Iterable[str]) -> dict[str, str] | None:
        """The first row whose first column matches any of the values, in any letter case."""
        first = min((number for value in values for number in self._matching(folded(value))), default=None)
        return None if first is None else dict(zip(self.columns, self._rows[first], strict=True))

    def _matching(self, text: str) -> Iterator[int]:
        if text in self._exact:
            yield self._exact[text]
        parts = (text[at : at + size] for size in self._part_lengths for at in range(len(text) - size + 1))
        for part in set(filter(self._by_part.__contains__, parts)):
            matching = (each for each in self._by_part[part] if _glob(self._rows[each][0]).accepts(text))
            yield from islice(matching, 1)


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
        if (kept := [row[position] for position in named])[0]:
            body.append(kept)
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
