"""A column as conditions and templates see it."""

from collections.abc import Sequence
from typing import Any

_FIELDS = ("description", "tags", "terms", "properties", "data_type", "native_type", "nullable", "key")


class Column(str):
    """It prints and compares as its dotted name. A field that was not looked up is empty."""

    description: str = ""
    tags: Sequence[str] = ()
    terms: Sequence[str] = ()
    properties: dict[str, Any]
    data_type: str | None
    native_type: str | None
    nullable: bool
    key: bool

    @property
    def name(self) -> str:
        return str(self)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **{field: getattr(self, field) for field in _FIELDS}}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Column":
        column = cls(value["name"])
        for field in _FIELDS:
            setattr(column, field, value[field])
        return column
