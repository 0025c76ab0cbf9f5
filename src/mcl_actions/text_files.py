"""Text files as people save them: UTF-8, UTF-16 or UTF-32, with or without a BOM, or Windows-1252."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcl_actions.errors import InputError

_SNIFFED_BYTES = 512
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WIDE_BY_ZERO_BYTES = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True, False, True): "utf-16-le",
    (True, False, True, False): "utf-16-be",
}
_ARCHIVES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}
_OR_WINDOWS_1252 = "mcl-actions-windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error(_OR_WINDOWS_1252, _as_windows_1252)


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
        with path.open("rb") as raw:
            encoding = _encoding(path, raw.peek(_SNIFFED_BYTES)[:_SNIFFED_BYTES])
            errors = _OR_WINDOWS_1252 if encoding == "utf-8-sig" else "strict"
            with io.TextIOWrapper(raw, encoding, errors) as file:
                yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid {error.encoding.upper()}: {error.reason}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def describe_size(size: int) -> str:
    for unit, factor in (("MB", 10**6), ("MiB", 2**20), ("kB", 10**3), ("KiB", 2**10)):
        if size % factor == 0:
            return f"{size // factor} {unit}"
    return f"{size:,} characters"


def _encoding(path: Path, start: bytes) -> str:
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding
    for magic, archive in _ARCHIVES.items():
        if start.startswith(magic):
            raise InputError(f"{path} is a {archive} archive, not text: unpack it first")
    if b"\0" not in start:
        return "utf-8-sig"
    for pattern, encoding in _WIDE_BY_ZERO_BYTES.items():
        if pattern == tuple(byte == 0 for byte in start[:4]):
            return encoding
    raise InputError(f"{path} is not a text file: it holds NUL bytes")
