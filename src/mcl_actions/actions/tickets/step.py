"""The `ticket` action."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, JsonValue, ValidationInfo, field_validator

from mcl_actions.actions.action import Action, Attempt, Effect, Execution, Reply
from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.messages.markdown import render_markdown
from mcl_actions.actions.messages.notice import Notice, as_text, headline, shortened
from mcl_actions.actions.messages.wording import Namer, default_notice
from mcl_actions.actions.tickets.tracker import TRACKER, Draft, Form, TrackerConnection
from mcl_actions.actions.tickets.upkeep import Order, Upkeep
from mcl_actions.datahub.ledger import id_from
from mcl_actions.documents.phrases import clip
from mcl_actions.filters.grouping import fault_in_by, grouped, look_ups_of_by
from mcl_actions.templates.template import Template

TICKETS_A_PERIOD = 20
"""The default of `limit.entities` for tickets, which are counted apart from writes."""

_LONGEST_TITLE = 250
_LONGEST_TEXT = 10_000
_SET_BY_US = {"project", "issuetype", "type", "summary", "title", "description", "body", "labels"}


def _checked_by(by: str) -> str:
    if fault := fault_in_by(by):
        raise ValueError(fault)
    return by


class Ticket(Action):
    """Open a ticket in Jira or GitHub. For a finding, it also gets the reminders and is resolved."""

    shorthand: ClassVar[str] = "project"
    connection_kind: ClassVar[str] = TRACKER
    follows_up: ClassVar[bool] = True
    people_can_close: ClassVar[bool] = True
    result_fields: ClassVar[tuple[str, ...]] = ("key", "url")

    project: Template
    """A Jira project's key, such as `GOV`, or a GitHub repository, such as `acme/governance`."""
    by: Annotated[str, AfterValidator(_checked_by)] | None = None
    """A field of the entity or the event. Each value gets one ticket, and further news as comments."""
    title: Template | None = None
    """By default: the entity and what happened, or with `by`, the pipeline and the value."""
    text: Template | None = None
    """The description, and each comment but a closing. By default: what a message would say."""
    labels: list[Template] = Field(default_factory=list)
    """Labels for a new ticket."""
    type: str | None = None
    """The issue type. In Jira, `Task` by default."""
    fields: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields of a new ticket, as the service's API takes them: `{priority: {name: High}}`."""

    @field_validator("project")
    @classmethod
    def _fits_the_service(cls, project: Template, info: ValidationInfo) -> Template:
        connection = (info.context or {}).get("connection")
        if not (isinstance(connection, TrackerConnection) and project.is_constant):
            return project
        if fault := connection.fault_in(project.source.strip()):
            raise ValueError(fault)
        return project

    @field_validator("fields")
    @classmethod
    def _not_ours(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := _SET_BY_US.intersection(fields):
            raise ValueError(f"'{min(taken)}' is set by `project`, `type`, `title`, `text` or `labels`")
        return fields

    @property
    def looks_up(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(look_ups_of_by(self.by))

    @property
    def fixed_project(self) -> str | None:
        """The project, if the step names it outright."""
        return self.project.source.strip() if self.project.is_constant else None

    def form(self, *, is_resolved: bool) -> Form:
        return Form(self.type, frozenset([*self.fields, *(["labels"] if self.labels else [])]), is_resolved)

    async def plan(self, execution: Execution) -> list[Effect]:
        names = DisplayNames(execution.catalogue)
        if execution.is_closing:  # The finding's group may have changed since, so it goes by the threads.
            return [await self._effect(execution, None, names, told.thread) for told in execution.told]
        return [
            await self._effect(replace(execution, matches=tuple(matches)), value, names)
            for value, matches in grouped(execution.matches, self.by).items()
        ]

    async def perform(self, attempt: Attempt) -> Reply:
        order: Any = attempt.payload
        return await Upkeep(order, attempt).perform()

    async def _effect(
        self, execution: Execution, group: str | None, names: DisplayNames, thread: str = ""
    ) -> Effect:
        finding = execution.finding
        if finding and finding.stage == "closed" and not execution.is_closing:
            finding = None  # A ticket of `on_close` is one of its own.
        project = self.project.render(execution).strip()
        if not thread and self.by:
            thread = f"ticket {id_from(project, self.by, group)}"
        elif not thread and finding:
            # As it was written: what a template gives may change before the finding closes.
            thread = f"ticket {id_from(self.project.source, finding.id)}"
        draft = await self._draft(execution, group, names)
        stage = finding.stage if finding else "opened"
        order = Order(
            project=project, thread=thread, stage=stage, finding=finding.id if finding else None, draft=draft
        )
        if any(told.is_open and told.thread == thread for told in execution.told):
            order["is_known"] = True
        summary = {"project": project, "title": draft["title"], "text": as_text(draft["notice"])}
        details = {"group": group, "labels": draft["labels"], "stage": finding and stage}
        ticket = thread or f"ticket {id_from(execution.id, project)}"
        return Effect(
            dict(order),
            summary | {key: value for key, value in details.items() if value},
            writes_to=ticket if stage == "opened" else None,
            thread=thread,
        )

    async def _draft(self, execution: Execution, group: str | None, names: DisplayNames) -> Draft:
        notice, title = await names.fill(partial(self._default_wording, execution, group))
        markdown = None
        if self.text and not execution.is_closing:
            notice["custom"] = shortened(self.text.render(execution).strip(), _LONGEST_TEXT) or None
            markdown = render_markdown(self.text, execution, 2 * _LONGEST_TEXT) or None
        own_title = clip(self.title.render(execution), _LONGEST_TITLE) if self.title else ""
        return Draft(
            title=own_title or clip(title, _LONGEST_TITLE),
            notice=notice,
            markdown=markdown,
            labels=list(dict.fromkeys(label for each in self.labels for label in each.values(execution))),
            type=self.type,
            fields=self.fields,
        )

    def _default_wording(self, execution: Execution, group: str | None, name: Namer) -> tuple[Notice, str]:
        notice = default_notice(execution, {}, name)
        if not self.by:
            return notice, headline(notice)
        value = name(group) if group and group.startswith("urn:li:") else group
        return notice, f"{execution.pipeline}: {value or f'no {self.by}'}"
