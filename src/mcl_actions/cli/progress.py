"""How every command shows that long work is going on."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mcl_actions.cli.terminal import console

if TYPE_CHECKING:
    from rich.live import Live

QUIET_SECONDS = 1.0
"""Work that ends sooner shows nothing."""


class Progress:
    """The work counts here, as often as it likes. The terminal looks a few times a second."""

    def __init__(self, doing: str, total: int | None) -> None:
        self.doing = doing
        self.total = total
        self.done = 0

    def advance(self, more: int = 1) -> None:
        self.done += more

    def set(self, done: int, total: int | None) -> None:
        self.done = done
        self.total = total


@contextmanager
def showing(doing: str, total: int | None = None) -> Iterator[Progress]:
    """A line on the terminal, which is gone afterwards. What is printed meanwhile goes above it."""
    progress = Progress(doing, total)
    if not sys.stderr.isatty():
        yield progress
        return
    line = _line_for(progress)
    timer = threading.Timer(QUIET_SECONDS, line.start)
    timer.start()
    try:
        yield progress
    finally:
        timer.cancel()
        timer.join()
        line.stop()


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
        row.add_row(progress.doing, ProgressBar(total or None, done, width=30), amount)
        return row

    return Live(
        console=console(stderr=True),
        get_renderable=render,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
