"""Printing to a terminal, where text from the catalogue must be neither markup nor an escape sequence."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def plain(text: object) -> str:
    """One line, with whatever a terminal would act on spelt out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
