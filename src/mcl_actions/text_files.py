"""Text files as people save them: UTF-8, UTF-16 or UTF-32, with or without a BOM, or Windows-1252."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcl_actions.errors import InputError

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_SAMPLE_BYTES = 2**22
_MOST_MESS = 3.5
"""The library's default suits prose. YAML and tables score higher, and UTF-16 taken for UTF-8 scores 4."""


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
    readings = from_bytes(start, cp_isolation=_ENCODINGS, threshold=_MOST_MESS, preemptive_behaviour=False)
    # They come ranked by how much like prose they are, which can put garbled UTF-8 before the clean.
    reading = min(readings, key=lambda it: (it.encoding != "utf_8", it.encoding != "cp1252"), default=None)
    before, nul, _ = str(reading).partition("\0")
    if reading is None or nul:
        line = before.count("\n") + 1
        cause = f" (line {line} has a NUL)" if nul else ""
        raise InputError(f"{path} is not a text file{cause}: unpack an archive, or save a spreadsheet as CSV")
    return reading.encoding.replace("utf_8", "utf_8_sig")
