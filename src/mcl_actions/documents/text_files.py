"""Text files as people save them: UTF-8, UTF-16 or UTF-32, with or without a BOM, or Windows-1252."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet

from mcl_actions.errors import InputError

_SAMPLE_BYTES = 2**22
_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
    "cp1252",
)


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
    found = chardet.detect(start, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError(f"{path} is not a text file: unpack an archive, or save a spreadsheet as CSV")
    return (
        "utf-8" if found["encoding"] == "ascii" else found["encoding"]
    )  # Accents may come after the sample.
