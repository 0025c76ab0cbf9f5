"""CSV in which every cell stays text, whichever spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

BYTE_ORDER_MARK = "\ufeff".encode()
"""Excel reads UTF-8 only after one."""

_LONGEST_CELL = 32_000  # Excel holds 32,767 UTF-16 units, and spills the rest into new rows.
_TIME_OR_ID = re.compile(r"[\d-]{10}T[\d:]{8}Z|[\da-f]{27}-[\da-f]{12}(-\d+-\d+)?")
_NOT_READ_AS_TEXT = re.compile(
    r"[\t\r\n]|[\s\x00-\x1f\ufeff]*(?:[=+\-@\uff1d\uff0b\uff0d\uff20'#(.$€£\d]"
    r"|(?:true|false)\s*$|[a-z]{3,9}[ -]?\d+$)",
    re.IGNORECASE,
)
"""A formula, or what may be taken for a number, a truth value or a date (`march1`)."""


def _cell(text: str) -> str:
    if _TIME_OR_ID.fullmatch(text):
        return text
    if len(text) > _LONGEST_CELL // 2 and len(units := text.encode("utf-16-le")) > 2 * _LONGEST_CELL:
        text = units[: 2 * _LONGEST_CELL].decode("utf-16-le", errors="ignore") + "… (cut short)"
    return f"'{text}" if _NOT_READ_AS_TEXT.match(text) else text


def csv_lines(rows: Iterable[Sequence[str]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue().encode(errors="replace")
