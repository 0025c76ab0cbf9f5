"""The subject of an event, which conditions and templates call `entity`, and a pipeline's match on it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.urn import Urn, ui_url
from mcl_actions.durations import format_time
from mcl_actions.errors import DeliveryError
from mcl_actions.events.event import Provenance
from mcl_actions.filters.vocabulary import ENTITY_FIELDS, field_behind, needs_look_up


class Entity:
    """The fields of the URN, and as further attributes those that were looked up.

    `owner_types`, a map from each owner to their types, comes with `owners`.
    """

    __slots__ = (
        "_references",
        "_ui_url",
        "also",
        "ancestors",
        "env",
        "exists",
        "gone",
        "is_reference",
        "looked_up",
        "name",
        "named",
        "names",
        "nested",
        "now",
        "platform",
        "read",
        "related",
        "type",
        "unknown",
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
        is_reference: bool = False,
    ) -> None:
        parsed = Urn.lenient(urn)
        self.urn = urn
        self.type: str = parsed.type
        self.name: str = parsed.name
        self.looked_up = dict(looked_up) if looked_up else {}
        self.read = set(self.looked_up)
        """The look-ups that have been made."""
        self.unknown: dict[str, DeliveryError] = {}
        """By look-up, why it did not tell."""
        self.platform: str | None = parsed.platform or self.looked_up.get("platform")
        self.env: str | None = parsed.env or self.looked_up.get("env")
        self.gone = gone
        """Whether it was hard-deleted, so that nothing more could be read."""
        self.exists = exists and not gone
        """False also where a look-up found that it was never ingested. Its fields are then empty."""
        self.also = dict(also) if also else {}
        """Further values of a field that holds one, such as the domain that the event replaced."""
        self.names: dict[str, str] = {}
        """The display names that were looked up, by URN. Entities that are judged together share them."""
        self.ancestors: dict[str, list[str]] = {}
        """Likewise, what lies above each domain, container or term for which `under` had to ask."""
        self.named: set[str] = set()
        """Whose names were used in judging it."""
        self.nested: set[str] = set()
        """Whose ancestors were."""
        self.related: dict[tuple[str, str], Any] = {}
        """For templates: the fields of what it or its changes refer to, by URN and field."""
        self.now = now
        """When it was looked up. None as an event arrives."""
        self.is_reference = is_reference
        self._references: dict[str, Entity] = {}
        self._ui_url = ui_url

    def reference(self, urn: str) -> "Entity":
        """An item of one of its lists, or of theirs. It is read only as far as conditions need."""
        if urn not in self._references:
            other = self._references[urn] = Entity(urn, self._ui_url, now=self.now, is_reference=True)
            for shared in ("names", "ancestors", "named", "nested", "_references"):
                setattr(other, shared, getattr(self, shared))
        return self._references[urn]

    def note_missing(self, *, is_gone: bool) -> None:
        self.exists = False
        self.gone |= is_gone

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
        """False until the field has been looked up, if that did not tell, and after a hard delete."""
        if not needs_look_up(field, self.type):
            return True
        if field in self.unknown or (self.gone and field_behind(field) in ENTITY_FIELDS):
            return False
        return field in self.looked_up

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
    items: tuple[str, ...] = ()
    """For `must` over a list: the names of the columns that fail, or the URNs of the entities."""
    message: str = ""
    """All of that in words, with names in place of ids. Empty in what an earlier release stored."""
    begins_alternative: bool = False
    """With a list under `must`: whether mending this and what follows would do, in place of what precedes."""

    def to_json(self) -> dict[str, Any]:
        return {
            "condition": self.condition,
            "actual": self.actual,
            "items": list(self.items),
            "message": self.message,
        }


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
    pipeline: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "failing": [each.to_json() for each in self.failing],
            "opened_at": format_time(self.opened_at.timestamp()),
            "reason": self.reason,
            "severity": self.severity,
        }


def no_event(now: float) -> Provenance:
    """For an entity that is judged as it is, with no event behind it."""
    return Provenance(None, "api", None, datetime.fromtimestamp(now, UTC), "")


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
