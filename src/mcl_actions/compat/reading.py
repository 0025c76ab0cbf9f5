"""Reads and checks one official pipeline file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mcl_actions.compat.connecting import SourceForm, lint_source, source_form, topics_of
from mcl_actions.compat.envelopes import CHANGE_LOG, EVENT_TYPES, PLATFORM_TYPES
from mcl_actions.compat.form import EventTypeFilter, Form, LegacyFilter, Part, Switch, validated_at
from mcl_actions.compat.lint import lint
from mcl_actions.compat.messages import HelloWorld, SlackChat, TeamsChat
from mcl_actions.compat.official_action import OfficialAction
from mcl_actions.compat.patterns import EventPattern, Selector
from mcl_actions.compat.propagation import TagPropagation, TermPropagation
from mcl_actions.compat.sync import Sync
from mcl_actions.compat.variables import Expansion
from mcl_actions.documents.document import Document, Spot, YamlSource
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place
from mcl_actions.documents.problems import Problem, WorkspaceError
from mcl_actions.documents.text_files import read_text
from mcl_actions.documents.yaml_reader import LONGEST_FILE, read_documents
from mcl_actions.errors import InputError

BUILT_IN: dict[str, type[OfficialAction]] = {
    "hello_world": HelloWorld,
    "slack": SlackChat,
    "teams": TeamsChat,
    "tag_propagation": TagPropagation,
    "term_propagation": TermPropagation,
    "metadata_change_sync": Sync,
}
ACTION_CONFIG: Place = ("action", "config")


class Unreadable(WorkspaceError):
    """It cannot be parsed, or lacks a variable. Among several files, such a one is skipped."""


@dataclass(frozen=True, slots=True)
class OfficialFile:
    document: Document
    """With its variables as they were written."""
    form: Form
    source: SourceForm
    selector: Selector
    """The built-in filters."""
    ending: OfficialAction | None
    """None where the action is a plugin."""
    plugins: dict[Place, Part]
    """The filters, transformers and action that only the official package can run, in their order."""
    unset: list[Mistake]

    @property
    def has_stages(self) -> bool:
        """Whether plugins see an event before the action does."""
        return any(place[0] != "action" for place in self.plugins)

    def warnings(self) -> list[Mistake]:
        roles = topics_of(self.source).keys()
        arriving = [*PLATFORM_TYPES.values()] * ("platform" in roles) + [CHANGE_LOG] * bool(
            roles - {"platform"}
        )
        taken = self.ending.event_types if self.ending and not self.has_stages else EVENT_TYPES
        return [*lint_source(self.source), *lint(self.selector, arriving, taken)]


def parse(path: Path, name: str) -> Document:
    """PyYAML gives the data, typed as the official framework types it. Our reader gives the positions."""
    try:
        source = YamlSource(name, read_text(path, limit=LONGEST_FILE), holds_secrets=True)
    except InputError as error:
        raise Unreadable([Problem(name, 0, 0, str(error).replace(str(path), "the file"))]) from None
    document = next(iter(read_documents(source, [])), Document(source))
    document.reported.clear()
    try:
        document.data = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(source.text)
    except json.JSONDecodeError as error:
        spot = Spot(error.lineno - 1, error.colno - 1)
        raise Unreadable([source.problem(spot, f"this is not JSON: {error.msg}")]) from None
    except yaml.MarkedYAMLError as error:
        spot = Spot(mark.line, mark.column) if (mark := error.problem_mark) else Spot(0, 0)
        raise Unreadable([source.problem(spot, f"this is not YAML: {error.problem}")]) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise Unreadable([Problem(name, 0, 0, "the file cannot be read as YAML or JSON")]) from None
    if not isinstance(document.data, dict):
        raise Unreadable([Problem(name, 0, 0, "write a map with `name`, `source` and `action`")])
    return document


def is_enabled(document: Document) -> bool:
    """Only this key is expanded, so a disabled file needs none of its secrets."""
    expansion = Expansion()
    try:
        switch = expansion.expand({"enabled": document.data.get("enabled", True)})
        return bool(expansion.unset) or validated_at((), Switch, switch).enabled
    except Mistakes as error:
        raise WorkspaceError(document.locate(error.mistakes)) from None


def read(document: Document, *, need_secrets: bool) -> OfficialFile:
    """Without `need_secrets`, a variable that is not set stays as it was written."""
    expansion = Expansion()
    try:
        data = expansion.expand(document.data)
        if expansion.unset and need_secrets:
            raise Unreadable(document.locate(expansion.unset))
        return _checked(document, data, expansion.unset)
    except Mistakes as error:
        # What follows from a missing value is reported as that.
        unset = {each.place: each for each in expansion.unset}
        raise WorkspaceError(
            document.locate(unset.get(each.place, each) for each in error.mistakes)
        ) from None


def _checked(document: Document, data: dict[str, Any], unset: list[Mistake]) -> OfficialFile:
    form = validated_at((), Form, data)
    source = source_form(form.source.type, form.source.config)
    rules, plugins = [], dict[Place, Part]()
    for number, part in enumerate(form.filters):
        place: Place = ("filters", number, "config")
        if part.type == "event_type":
            rules.append(EventPattern.of(place, validated_at(place, EventTypeFilter, part.config)))
        else:
            plugins[place[:-1]] = part
    if form.filter:
        rules.append(EventPattern.of_legacy(("filter",), form.filter))
    for number, part in enumerate(form.transform):
        place = ("transform", number, "config")
        if all(each.type == "__filter" for each in form.transform[: number + 1]):
            rules.append(EventPattern.of_legacy(place, validated_at(place, LegacyFilter, part.config)))
        else:
            plugins[place[:-1]] = part
    ending = None
    if form.action.type in BUILT_IN:
        ending = validated_at(ACTION_CONFIG, BUILT_IN[form.action.type], form.action.config)
    else:
        plugins[("action",)] = form.action
    return OfficialFile(document, form, source, Selector(rules), ending, plugins, unset)
