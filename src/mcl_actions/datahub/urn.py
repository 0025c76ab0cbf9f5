"""URNs: their parts, what those say about an entity, and its page in DataHub's UI."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote

from mcl_actions.errors import InputError

_FORM = re.compile(r"urn:li:([A-Za-z][A-Za-z0-9_]*):(.+)", re.DOTALL)
_PUNCTUATION = re.compile(r"[(),]")
_PLATFORM_PREFIX = "urn:li:dataPlatform:"
_FIELD_PREFIX = "urn:li:schemaField:("
_DEEPEST_PARENT = 16
_ESCAPES = {",": "%2C", "(": "%28", ")": "%29", "\u241f": "%E2%90%9F"}

_PART_NAMES = {
    "dataset": ("platform", "name", "env"),
    "mlModel": ("platform", "name", "env"),
    "mlModelGroup": ("platform", "name", "env"),
    "mlModelDeployment": ("platform", "name", "env"),
    "dataFlow": ("platform", "name", "env"),
    "dataProcess": ("name", "platform", "env"),
    "chart": ("platform", "name"),
    "dashboard": ("platform", "name"),
    "notebook": ("platform", "name"),
    "mlFeatureTable": ("platform", "name"),
    "dataPlatformInstance": ("platform", "name"),
    "metric": ("platform", "path", "name"),
    "semanticModel": ("platform", "path", "name"),
    "mlFeature": ("namespace", "name"),
    "mlPrimaryKey": ("namespace", "name"),
    "dataJob": ("parent", "name"),
    "schemaField": ("parent", "name"),
}
_PAGES = {
    "dataJob": "tasks",
    "dataFlow": "pipelines",
    "corpuser": "user",
    "corpGroup": "group",
    "mlModel": "mlModels",
    "mlFeature": "features",
    "mlFeatureTable": "featureTables",
    "mlPrimaryKey": "mlPrimaryKeys",
    "dataPlatform": "platform",
    "businessAttribute": "business-attribute",
}


@dataclass(frozen=True, slots=True)
class Urn:
    """A job takes its platform and env from its flow, and a field from its dataset: their `parent`."""

    type: str
    name: str
    parts: tuple[str, ...]
    platform: str | None = None
    env: str | None = None
    parent: str | None = None

    @staticmethod
    def parse(text: str) -> "Urn":
        """For a URN that a user wrote. Raises InputError if it is malformed."""
        urn, fault = _read(text)
        if fault:
            raise InputError(f"'{text}' is not a URN: {fault}")
        return urn

    @staticmethod
    def lenient(text: str) -> "Urn":
        """For a URN from DataHub, which stores malformed ones too. Gives what can be made out."""
        return _read(text)[0]


def type_of(urn: str) -> str:
    """As `Urn.lenient` has it, but without taking apart the URN of a column, of which there are millions."""
    return "schemaField" if urn.startswith(_FIELD_PREFIX) else Urn.lenient(urn).type


def ui_url(base: str, urn: str) -> str:
    """The entity's page. A field has none, so it gets its parent's."""
    parsed = Urn.lenient(urn)
    if parsed.type == "schemaField" and parsed.parent:
        urn, parsed = parsed.parent, Urn.lenient(parsed.parent)
    encoded = quote(urn.replace("%", "{{encoded_percent}}"), safe="", errors="replace")
    return f"{base.rstrip('/')}/{_PAGES.get(parsed.type, parsed.type)}/{encoded}"


def schema_field_urn(parent: str, field_path: str) -> str:
    for character, escape in _ESCAPES.items():
        field_path = field_path.replace(character, escape)
    return f"{_FIELD_PREFIX}{parent},{field_path})"


def split_schema_field(urn: str) -> tuple[str, str] | None:
    """The reverse of `schema_field_urn`, or None if this is no field's URN."""
    if not urn.startswith(_FIELD_PREFIX):
        return None
    parsed = Urn.lenient(urn)
    if parsed.parent is None:
        return None
    field_path = parsed.name
    for character, escape in _ESCAPES.items():
        field_path = field_path.replace(escape, character)
    return parsed.parent, field_path


@lru_cache(maxsize=16_384)
def _read(text: str) -> tuple[Urn, str | None]:
    form = _FORM.fullmatch(text)
    if form is None:
        return Urn("", text, (text,)), "it should look like urn:li:<type>:<id>"
    entity_type, key = form.groups()
    names = _PART_NAMES.get(entity_type)
    parts = _split(key) if key[0] == "(" else [key]
    if parts is None:
        return Urn(entity_type, key, (key,)), "its parentheses do not balance"
    fault = None if all(parts) else "one of its parts is empty"
    if names is None:
        platform = key if entity_type == "dataPlatform" else None
        return Urn(entity_type, parts[-1], tuple(parts), platform), fault
    if len(parts) != len(names):
        fault = f"a {entity_type} is written urn:li:{entity_type}:({','.join(f'<{n}>' for n in names)})"
        if len(parts) < len(names):
            return Urn(entity_type, key, tuple(parts)), fault
        # Some writers leave a comma in a name unescaped.
        name = slice(names.index("name"), names.index("name") + 1 + len(parts) - len(names))
        parts[name] = [",".join(parts[name])]
    return _from_parts(entity_type, dict(zip(names, parts, strict=True))), fault


def _from_parts(entity_type: str, parts: dict[str, str]) -> Urn:
    platform, env, parent = parts.get("platform"), parts.get("env"), parts.get("parent")
    if parent and parent.count("(") < _DEEPEST_PARENT:
        inherited = Urn.lenient(parent)
        platform, env = inherited.platform, inherited.env
    platform = platform and platform.removeprefix(_PLATFORM_PREFIX)
    return Urn(entity_type, parts["name"], tuple(parts.values()), platform, env, parent)


def _split(key: str) -> list[str] | None:
    """The parts of `(a,(b,c),d)`, split at its outermost commas."""
    parts: list[str] = []
    depth, start = 0, 1
    for mark in _PUNCTUATION.finditer(key):
        character = mark.group()
        if character == "(":
            depth += 1
            continue
        if depth == 1:
            parts.append(key[start : mark.start()])
            start = mark.end()
        if character == ")":
            depth -= 1
            if depth == 0:
                return parts if start == len(key) else None
    return None
