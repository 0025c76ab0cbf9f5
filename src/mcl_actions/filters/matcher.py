"""The interface of a custom matcher."""

from abc import abstractmethod
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Matcher(BaseModel):
    """A test of your own, written like `word` or `regex`. Its name is the class's name in snake case.

    It runs on every event that reaches it and its answers are cached, so it must be quick and do no I/O.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    shorthand: ClassVar[str | None] = None
    """The field that a bare value fills, as in `longer_than: 30`."""

    @abstractmethod
    def matches(self, value: Any) -> bool:
        """Called with the field's value, or with each item of a list. Never called for an absent field."""
