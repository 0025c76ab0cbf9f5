"""Writes docs/reference.md from the code: `python -m tests.rig.reference`."""

import inspect
import json
import typing
from pathlib import Path

from mcl_actions.actions.connection import Connection
from mcl_actions.actions.connection_kinds import ConnectionEntry
from mcl_actions.actions.messages import targets
from mcl_actions.actions.registry import built_in
from mcl_actions.actions.writes.targets import Downstream
from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.keys import descriptions_of
from mcl_actions.documents.validation import models_in
from mcl_actions.durations import Rate, format_duration, parse_duration
from mcl_actions.filters.parse_predicates import LIST_KEYS, TESTS
from mcl_actions.filters.vocabulary import COLUMN_FIELDS, ENTITY_FIELDS, EVENT_FIELDS
from mcl_actions.pipelines import example_state as state
from mcl_actions.pipelines import examples as form
from mcl_actions.secrets import SecretSource
from mcl_actions.workspace.forms import PipelineForm, StepForm
from mcl_actions.workspace.settings import Settings

PAGE = Path(__file__).parents[2] / "docs/reference.md"
KEY_COLUMNS = ("Key", "Default", "Meaning")


def table(columns, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(columns), "|---" * len(columns) + "|", *map(line, rows)])


def default_of(field):
    """Defaults that come from a function may depend on the environment, so they are left to the meaning."""
    value = field.default
    if field.is_required():
        return "required"
    if field.default_factory or value is None or value == "":
        return ""
    if isinstance(value, Rate):
        return f"`{value.count}/{format_duration(value.period)}`"
    if any(getattr(each, "func", None) is parse_duration for each in field.metadata):
        return f"`{format_duration(value)}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def choices_of(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for each in typing.get_args(annotation) for choice in choices_of(each)]


def key_rows(model, prefix="", *, beyond=None, nested=True):
    """`beyond` is a base class whose keys are listed elsewhere."""
    for name, field in model.model_fields.items():
        key, meaning = prefix + (field.alias or name), descriptions_of(model).get(name)
        if beyond and name in beyond.model_fields and descriptions_of(beyond).get(name) == meaning:
            continue
        assert meaning, f"{model.__name__}.{name} needs a docstring"
        choices = choices_of(field.annotation)
        if choices and not any(f"`{choice}`" in meaning for choice in choices):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        yield f"`{key}`", default_of(field), meaning
        for inner in models_in(field.annotation) if nested and name not in ("connections", "target") else ():
            yield from key_rows(inner, f"{key}.")


def keys(model, **options):
    rows = list(key_rows(model, **options))
    return table(KEY_COLUMNS, rows) if rows else "It has no keys of its own."


def kinds():
    yield "## Kinds of change"
    yield (
        "Every change has `kind`, and `initial`, which is true on an aspect's first write. "
        "A kind marked † is computed only where `when` names it in full."
    )
    groups = {}
    for kind in KINDS.values():
        groups.setdefault(repr(kind.fields), []).append(kind)
    for group in groups.values():
        yield "### " + ", ".join(f"`{kind.name}`{' †' * kind.explicit}" for kind in group)
        yield (
            "\n".join(f"- `{kind.name}`: {kind.summary}" for kind in group) if group[1:] else group[0].summary
        )
        rows = [(f"`{name}`", field.type, field.summary) for name, field in group[0].fields.items()]
        if rows:
            yield table(("Field", "Type", "Meaning"), rows)


def vocabulary():
    yield "## Fields"
    yield "`where`, `unless` and `digest.by` take these without `entity.` or `event.` in front."
    rows = [
        (f"`{owner}.{name}`", term.shape, "yes" * term.looked_up, term.summary)
        for owner, fields in (("entity", ENTITY_FIELDS), ("event", EVENT_FIELDS))
        for name, term in fields.items()
    ]
    yield table(("Field", "Type", "Looked up", "Meaning"), rows)
    yield "### Fields of a column"
    yield "In the `where` and `must` of `columns`, and on each of `entity.columns` in a template."
    rows = [(f"`{name}`", term.shape, term.summary) for name, term in COLUMN_FIELDS.items()]
    yield table(("Field", "Type", "Meaning"), rows)
    yield "## Matchers"
    rows = [("text", "A glob over the whole text, in any letter case. Only `*` and `?` are special.")]
    rows += [("a list", "Any of its items."), ("a map", "All of its keys.")]
    rows += [(f"`{name}`", summary) for name, summary in (TESTS | LIST_KEYS).items()]
    yield table(("Matcher", "Matches"), rows)


def actions():
    yield "## Actions"
    yield "An action needs `via` where there are several connections of its kind. Beside it may stand:"
    yield keys(StepForm)
    yield (
        "In place of `text`, `template: NAME` takes the wording in `templates/NAME.j2`. A template reads "
        "`tables/NAME.csv` with [`lookup('NAME', column=value)`](pipelines.md#tables-and-shared-wording)."
    )
    for name, action in built_in().actions.items():
        yield f"### `{name}`"
        bare = f" A bare value is its `{action.shorthand}`." if action.shorthand else ""
        result = ", ".join(f"`{each}`" for each in action.result_fields)
        result = f" Its result has {result}." if result else ""
        yield inspect.getdoc(action).replace("\n\n", " ").replace("\n", " ") + bare + result
        yield keys(action)
    yield "### A write's `target: {downstream: ...}`"
    yield keys(Downstream)
    yield "### Items of `to`, `fallback` and `mention`"
    yield "Beside channels, people and templates:"
    rows = [
        *key_rows(targets.Owners),
        *key_rows(targets.Managers, nested=False),
        *key_rows(targets.DomainOwners, nested=False),
        *key_rows(targets.ContainerOwners, nested=False),
        *key_rows(targets.DownstreamOwners),
        *key_rows(targets.AssetOwners),
        *key_rows(targets.Followers, nested=False),
        *key_rows(targets.Table, nested=False),
    ]
    yield table(("Key", "Meaning"), [(key, meaning) for key, _, meaning in rows])


def tests():
    yield "## Tests"
    yield keys(form.ExampleForm, nested=False)
    for title, model, beyond in (
        ("`given`", form.Given, None),
        ("An item of `then`", form.Then, None),
        ("`before`, `after` and `lookups`", state.State, None),
        ("Only in `after`", state.StateAfter, state.State),
        ("Only in `lookups`", form.Lookups, state.State),
    ):
        yield f"### {title}"
        yield keys(model, beyond=beyond, nested=model is state.State)


def settings():
    yield "## Settings"
    yield "The keys of `mcl-actions.yaml`. For their defaults, see [connecting](connecting.md)."
    yield keys(Settings)
    yield "### A secret"
    yield "Text, usually `${VARIABLE}`, or a map:"
    yield keys(SecretSource)
    yield "## Connections"
    yield "Each is `connections.<name>.<kind>`, and takes these keys beside its kind's own:"
    yield keys(Connection)
    for kind, field in ConnectionEntry.model_fields.items():
        yield f"### `{kind}` connection"
        yield descriptions_of(ConnectionEntry)[kind]
        yield keys(models_in(field.annotation)[0], beyond=Connection)


def page():
    parts = [
        "# Reference",
        "Every key, kind and field. [Writing pipelines](pipelines.md) is the guide. "
        "This page is generated from the code by `python -m tests.rig.reference`.",
        "## Pipeline keys",
        "A named filter has `name`, `description`, `where`, `unless`, `if` and `use`.",
        keys(PipelineForm),
        *(part for section in (kinds, vocabulary, actions, tests, settings) for part in section()),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
