"""The keys of one item of `tests`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from mcl_actions.documents.mistakes import Place
from mcl_actions.documents.validation import validated
from mcl_actions.durations import Duration
from mcl_actions.events.event import Origin
from mcl_actions.pipelines.example_state import Keys, Other, Reference, State, StateAfter, Time, urn_of


class EntityParts(Keys):
    """An entity by the parts of its URN."""

    type: Literal["dataset", "chart", "dashboard", "dataJob", "dataFlow", "container", "glossaryTerm"] = (
        "dataset"
    )
    """For any other type, write the URN."""
    name: str = "db.orders"
    """Its name."""
    platform: str = "hive"
    """Its platform."""
    env: str = "PROD"
    """Its environment."""

    @property
    def urn(self) -> str:
        flow = f"({self.platform},{self.name},{self.env})"
        keys = {
            "dataset": f"(urn:li:dataPlatform:{self.platform},{self.name},{self.env})",
            "dataFlow": flow,
            "dataJob": f"(urn:li:dataFlow:{flow},{self.name})",
            **dict.fromkeys(("chart", "dashboard"), f"({self.platform},{self.name})"),
        }
        return f"urn:li:{self.type}:{keys.get(self.type, self.name)}"


def _entity_urn(written: Any) -> Any:
    if isinstance(written, dict):
        return validated(EntityParts, written).urn
    return urn_of("dataset", written) if isinstance(written, str) else written


_Entity = Annotated[Reference, BeforeValidator(_entity_urn, json_schema_input_type=str | EntityParts)]


class Lookups(Other):
    """What DataHub holds about the entity beside `after`. A key that is a URN describes another entity."""

    actor_groups: list[Reference] = Field(default_factory=list)
    """The actor's groups."""
    followers: list[Reference] = Field(default_factory=list)
    """The users who follow the entity in the console."""


class Given(Keys):
    entity: _Entity = EntityParts().urn
    """A URN, a dataset's name, or a map of `type`, `name`, `platform` and `env`."""
    actor: Reference = "datahub"
    """Who made the change."""
    origin: Origin = "ui"
    """How it was made: `ui`, `ingestion`, `api` or `self`."""
    before: State = Field(default_factory=State)
    """The entity before. What only `after` has is written for the first time."""
    after: StateAfter = Field(default_factory=StateAfter)
    """The entity after. What it leaves out stays as it was before."""
    event: str | dict[str, Any] | None = None
    """In place of `before` and `after`: a file of events, relative to the workspace, or one event."""
    lookups: dict[str, Any] = Field(default_factory=dict)
    """What else DataHub holds."""
    replies: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The result of each step, by its `as`. One that is left out counts as failed."""
    now: Time | None = None
    """The test's clock. By default the time of a recorded event, else 2026-03-01T09:30:00Z."""

    @model_validator(mode="after")
    def _has_one_story(self) -> "Given":
        if self.event and self.model_fields_set & {"before", "after", "entity", "actor", "origin"}:
            raise ValueError(
                "a recorded `event` says what happened, so only `lookups`, `replies` and `now` go with it"
            )
        if not self.event and not self.after.model_fields_set and self.before.exists is not False:
            raise ValueError("say what happens with `before` and `after`, or with a recorded `event`")
        if self.after.run and self.entity.startswith("urn:li:dataset:"):
            raise ValueError("a dataset has no runs; add `entity: {type: dataJob}`, or dataFlow")
        return self


FindingStatus = Literal["none", "pending", "open", "waived", "closed"]


class Then(Keys):
    """What happens next to a finding."""

    wait: Duration | None = None
    """How much time passes first."""
    after: StateAfter = Field(default_factory=StateAfter)
    """How the entity changes then."""
    others: dict[Reference, State] = Field(default_factory=dict)
    """How other entities change then, by URN or a dataset's name."""
    finding: FindingStatus | None = None
    """The finding's status afterwards."""
    expect: Any = None
    """The effects since the last item. Left out, they are not compared."""


class ExampleForm(Keys):
    name: str | None = None
    """What it shows."""
    given: Given
    """What happens."""
    expect: Any = None
    """`nothing`, or every effect in order, each compared on the keys that you give."""
    finding: FindingStatus | None = None
    """With `must` or `until`, the finding's status afterwards."""
    then: list[Then] = Field(default_factory=list)
    """With `must` or `until`, what happens later."""

    @model_validator(mode="after")
    def _expects_something(self) -> "ExampleForm":
        stages: list[ExampleForm | Then] = [self, *self.then]
        if not any(each.finding or "expect" in each.model_fields_set for each in stages):
            raise ValueError("the key 'expect' is missing")
        return self


@dataclass(frozen=True, slots=True)
class Expected:
    action: str
    keys: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Later:
    place: Place
    keys: Then
    expected: list[Expected] | None


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    place: Place
    given: Given
    lookups: Lookups
    others: dict[str, Other]
    expected: list[Expected] | None
    finding: FindingStatus | None = None
    later: Sequence[Later] = ()
