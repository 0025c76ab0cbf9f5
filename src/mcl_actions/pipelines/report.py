"""The `report` key: the score or the findings of all rules, sent at the times of a `digest`."""

from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import unknown
from mcl_actions.durations import Duration
from mcl_actions.filters.entity import Severity


class _Keys(BaseModel):
    model_config = YAML_MAP

    pipeline: str | None = None
    """Only this rule."""


class ScoreReport(_Keys):
    """The score, with its change since the last report."""

    by: Literal["type", "platform", "env", "domain", "container", "owner", "tag", "severity"] | None = None
    """A row for each value, over all rules. By default, a row for each rule."""


class FindingsReport(_Keys):
    """The findings, by the filters of `findings list`."""

    status: list[Literal["pending", "open", "waived", "closed"]] = ["open"]
    """Which ones."""
    severity: list[Severity] = Field(default_factory=list)
    """Only of rules with these."""
    entity: str | None = None
    """A URN, or any part of one."""
    owner: str | None = None
    """A user or group that owns the entity."""
    domain: str | None = None
    """The entity's domain, or one above it."""
    older_than: Duration | None = None
    """Open for this long."""


class Report(BaseModel):
    """One of the two."""

    model_config = YAML_MAP

    score: ScoreReport | None = None
    """Templates see its rows as `score`."""
    findings: FindingsReport | None = None
    """Templates see those that concern the recipient as `findings`."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_word(cls, written: Any) -> Any:
        if isinstance(written, str):
            if written not in cls.model_fields:
                raise ValueError(unknown(written, "a kind of report", cls.model_fields))
            return {written: {}}
        return {key: value or {} for key, value in written.items()} if isinstance(written, dict) else written

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Report":
        if (self.score is None) == (self.findings is None):
            raise ValueError("a report is of either `score` or `findings`")
        return self
