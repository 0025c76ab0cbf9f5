"""The `raise_incident` action."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, get_args

from mcl_actions.actions.action import Action, Attempt, Effect, Execution, Performed, Reply, Withheld
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.messages.finding_wording import state_of
from mcl_actions.actions.messages.markdown import as_markdown, render_markdown
from mcl_actions.actions.messages.notice import headline
from mcl_actions.actions.messages.wording import default_notice
from mcl_actions.actions.writes.slot_history import NO_ENTITY
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.changes.change import Change
from mcl_actions.datahub.ledger import id_from
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.documents.phrases import clip
from mcl_actions.events.event import SYSTEM_ACTOR
from mcl_actions.filters.entity import Match
from mcl_actions.templates.template import Template

Json = dict[str, Any]
Priority = Literal["critical", "high", "medium", "low"]

_OURS = "urn:li:incident:mcl-actions-"
_LONGEST_TITLE = 250
_LONGEST_TEXT = 10_000


class RaiseIncident(Action):
    """Raise an incident on the entity, in DataHub. A finding's is resolved when it closes."""

    shorthand: ClassVar[str] = "title"
    connection_kind: ClassVar[str] = DATAHUB
    follows_up: ClassVar[bool] = True
    people_can_close: ClassVar[bool] = True
    result_fields: ClassVar[tuple[str, ...]] = ("urn", "url")

    title: Template | None = None
    """By default: the entity and what happened."""
    text: Template | None = None
    """The description, in Markdown. By default: what a message would say."""
    type: Literal["operational", "freshness", "volume", "field", "sql", "data_schema"] = "operational"
    """Its category."""
    priority: Priority | None = None
    """How urgent it is."""

    async def plan(self, execution: Execution) -> list[Effect]:
        if execution.finding and execution.finding.stage == "reminded":
            return []
        by_entity: dict[str, list[Match]] = {}
        for match in execution.matches:
            if execution.is_closing or not any(map(is_our_incident, match.changes)):
                by_entity.setdefault(match.entity.urn, []).append(match)
        names = DisplayNames(execution.catalogue)
        parts = (replace(execution, matches=tuple(matches)) for matches in by_entity.values())
        return [await self._effect(part, names) for part in parts]

    async def perform(self, attempt: Attempt) -> Reply:
        writer: Writer = attempt.client
        payload = attempt.payload
        urn = _OURS + id_from(attempt.original_name or attempt.pipeline, payload["finding"] or attempt.id)
        result = {"urn": urn, "url": payload["url"]}
        if "resolution" in payload:
            if await writer.update(urn, "incidentInfo", partial(_resolved, payload["resolution"])):
                return Performed(f"resolved {urn}", result)
            return Withheld("the finding has no active incident")
        if not await writer.exists(payload["info"]["entities"][0]):
            return Withheld(NO_ENTITY)
        is_new = await writer.update(urn, "incidentInfo", partial(_raised, payload), attempt.checkpoint)
        return Performed(f"raised {urn}" if is_new else f"{urn} was raised already", result)

    async def _effect(self, execution: Execution, names: DisplayNames) -> Effect:
        entity = execution.entity
        finding = execution.finding
        if finding and finding.stage == "closed" and not execution.is_closing:
            finding = None  # An incident of `on_close` is one of its own.
        payload: Json = {"finding": finding and finding.id, "url": f"{entity.url}/Incidents"}
        if finding and finding.stage == "closed":
            resolution = {
                "stage": "FIXED" if finding.reason == "fixed" else "NO_ACTION_REQUIRED",
                "message": f"{state_of(finding).capitalize()} ({execution.pipeline}).",
            }
            return Effect(payload | {"resolution": resolution}, {"stage": "closed"})
        notice = await names.fill(partial(default_notice, execution, {}))
        title = clip(self.title.render(execution), _LONGEST_TITLE) if self.title else ""
        text = render_markdown(self.text, execution, _LONGEST_TEXT) if self.text else ""
        info: Json = {
            "type": self.type.upper(),
            "title": title or clip(headline(notice), _LONGEST_TITLE),
            "description": text or as_markdown(notice),
            "entities": [entity.urn],
            "startedAt": round((finding.opened_at if finding else execution.event.time).timestamp() * 1000),
            "source": {"type": "MANUAL"},
        }
        summary = {"title": info["title"], "type": self.type}
        if self.priority:
            info["priority"], summary["priority"] = get_args(Priority).index(self.priority), self.priority
        if execution.digest:
            summary["entity"] = entity.urn
        if lacks(entity.type, "incidentsSummary"):
            return Effect(
                payload | {"info": info}, summary, withheld=f"a {entity.type} can have no incidents"
            )
        return Effect(payload | {"info": info}, summary, writes_to=entity.urn)


def is_our_incident(change: Change) -> bool:
    """Raising an incident for one of our own would go on for ever."""
    return str(change.fields.get("incident")).startswith(_OURS)


def _raised(payload: Json, held: Json | None) -> Json | None:
    """Only a finding's relapse makes a resolved one active again. What people edited in it is kept."""
    status = {"state": "ACTIVE", "lastUpdated": audit_stamp()}
    if held is None:
        return {**payload["info"], "created": audit_stamp(), "status": status}
    is_relapse = payload["finding"] and held["status"]["state"] != "ACTIVE"
    return {**held, "status": status} if is_relapse else None


def _resolved(resolution: Json, held: Json | None) -> Json | None:
    if held is None or held["status"]["state"] != "ACTIVE":
        return None
    return {**held, "status": {"state": "RESOLVED", **resolution, "lastUpdated": audit_stamp()}}


def audit_stamp() -> Json:
    return {"time": round(time.time() * 1000), "actor": SYSTEM_ACTOR}
