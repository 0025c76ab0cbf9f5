"""Compiles the items of `do` and `on_close`."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from mcl_actions.actions.action import Action
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.connection_kinds import kind_of
from mcl_actions.actions.messages.approvers import Approve
from mcl_actions.actions.registry import Registry
from mcl_actions.actions.slack.approval import AskInSlack
from mcl_actions.actions.slack.step import Slack
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, nearest, unknown
from mcl_actions.documents.validation import validated
from mcl_actions.pipelines.criteria import If
from mcl_actions.pipelines.pipeline import ApprovalGate, Step
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.templates.template import Expression
from mcl_actions.workspace.forms import STEP_KEYS, StepForm
from mcl_actions.workspace.settings_file import Declared
from mcl_actions.workspace.settings_text import SETTINGS_FILES
from mcl_actions.workspace.shared_files import SharedFiles, takes_wording

Results = dict[str, type[Action] | None]
"""The action behind each `as`. None where the step has a mistake of its own."""


def read_if(written: Any, document: Document, place: Place, mistakes: list[Mistake]) -> If | None:
    if not isinstance(written, str | bool):
        mistakes.append(Mistake(place, "`if` takes one expression, such as change.owners_left == 0"))
        return None
    try:
        return If(Expression(str(written)), document, place)
    except Mistakes as error:
        mistakes += [mistake.moved(place) for mistake in error.mistakes]
        return None


def fault_in_result(name: str, fields: Iterable[str], results: Results, whose: str) -> tuple[str, str] | None:
    """What is wrong with reading these fields of `steps.NAME`, and the word that it lies in."""
    if name not in results:
        advice = "" if results else f"; write `as: {name}` beside the action whose result this is"
        return unknown(name, f"the `as` of {whose}", results) + advice, name
    model = results[name]
    if model and model.result_fields:
        for each in fields:
            if each not in model.result_fields:
                return unknown(each, f"a field of steps.{name}", model.result_fields), each
    return None


def _keys_read_here(model: type[Action]) -> list[str]:
    return ["via"] * bool(model.connection_kind) + ["template"] * takes_wording(model)


def _advice(stray: object, action: str, actions: Mapping[str, type[Action]]) -> str:
    if stray in actions:
        return "start another step with a dash"
    if close := nearest(str(stray), STEP_KEYS):
        return f"did you mean '{close}'?"
    shorthand = actions[action].shorthand
    if shorthand and stray != shorthand and stray in actions[action].model_fields:
        return f"put it inside, as in `{action}: {{{shorthand}: ..., {stray}: ...}}`"
    return f"indent it under `{action}`. The keys beside an action are {', '.join(STEP_KEYS)}"


@dataclass(slots=True)
class StepReader:
    """Give it the steps in order."""

    registry: Registry
    connections: Declared
    document: Document
    mistakes: list[Mistake]
    is_disabled: bool = False
    shared: SharedFiles = field(default_factory=lambda: SharedFiles({}, []), kw_only=True)
    is_stored: bool = field(default=False, kw_only=True)
    results: Results = field(default_factory=dict, kw_only=True)

    def read(self, written: Any, place: Place, connection: str | None = None) -> NativeStep | None:
        """`connection` is given for a stored revision, which keeps the one that it had."""
        keys = {written: None} if isinstance(written, str) else written
        name = self._action_name(keys, place)
        step = None if name is None else self._step(name, keys, place, connection)
        if isinstance(keys, dict) and isinstance(keys.get("as"), str):
            self._name_result(keys["as"], name, (*place, "as"), "approve" in keys)
        return step

    def _step(
        self, name: str, keys: dict[str, Any], place: Place, connection: str | None
    ) -> NativeStep | None:
        model, inside = self.registry.actions[name], (*place, name)
        form = self._form({key: keys[key] for key in keys if key != name}, place)
        body = copy(keys[name])
        only_if = None
        for holder, at in ((keys, place), (body, inside)):
            if isinstance(holder, dict) and "if" in holder:
                if only_if:
                    self.mistakes.append(Mistake((*at, "if"), "a step has one `if`", on_key=True))
                only_if = read_if(holder["if"], self.document, (*at, "if"), self.mistakes)
        via = None
        if isinstance(body, dict):
            body.pop("if", None)
            self._refuse_step_keys(body, model, inside)
            via = body.pop("via", None) if model.connection_kind else None
            if "template" in body and takes_wording(model):
                self._put_wording(body, (*inside, "template"))
        connection = connection or self._connection(model, via, inside)
        context = {"connection": self.connections.settings.get(connection or ""), **self._for_where}
        try:
            action = validated(model, body, context, also=_keys_read_here(model))
        except Mistakes as error:
            self.mistakes += [mistake.moved(inside + mistake.place) for mistake in error.mistakes]
            return None
        except Exception as error:
            self.mistakes.append(Mistake(inside, f"{name} failed to load: {type(error).__name__}: {error}"))
            return None
        step = NativeStep(name, action, connection, only_if, inside, result_name=form.as_, hours=form.hours)
        if form.approve:
            step = replace(step, approval=self._approval(form.approve, (*place, "approve")))
        step = replace(
            step,
            after=form.after or 0.0,
            every=form.every,
            always=form.always,
            is_on_close=place[0] == "on_close",
        )
        return replace(step, inputs=self._inputs(step))

    @property
    def _for_where(self) -> dict[str, Any]:
        return {"extensions": self.registry.for_conditions, "is_stored": self.is_stored}

    def _approval(self, written: Approve, place: Place) -> ApprovalGate:
        kinds, via = self.connections.kinds, written.via
        if via is None and kinds is not None:
            via = next((name for name, kind in kinds.items() if kind == Slack.connection_kind), None)
            if via is None:  # It is still on the console's page, and in `approvals list`.
                return ApprovalGate(written)
        connection = self._connection(Slack, via, place)
        settings = self.connections.settings.get(connection or "")
        request, lapse = (
            Step(name, model.addressed_to(written.by, settings), connection)
            for name, model in (("approval request", AskInSlack), ("approval lapsed", Slack))
        )
        return ApprovalGate(written, request, lapse)

    def _form(self, beside: dict[str, Any], place: Place) -> StepForm:
        try:
            return validated(StepForm, beside, self._for_where)
        except Mistakes as error:
            self.mistakes += [mistake.moved(place + mistake.place) for mistake in error.mistakes]
            return StepForm.model_validate({})

    def _refuse_step_keys(self, body: dict[str, Any], model: type[Action], place: Place) -> None:
        """An action written in Python may have a key of the same name, which stays its own."""
        own = {each.alias or name for name, each in model.model_fields.items()}
        for key in STEP_KEYS if model.model_config.get("extra") == "forbid" else ():
            if key in body and key not in own:
                message = f"`{key}` stands beside the action; indent it as far as `{place[-1]}`"
                self.mistakes.append(Mistake((*place, key), message, on_key=True))
                del body[key]

    def _name_result(self, result: str, action: str | None, place: Place, needs_approval: bool) -> None:
        """Even an empty result tells later steps that this one was approved and performed."""
        model = self.registry.actions.get(action or "")
        if result in self.results:
            self.mistakes.append(Mistake(place, f"an earlier step is called '{result}' too"))
        elif model and model.result_fields == () and not needs_approval:
            self.mistakes.append(Mistake(place, f"{action} has no result for later steps to read"))
            model = None
        self.results.setdefault(result, model)

    def _inputs(self, step: NativeStep) -> frozenset[str]:
        inputs = set[str]()
        for place, usage in step.usages(self.document):
            inputs.update(usage.results)
            for name, fields in usage.results.items():
                if fault := fault_in_result(name, fields, self.results, "an earlier step"):
                    self.mistakes.append(Mistake(place, *fault))
        return frozenset(inputs)

    def _put_wording(self, body: dict[str, Any], place: Place) -> None:
        if "text" in body:
            self.mistakes.append(Mistake(place, "a step has `text` or `template`, not both", on_key=True))
        try:
            body["text"] = self.shared.wording(body.pop("template"))
        except Mistakes as error:
            body["text"] = ""
            self.mistakes += [mistake.moved(place) for mistake in error.mistakes]

    def _action_name(self, keys: Any, place: Place) -> str | None:
        actions = self.registry.actions
        keys = keys if isinstance(keys, dict) else {}
        names = [key for key in keys if key not in STEP_KEYS]
        if not names:
            self.mistakes.append(
                Mistake(place, 'a step is an action and its keys, such as slack: "#general"')
            )
            return None
        name = next((name for name in names if name in actions), None)
        if name is None:
            message = unknown(names[0], "an action", actions)
            self.mistakes.append(Mistake((*place, names[0]), message, on_key=True))
            return None
        for other in names:
            if other != name:
                advice = _advice(other, name, actions)
                message = f"a step has one action, so '{other}' cannot stand beside '{name}'; {advice}"
                self.mistakes.append(Mistake((*place, other), message, on_key=True))
        return name if len(names) == 1 else None

    def _connection(self, model: type[Action], via: Any, place: Place) -> str | None:
        kind = model.connection_kind
        if kind is None or (kind == DATAHUB and via in (None, DATAHUB)):
            return kind
        if self.connections.kinds is None and kind != DATAHUB:
            return kind if via is None else str(via)
        keys = {DATAHUB: DATAHUB, **(self.connections.kinds or {})}
        declared = {name: kind_of(key) for name, key in keys.items()}
        names = [name for name, its_kind in declared.items() if its_kind == kind]
        if via is None and len(names) == 1:
            return names[0]
        if via is not None and str(via) in names:
            return str(via)
        if via is not None and str(via) in declared:
            message = f"'{via}' is a {keys[str(via)]} connection, and this step needs a {kind} one"
        elif not names:
            message = f"this step needs a {kind} connection, and {SETTINGS_FILES[0]} has none"
        elif via is None:
            message = f"there are several {kind} connections; choose with `via`: {', '.join(names)}"
        else:
            message = unknown(via, f"a {kind} connection", names)
        at = place if via is None else (*place, "via")
        self.mistakes.append(Mistake(at, message, on_key=via is None, is_warning=self.is_disabled))
        return kind
