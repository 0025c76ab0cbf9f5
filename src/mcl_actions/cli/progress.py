"""How every command shows that long work is going on."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mcl_actions.cli.terminal import PROGRESS_IS_SHOWN, console, make_room, say

if TYPE_CHECKING:
    from rich.live import Live

QUIET_SECONDS = 1.0
"""Work that ends sooner shows nothing."""


class Progress:
    """The work counts here, as often as it likes. The terminal looks a few times a second."""

    def __init__(self, doing: str, total: int | None, logged_as: str | None = None) -> None:
        self.doing = doing
        self.total = total
        self.done = 0
        self._logged_as = logged_as

    def advance(self, more: int = 1) -> None:
        self.done += more

    def set(self, done: int, total: int | None) -> None:
        self.done = done
        self.total = total
        if self._logged_as and total is not None:
            say(f"{done:,} of {total:,} {self._logged_as}", stderr=True)


@contextmanager
def showing(doing: str, total: int | None = None, *, logged_as: str | None = None) -> Iterator[Progress]:
    """A line on the terminal, which is gone afterwards. What `say` prints meanwhile goes above it.

    Without a terminal there is nothing, except that with `logged_as`, a plural, each `set` is a line.
    """
    if not sys.stderr.isatty():
        yield Progress(doing, total, logged_as)
        return
    progress = Progress(doing, total)
    line = _line_for(progress)
    handlers = list(logging.getLogger().handlers)

    def start() -> None:
        PROGRESS_IS_SHOWN.set()
        line.start(refresh=True)

    for handler in handlers:
        handler.addFilter(_make_room_for)
    timer = threading.Timer(QUIET_SECONDS, start)
    timer.start()
    try:
        yield progress
    finally:
        timer.cancel()
        timer.join()
        line.stop()
        PROGRESS_IS_SHOWN.clear()
        for handler in handlers:
            handler.removeFilter(_make_room_for)


def _make_room_for(_: logging.LogRecord) -> bool:
    make_room()
    return True


def size_of(paths: list[Path]) -> int:
    """The total for work that counts the bytes that it reads."""
    return sum(path.stat().st_size for path in paths if path.is_file())


def _line_for(progress: Progress) -> "Live":
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def render() -> Table:
        done, total = progress.done, progress.total
        amount = f"{min(done / total, 1):.0%}" if total else f"{done:,}" if done else ""
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True)
        row.add_row(progress.doing, ProgressBar(total or None, done, width=30), amount)
        return row

    # Rich could take over what is printed, but it would draw the bar again for every line.
    return Live(
        console=console(stderr=True),
        get_renderable=render,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
