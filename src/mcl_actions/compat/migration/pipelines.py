"""Rewrites an official file as our own YAML for `migrate`, with remarks on what has no equivalent."""

import re
import textwrap
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from mcl_actions.compat import reading
from mcl_actions.compat.envelopes import CHANGE_LOG, ENTITY_CHANGE, EVENT_TYPES
from mcl_actions.compat.form import KafkaSourceForm
from mcl_actions.compat.messages import Chat, HelloWorld, SlackChat, TeamsChat
from mcl_actions.compat.migration.conditions import Trigger, one_or_all, triggers_of
from mcl_actions.compat.migration.settings import settings_left_out, settings_of
from mcl_actions.compat.patterns import Choice, EventPattern
from mcl_actions.compat.propagation import TO_DATASETS, Propagation, TagPropagation, TermPropagation
from mcl_actions.compat.reading import OfficialFile
from mcl_actions.documents.problems import printable
from mcl_actions.events.event import SYSTEM_ACTOR
from mcl_actions.secrets import redact

_ADVICE = {
    "doc_propagation": "For much the same, use `propagate` on description.changed.",
    "executor": "Keep running this file with `mcl-actions actions`, or ingestion from the UI stops.",
}
_KEEP = "Keep running this file with `mcl-actions actions -c`, or write the step as a Python action."
_WIDTH = 110


@dataclass(slots=True)
class Migration:
    pipelines: list[dict[str, Any]] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """What has no equivalent."""
    notes: list[str] = field(default_factory=list)


def migrate(file: OfficialFile) -> Migration:
    migration, ending = Migration(), file.ending
    rules = list(file.selector.rules)
    if isinstance(ending, Propagation):
        rules.append(EventPattern((), [Choice(ENTITY_CHANGE, {"category": ending.category})]))
    event_types = [each for each in EVENT_TYPES if not ending or each in ending.event_types]
    if not rules and CHANGE_LOG in event_types:
        event_types = [CHANGE_LOG]  # The other events only repeat what it says.
    triggers = triggers_of(rules, event_types, migration.lost)
    step = _step(file, triggers, migration)
    migration.lost += [
        f"The plugin {part.type} has no equivalent." for at, part in file.plugins.items() if at[0] != "action"
    ]
    migration.lost += [
        f"In a pipeline, variables are not expanded, and {each.message}."
        for each in file.unset
        if _shapes_pipeline(each.place)
    ]
    if not triggers:
        migration.lost.append("Nothing passes the filters that we could translate, so there is no pipeline.")
    _note_differences(file, triggers, migration.notes)
    lost, notes = settings_left_out(file)
    migration.lost += lost
    migration.notes += notes
    if not migration.lost and isinstance(file.source, KafkaSourceForm):
        migration.notes.append(
            "`group` is the file's own, so this goes on where that stopped. Stop that first."
        )
    is_off = not reading.is_enabled(file.document) or (isinstance(ending, Propagation) and not ending.enabled)
    letters = unicodedata.normalize("NFKD", file.form.name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^\w.-]+", "-", letters).strip("-_.")[:60] or "migrated"
    for number, trigger in enumerate(triggers, 1):
        pipeline = {
            "name": f"{name}-{number}" if len(triggers) > 1 else name,
            "mode": "disabled" if is_off else "dry_run" if migration.lost else None,
            "when": one_or_all([each if len(each) > 1 else each["change"] for each in trigger.when]),
            "where": trigger.where,
            "unless": {"actor": SYSTEM_ACTOR}
            if isinstance(ending, Chat) and ending.suppress_system_activity
            else None,
            "do": [step],
        }
        migration.pipelines.append({key: value for key, value in pipeline.items() if value})
    return migration


def _shapes_pipeline(place: tuple[str | int, ...]) -> bool:
    return place[0] in ("name", "filter", "filters") or place[-1] == "default_channel"


def _step(file: OfficialFile, triggers: list[Trigger], migration: Migration) -> Any:
    match ending := file.ending:
        case HelloWorld():
            return "log"
        case SlackChat():
            return {"slack": {"to": "#channel" if "${" in ending.channel else ending.channel}}
        case TeamsChat():
            return "teams"
        case TagPropagation():
            _narrow(triggers, "tag", [f"{prefix}*" for prefix in ending.prefixes])
        case TermPropagation():
            _narrow(triggers, "term", ending.target_terms)
            if ending.target_terms:
                migration.lost.append(
                    "Terms that inherit from `target_terms` are not matched; list them in `term`."
                )
            if ending.term_groups:
                migration.lost.append("`term_groups` has no equivalent; list their terms in `term`.")
        case _:
            kind = file.form.action.type
            migration.lost.append(
                f"The action {kind} has no equivalent, so `log` stands in. {_ADVICE.get(kind, _KEEP)}"
            )
            return "log"
    return {"propagate": TO_DATASETS}


def _narrow(triggers: list[Trigger], key: str, values: list[str]) -> None:
    for entry in (entry for trigger in triggers for entry in trigger.when) if values else ():
        entry[key] = {"all": [entry[key], one_or_all(values)]} if key in entry else one_or_all(values)


def _note_differences(file: OfficialFile, triggers: list[Trigger], notes: list[str]) -> None:
    if any(entry["change"] == "aspect.changed" for trigger in triggers for entry in trigger.when):
        notes.append(
            "aspect.changed fires only when a value differs. A typed kind, such as owner.added, says more."
        )
    if any("type" not in trigger.where for trigger in triggers):
        notes.append("Without `type` in `where`, it covers data assets, not users or DataHub's own records.")
    if isinstance(file.ending, Chat) and file.ending.suppress_system_activity:
        notes.append(
            "`unless` stands for suppress_system_activity. It also hides what asynchronous ingestion changes."
        )
    if file.form.options.model_fields_set:
        notes.append(
            "`options` are not needed: transient failures are retried for a day, and others kept in history."
        )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def migrated(path: Path) -> str:
    """YAML documents, each under the name of its file, and remarks as comments."""
    file = reading.read(reading.parse(path, str(path)), need_secrets=False)
    migration = migrate(file)
    warnings = [f"{each.position}: {each.message}" for each in file.document.locate(file.warnings())]
    documents = [_document(f"pipelines/{each['name']}.yaml", each) for each in migration.pipelines]
    documents.append(_document("mcl-actions.yaml", settings_of(file, takes_over=not migration.lost)))
    is_held_back = any(each.get("mode") == "dry_run" for each in migration.pipelines)
    heading = "No equivalent" + (
        ", so the pipeline is in dry_run until you have seen to it" if is_held_back else ""
    )
    return redact(
        "---\n".join(documents)
        + _remarks(heading, migration.lost)
        + _remarks("Notes", migration.notes + warnings)
    )


def _document(name: str, data: dict[str, Any]) -> str:
    return f"# {name}\n{yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)}"


def _remarks(heading: str, remarks: list[str]) -> str:
    items = [
        textwrap.fill(
            printable(each), _WIDTH, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False
        )
        for each in dict.fromkeys(remarks)
    ]
    return "\n".join(["", f"# {heading}:", *items, ""]) if items else ""
