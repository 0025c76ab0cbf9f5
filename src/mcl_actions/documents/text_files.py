"""Text files as people save them: UTF-8, UTF-16 or UTF-32, with or without a BOM, or Windows-1252."""

import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcl_actions.errors import InputError

_SAMPLE_BYTES = 2**22


def read_text(path: Path, *, limit: int) -> str:
    """The whole file, with `\\n` for every line ending. `limit` is the most characters that it may hold."""
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {describe_size(limit)}")
    return text


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """The streaming form. Whatever goes wrong with the file, then or while reading, is an InputError."""
    try:
        with (
            io.BufferedReader(io.FileIO(path), _SAMPLE_BYTES) as raw,
            io.TextIOWrapper(raw, _encoding(path, raw.peek())) as file,
        ):
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} changes its encoding part of the way through; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def describe_size(size: int) -> str:
    for unit, factor in (("MB", 10**6), ("MiB", 2**20), ("kB", 10**3), ("KiB", 2**10)):
        if size % factor == 0:
            return f"{size // factor} {unit}"
    return f"{size:,} characters"


def _encoding(path: Path, start: bytes) -> str:
    from charset_normalizer import from_bytes

    if len(start) == _SAMPLE_BYTES:  # A sample must not end inside a character.
        start = start[: next((end for end in range(len(start), 0, -4) if start[end - 2 : end].isascii()), 0)]
    allowed = [json.detect_encoding(start).removesuffix("-sig"), "cp1252"]
    # Left to score how much like prose each reading is, the library garbles clean YAML and tables.
    reading = from_bytes(
        start, cp_isolation=allowed, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    before, nul, _ = str(reading).partition("\0")
    if reading is None or nul:
        line = before.count("\n") + 1
        cause = f" (line {line} has a NUL)" if nul else ""
        raise InputError(f"{path} is not a text file{cause}: unpack an archive, or save a spreadsheet as CSV")
    return reading.encoding.replace("utf_8", "utf_8_sig")
