"""The keys of a pipeline, a step and a named filter. Conditions and actions are compiled apart."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, StringConstraints

from mcl_actions.actions.messages.approvers import Approve, read_approve
from mcl_actions.actions.messages.targets import Targets
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.durations import Duration
from mcl_actions.filters.entity import Severity
from mcl_actions.filters.predicates import as_time
from mcl_actions.pipelines.pipeline import Mode
from mcl_actions.pipelines.report import Report
from mcl_actions.pipelines.timing import Digest, Hours, Limit, parse_hours

_LAST_PRINTABLE_TIME = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"\w(?:[\w .-]{0,98}\w)?", unicodedata.normalize("NFC", name)):
        raise ValueError("a name has up to 100 letters, digits, dots, dashes and spaces, as in owner-alerts")
    if name.lower() == "undecodable":
        raise ValueError("history keeps messages that cannot be decoded under this name; choose another")
    return name


def _checked_result_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w*", name):
        raise ValueError("templates read this name, so it has only letters, digits and _, as in my_ticket")
    return name


Name = Annotated[str, AfterValidator(_checked_name)]


class StepForm(BaseModel):
    """The keys that stand beside a step's action."""

    model_config = YAML_MAP

    if_: Any = Field(None, alias="if")
    """A Jinja expression. The step gets only the changes for which it holds."""
    as_: Annotated[str, AfterValidator(_checked_result_name)] | None = Field(None, alias="as")
    """A name, by which later steps read its result as `steps.NAME`."""
    hours: Annotated[Hours | None, PlainValidator(parse_hours, json_schema_input_type=str)] = None
    """Such as `Mon-Fri 09:00-18:00 Europe/Berlin`; by default every day, and UTC. Outside them it waits."""
    approve: Annotated[
        Approve | None, PlainValidator(read_approve, json_schema_input_type=Approve | Targets)
    ] = None
    """Who must say yes first, written like `to`; or a map of `by`, `expires` and `via`."""
    always: bool = False
    """Whether it runs even after a write that failed, or a step that was rejected, expired or lapsed."""
    after: Duration | None = None
    """For a finding: how long after its opening the step runs, if it is still open."""
    every: Duration | None = None
    """For a finding: how often the step is repeated while it is open."""


STEP_KEYS = tuple(field.alias or name for name, field in StepForm.model_fields.items())


class FilterForm(BaseModel):
    """Conditions with a name, which pipelines share through `use`."""

    model_config = YAML_MAP

    name: Name
    """Its identity. To rename a pipeline, see `formerly`."""
    description: str | None = None
    """What it is for."""
    where: Any = None
    """Conditions on the entity and the event. Without `type`, they cover data assets only."""
    unless: Any = None
    """Exceptions, from the fields of `when` and `where`. A list means any."""
    if_: Any = Field(None, alias="if")
    """One Jinja expression over `change`, `entity` and `event`."""
    use: list[str] = Field(default_factory=list)
    """Named filters, all of which must pass."""


def end_of_waiver(written: Any) -> float:
    if (time := as_time(written)) is None:
        raise ValueError(f"'{written}' is not a date; write one such as 2027-03-31")
    is_a_day = bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(written).strip()))
    return min(time.timestamp() + 86400 * is_a_day, _LAST_PRINTABLE_TIME)


class WaiverForm(BaseModel):
    model_config = YAML_MAP

    where: Any
    """The entities that it excuses."""
    until: Annotated[float, PlainValidator(end_of_waiver, json_schema_input_type=str)]
    """Its last day, in UTC, or the time at which it ends."""
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    """Why."""


class PipelineForm(FilterForm):
    """What to watch for, and what to do about it."""

    formerly: list[Name] = Field(default_factory=list)
    """Its earlier name, whose findings, waivers, tickets, score, `once_per` and writes it carries over."""
    when: Any = None
    """What changed: a kind, or a map of `change` and that kind's fields. A list means any."""
    must: Any = None
    """In place of `when`, makes it a rule: what must hold. Written like `where`, and may have an `if`."""
    report: Report | None = None
    """In place of `when`: the `score` or the `findings` of all rules, at the times of the `digest`."""
    until: Any = None
    """Written like `when`. With it, `when` opens a finding, and this closes it."""
    do: list[Any] = Field(default_factory=list, min_length=1)
    """The steps, in order. Each is an action's name with its keys, and may have a step's keys beside it."""
    on_close: list[Any] = Field(default_factory=list)
    """Steps for when a finding closes. Messages, tickets and incidents follow up by themselves."""
    waive: list[WaiverForm] = Field(default_factory=list)
    """Findings that are excused for a time."""
    publish: bool = False
    """Whether a rule's verdicts are written to DataHub as the results of a test."""
    wait: Duration | None = None
    """A delay before look-ups and steps, which skips what is gone by then; or before a finding opens."""
    once_per: Duration | None = None
    """Drops repeats of the same change within this period."""
    digest: Digest | None = None
    """Gathers many events into one execution. With findings, it lists those that are open."""
    limit: Limit = Field(default_factory=Limit)
    """The most entities written to in a period; by default 1,000 an hour, and 20 tickets."""
    severity: Severity | None = None
    """`critical`, `major` (the default) or `minor`. Messages show it, and lists of findings sort by it."""
    mode: Mode = "live"
    """`live`; `dry_run`, which only records what it would do; or `disabled`."""
    tests: Any = None
    """Examples that `mcl-actions test` runs."""
