"""The subject of an event, which conditions and templates call `entity`, and a pipeline's match on it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from typing import Any, Literal, get_args

from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.urn import Urn, ui_url
from mcl_actions.durations import format_time
from mcl_actions.events.event import Provenance
from mcl_actions.filters.vocabulary import ENTITY_FIELDS, needs_look_up


class Entity:
    """The fields of the URN, and as further attributes those that were looked up.

    `owner_types`, a map from each owner to their types, comes with `owners`.
    """

    __slots__ = (
        "_ui_url",
        "also",
        "ancestors",
        "env",
        "exists",
        "gone",
        "looked_up",
        "name",
        "names",
        "now",
        "platform",
        "related",
        "type",
        "urn",
    )

    def __init__(
        self,
        urn: str,
        ui_url: str = "",
        looked_up: Mapping[str, Any] | None = None,
        *,
        also: Mapping[str, Sequence[Any]] | None = None,
        gone: bool = False,
        exists: bool = True,
        now: datetime | None = None,
    ) -> None:
        parsed = Urn.lenient(urn)
        self.urn = urn
        self.type: str = parsed.type
        self.name: str = parsed.name
        self.looked_up = looked_up or {}
        self.platform: str | None = parsed.platform or self.looked_up.get("platform")
        self.env: str | None = parsed.env or self.looked_up.get("env")
        self.gone = gone
        """Whether it was hard-deleted, so that nothing more could be read."""
        self.exists = exists and not gone
        """False also where a look-up found that it was never ingested. Its fields are then empty."""
        self.also = also or {}
        """Further values of a field that holds one, such as the domain that the event replaced."""
        self.names: dict[str, str] = {}
        """The display names that were looked up, by URN."""
        self.ancestors: dict[str, list[str]] = {}
        """What lies above each domain, container or term for which `under` had to ask."""
        self.related: dict[tuple[str, str], Any] = {}
        """The fields of what it or its changes refer to, by URN and field."""
        self.now = now
        """When it was looked up. None as an event arrives."""
        self._ui_url = ui_url

    def __getattr__(self, name: str) -> Any:
        if name != "looked_up" and name in self.looked_up:
            return self.looked_up[name]
        hint = "; name it in the action's `looks_up`" if name in ENTITY_FIELDS else ""
        raise AttributeError(f"entity.{name} was not looked up{hint}")

    def __repr__(self) -> str:
        return f"Entity({self.urn!r})"

    def __str__(self) -> str:
        return self.urn

    @property
    def url(self) -> str:
        return self.link(self.urn)

    def link(self, urn: str) -> str:
        """The page of any entity in the same DataHub."""
        return ui_url(self._ui_url, urn)

    def knows(self, field: str) -> bool:
        """False until the field has been looked up, if it must be, and after a hard delete."""
        if not needs_look_up(field, self.type):
            return True
        return field in self.looked_up and not (self.gone and field in ENTITY_FIELDS)

    def values_of(self, field: str) -> list[Any]:
        """All that a condition, a routing table or a digest's `by` sees in a field, but empty values."""
        value = self.looked_up[field] if field in self.looked_up else getattr(self, field)
        values = value if isinstance(value, list) else [value]
        if (others := self.also.get(field)) and others != values:
            values = values + [other for other in others if other not in values]
        if None in values or "" in values:
            return [value for value in values if value is not None and value != ""]
        return values[:]

    def to_json(self) -> dict[str, Any]:
        return {
            "urn": self.urn,
            "type": self.type,
            "name": self.name,
            "platform": self.platform,
            "env": self.env,
            "url": self.url,
        }


@dataclass(frozen=True, slots=True)
class FailingCondition:
    condition: str
    """As its author wrote it, such as `owners: {exists: true}`."""
    actual: Any = None
    """What the entity has instead, as JSON."""


Severity = Literal["critical", "major", "minor"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst first."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """Something that is wrong with one entity, from when it is seen until it is mended."""

    id: str
    status: Literal["pending", "open", "waived", "closed"]
    stage: Literal["opened", "reminded", "closed"]
    """Why this execution runs. A relapse within a day is `opened` again, with the same `id`."""
    failing: tuple[FailingCondition, ...] = ()
    opened_at: datetime
    reason: str | None = None
    """Why it closed: `fixed`, `deleted`, `out_of_scope`, `rule_changed` or `rule_removed`."""
    severity: Severity = "major"
    """That of its pipeline: `critical`, `major` or `minor`."""

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "failing": [{"condition": each.condition, "actual": each.actual} for each in self.failing],
            "opened_at": format_time(self.opened_at.timestamp()),
            "reason": self.reason,
            "severity": self.severity,
        }


@dataclass(frozen=True, slots=True)
class Match:
    """An event's subject, its provenance, and the changes that survived the conditions."""

    entity: Entity
    event: Provenance
    changes: tuple[Change, ...]
    _: KW_ONLY
    finding: Finding | None = None

    def identity_of(self, change: Change) -> str:
        """The same for two changes that `once_per` takes for one."""
        return repr(
            (self.entity.urn, change.kind, [change.fields.get(name) for name in KINDS[change.kind].identity])
        )

    @property
    def identities(self) -> list[str]:
        return [self.identity_of(change) for change in self.changes]

    def keeping(self, identities: Collection[str]) -> "Match":
        return replace(
            self, changes=tuple(each for each in self.changes if self.identity_of(each) in identities)
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "entity": self.entity.to_json(),
            "aspect": self.event.aspect,
            "actor": self.event.actor,
            "run_id": self.event.run_id,
            "changes": [change.to_json() for change in self.changes],
            **({"finding": self.finding.to_json()} if self.finding else {}),
        }
