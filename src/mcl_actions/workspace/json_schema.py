"""JSON Schema for the files of a workspace, for editors. `validate` checks more than a schema can."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from mcl_actions.actions.action import Action
from mcl_actions.actions.registry import Registry
from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.keys import descriptions_of
from mcl_actions.filters.parse_predicates import LIST_KEYS, TESTS
from mcl_actions.filters.vocabulary import COLUMN_FIELDS, ENTITY_FIELDS, FIELDS, Term
from mcl_actions.pipelines.examples import ExampleForm
from mcl_actions.pipelines.report import Report
from mcl_actions.workspace.forms import FilterForm, PipelineForm, StepForm
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.shared_files import takes_wording

FileKind = Literal["pipeline", "filter", "settings"]
Schema = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_SCALAR = {"type": ["string", "number", "boolean"]}
_IF = {"type": ["string", "boolean"], "description": "A Jinja expression, judged change by change."}


class _AsPeopleWrite(GenerateJsonSchema):
    """A single item serves as a list, and a number as text."""

    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        model = schema["cls"]
        for name, description in descriptions_of(model).items():
            generated["properties"][model.model_fields[name].alias or name]["description"] = description
        return generated

    def list_schema(self, schema: Any) -> JsonSchemaValue:
        listed = super().list_schema(schema)
        return {"anyOf": [listed, listed["items"]]} if listed.get("items") else listed

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | _SCALAR


class _WithVariables(_AsPeopleWrite):
    """Any setting may be a `${VARIABLE}`."""

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().default_schema(schema), {"type": ["string", "null"], "pattern": r"\$\{"}]}


def json_schema(kind: FileKind, registry: Registry) -> Schema:
    if kind == "settings":
        return {"$schema": _DIALECT, **Settings.model_json_schema(schema_generator=_WithVariables)}
    form = PipelineForm if kind == "pipeline" else FilterForm
    models: list[type[BaseModel]] = [form]
    models += [StepForm, ExampleForm, *registry.actions.values()] if kind == "pipeline" else []
    references, top = models_json_schema(
        [(each, "validation") for each in models], schema_generator=_AsPeopleWrite
    )
    definitions = top["$defs"]

    def take(model: type[BaseModel]) -> Schema:
        return dict(definitions[references[model, "validation"]["$ref"].rpartition("/")[2]])

    schema = take(form)
    shapes = _conditions(definitions)
    if kind == "pipeline":
        actions = {name: _action(model, take(model)) for name, model in registry.actions.items()}
        step = _map({**take(StepForm)["properties"], "if": _IF, **actions})
        step["oneOf"] = [{"required": [name]} for name in actions]
        definitions["step"] = {"anyOf": [{"enum": list(actions)}, step]}
        shapes["do"] = shapes["on_close"] = _one_or_more({"$ref": "#/$defs/step"})
        shapes["report"] = {"anyOf": [{"enum": list(Report.model_fields)}, {"$ref": "#/$defs/Report"}]}
        shapes["tests"] = _one_or_more(references[ExampleForm, "validation"])
    schema["properties"] = {
        key: {"description": value["description"], **shapes[key]} if key in shapes else value
        for key, value in schema["properties"].items()
    }
    del definitions[form.__name__]
    return {
        "$schema": _DIALECT,
        **schema,
        "title": f"mcl-actions {kind}",
        "$defs": definitions | _tests(registry),
    }


def _map(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": dict(properties), "additionalProperties": False}


def _one_or_more(*choices: Schema) -> Schema:
    return {"anyOf": [*choices, {"type": "array", "minItems": 1, "items": {"anyOf": list(choices)}}]}


def _tests(registry: Registry) -> dict[str, Schema]:
    """`test` is for any field. Within `columns`, `where` and `must` have a column's fields."""
    tests = {}
    for name, items in (("test", "entity"), ("test_of_columns", "column")):
        test = {"$ref": f"#/$defs/{name}"}
        keys: dict[str, Schema] = {
            key: {"description": summary} for key, summary in (TESTS | LIST_KEYS).items()
        }
        keys |= {key: keys[key] | test for key in ("not", "all")}
        keys |= {key: keys[key] | _one_or_more({"$ref": f"#/$defs/{items}"}) for key in ("where", "must")}
        keys["at_least"] |= {"type": ["integer", "string"], "minimum": 1, "pattern": r"^[0-9.]+ ?%?$"}
        keys["hops"] |= {"type": "integer", "minimum": 1}
        keys |= {key: {"description": model.__doc__ or ""} for key, model in registry.matchers.items()}
        tests[name] = {"anyOf": [_SCALAR, {"type": "array", "items": test}, _map(keys)]}
    return tests | {"entity": _map_of_fields(ENTITY_FIELDS), "column": _map_of_fields(COLUMN_FIELDS)}


def _map_of_fields(fields: Mapping[str, Term], more: Mapping[str, Schema] | None = None) -> Schema:
    keys = _tested((name, term.summary) for name, term in fields.items())
    if "columns" in keys:
        keys["columns"]["$ref"] = "#/$defs/test_of_columns"
    maps = [name for name, term in fields.items() if term.shape == "map"]
    keys |= {name: {"type": "object", "description": fields[name].summary} for name in maps}
    return _map({**(more or {}), **keys}) | {"patternProperties": {rf"^({'|'.join(maps)})\.": {}}}


def _tested(fields: Iterable[tuple[str, str]]) -> dict[str, Schema]:
    return {name: {"$ref": "#/$defs/test", "description": summary} for name, summary in fields}


def _conditions(definitions: dict[str, Schema]) -> dict[str, Schema]:
    named = [{"const": name, "description": kind.summary} for name, kind in KINDS.items()]
    definitions["kind"] = {"anyOf": [*named, {"type": "string", "pattern": "[*?]"}]}
    kind = {"$ref": "#/$defs/kind"}
    of_changes = _tested(
        (name, field.summary) for each in KINDS.values() for name, field in each.fields.items()
    )
    of_changes |= {
        "change": _one_or_more(kind),
        **_tested([("initial", "Whether it is the aspect's first write.")]),
    }
    when = _one_or_more(kind, _map(of_changes) | {"required": ["change"]})
    return {
        "when": when,
        "until": when,
        "must": _one_or_more(_map_of_fields(FIELDS, {"if": _IF})),
        "where": _one_or_more(_map_of_fields(FIELDS)),
        "unless": _one_or_more(kind, _map_of_fields(FIELDS, of_changes)),
        "if": _IF,
    }


def _action(model: type[Action], schema: Schema) -> Schema:
    via = {"via": {"type": "string", "description": "The connection, where there are several of its kind."}}
    keys = schema.get("properties", {}) | {"if": _IF} | (via if model.connection_kind else {})
    if takes_wording(model):
        keys["template"] = {
            "type": "string",
            "description": "In place of `text`: NAME, for templates/NAME.j2.",
        }
        schema = schema | {"required": [key for key in schema.get("required", ()) if key != "text"]}
    forms: list[Schema] = [schema | {"properties": keys}]
    if model.shorthand in keys:
        forms.append({"allOf": [keys[model.shorthand], {"not": {"type": "object"}}]})
    if not schema.get("required"):
        forms.append({"type": "null"})
    return {"description": schema.get("description", ""), "anyOf": forms}
