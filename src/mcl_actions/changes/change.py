"""One typed change."""

from dataclasses import dataclass
from typing import Any

from mcl_actions.changes.column import Column


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """A `kind` and that kind's fields, which also read as attributes: `change.owner`.

    A `backfilled` one did not just happen: a backfill found it so.
    """

    kind: str
    fields: dict[str, Any]
    initial: bool = False
    backfilled: bool = False

    def __getattr__(self, name: str) -> Any:
        if name != "fields" and name in self.fields:
            return self.fields[name]
        raise AttributeError(name)

    def __eq__(self, other: object) -> bool:
        """By all that it holds: a column alone compares by its name."""
        return isinstance(other, Change) and self.to_json() == other.to_json()

    __hash__ = None  # type: ignore[assignment]

    def to_json(self) -> dict[str, Any]:
        backfilled = {"backfilled": True} if self.backfilled else {}
        value = {"kind": self.kind, "initial": self.initial, **backfilled, **self.fields}
        if "replaces" in value:
            value["replaces"] = self.replaces.to_json()
        return value

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Change":
        fields = dict(value)
        kind, initial = fields.pop("kind"), fields.pop("initial")
        backfilled = fields.pop("backfilled", False)
        if "replaces" in fields:
            fields["replaces"] = Column.from_json(fields["replaces"])
        return cls(kind, fields, initial, backfilled)
