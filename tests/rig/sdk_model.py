"""DataHub's metadata model as the installed SDK has it: the judge of proposals, and the source of our table.

`python -m tests.rig.sdk_model` rewrites the table.
"""

import json
from functools import cache

from mcl_actions.datahub.metadata_model import TABLE

_PREFIX = "com.linkedin.pegasus2avro."


@cache
def _sdk():
    from datahub.metadata import schema_classes

    return schema_classes


def aspects_of(entity_type):
    sdk = _sdk()
    key = sdk.KEY_ASPECTS.get(entity_type)
    return [key.ASPECT_NAME, *sdk.ENTITY_TYPE_TO_ASPECT_NAMES[entity_type]] if key else []


def objections(proposals):
    """Each is an entity type, an aspect and its value, if known. A custom aspect has no schema here."""
    distinct = {(entity_type, aspect, json.dumps(value)) for entity_type, aspect, value in proposals}
    return sorted(filter(None, (_objection(*each) for each in distinct)))


def _objection(entity_type, aspect, text):
    if aspect not in _sdk().ASPECT_NAME_MAP:
        return None
    if aspect not in aspects_of(entity_type):
        return f"a {entity_type} has no {aspect}"
    reason = text != "null" and refusal(aspect, json.loads(text))
    return reason and f"{aspect} {text[:300]}: {reason}"


def refusal(aspect, value):
    """Why the SDK's class would not hold this value as it is, or None."""
    from datahub.emitter.serialization_helper import post_json_transform, pre_json_transform

    try:
        parsed = _sdk().ASPECT_NAME_MAP[aspect].from_obj(post_json_transform(value))
        if not parsed.validate():
            return "it does not validate"
        return next(_dropped(value, pre_json_transform(parsed.to_obj())), None)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:300]}"


def _dropped(given, kept):
    """The SDK drops an unknown field and converts some wrong values, where the server refuses them."""
    if isinstance(given, dict) and isinstance(kept, dict):
        for name, item in given.items():
            yield from _dropped(item, kept[name]) if name in kept else [f"it has no field {name}"]
    elif isinstance(given, list) and isinstance(kept, list):
        for pair in zip(given, kept, strict=True):
            yield from _dropped(*pair)
    elif given != kept:
        yield f"it reads {given!r} as {kept!r}"


def relationships():
    """Each aspect's name, the dotted path of a URN in it, and that field's `@Relationship` annotation."""
    for aspect, model in sorted(_sdk().ASPECT_NAME_MAP.items()):
        for path, annotation in _relationships_in(model.RECORD_SCHEMA, (), ()):
            yield aspect, ".".join(path), annotation


def _relationships_in(schema, path, enclosing):
    if schema.type == "union":
        for member in schema.schemas:
            yield from _relationships_in(member, path, enclosing)
    elif schema.type == "array":
        yield from _relationships_in(schema.items, path, enclosing)
    elif schema.type == "record" and schema.fullname not in enclosing:
        for field in schema.fields:
            stated = field.props.get("Relationship", {})
            for within, annotation in ({"": stated} if "name" in stated else stated).items():
                steps = [step for step in within.split("/") if step not in ("", "*")]
                if annotation:
                    yield (*path, field.name, *steps), annotation
            yield from _relationships_in(field.type, (*path, field.name), (*enclosing, schema.fullname))


def _type_of(schema, text, types):
    """`text` is what a string stands for in this field: itself, or a URN."""
    match schema.type:
        case "string":
            return text
        case "bytes" | "fixed":
            return "string"
        case "array":
            return {"array": _type_of(schema.items, text, types)}
        case "map":
            return {"map": _type_of(schema.values, "string", types)}
        case "union":
            members = [member for member in schema.schemas if member.type != "null"]
            if len(members) == 1 and len(schema.schemas) == 2:
                return _type_of(members[0], text, types)
            return {"union": {_member_name(member): _type_of(member, text, types) for member in members}}
        case "record" if "fieldDiscriminator" in schema.fields_dict:  # Avro's form of a union with aliases.
            aliased = [field for field in schema.fields if field.name != "fieldDiscriminator"]
            return {"union": {field.name: _type_of(field.type, text, types) for field in aliased}}
        case "record" | "enum":
            name = schema.fullname.removeprefix(_PREFIX)
            if name not in types:
                types[name] = {}
                types[name] = list(schema.symbols) if schema.type == "enum" else _fields_of(schema, types)
            return name
    return schema.type


def _member_name(schema):
    return (
        schema.fullname.replace(_PREFIX, "com.linkedin.")
        if schema.type in ("record", "enum")
        else schema.type
    )


def _fields_of(record, types):
    return {
        field.name + "?" * field.has_default: _type_of(field.type, _text_in(field), types)
        for field in record.fields
    }


def _text_in(field):
    urn_class = field.props.get("Urn")
    if urn_class is None:
        return "string"
    named = (name for name in _sdk().ENTITY_TYPE_NAMES if f"{name}urn".lower() == urn_class.lower())
    return f"urn:{next(named, '')}"


def table():
    """One line for each fact, so that a new release of DataHub makes a diff that can be read."""
    models, types, edges = _sdk().ASPECT_NAME_MAP, {}, {}
    for aspect, path, annotation in relationships():
        edges.setdefault(aspect, {}).setdefault(path, annotation["name"])  # An outer record overrides.
    sections = {
        "entities": {name: sorted(set(aspects_of(name))) for name in _sdk().ENTITY_TYPE_NAMES},
        "aspects": {name: _type_of(model.RECORD_SCHEMA, "string", types) for name, model in models.items()},
        "timeseries": {name: True for name, model in models.items() if model.ASPECT_TYPE == "timeseries"},
        "relationships": edges,
        "types": types,
    }

    def lines(facts):
        return ",\n".join(f'"{key}":{json.dumps(facts[key], separators=(",", ":"))}' for key in sorted(facts))

    return (
        "{\n" + ",\n".join(f'"{name}": {{\n{lines(facts)}\n}}' for name, facts in sections.items()) + "\n}\n"
    )


if __name__ == "__main__":
    TABLE.write_text(table(), encoding="utf-8")
