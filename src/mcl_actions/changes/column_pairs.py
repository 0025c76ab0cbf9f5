"""Which column of the old schema is which of the new one, when their paths may be spelled differently."""

import re
from collections.abc import Callable, Hashable, Set
from itertools import pairwise

from mcl_actions.changes.aspect_update import Json
from mcl_actions.datahub.field_path import (
    PathPart,
    column_name,
    in_key_schema,
    is_v2,
    path_of,
    steps,
    union_branches,
)

PLAIN_PATH = "plainPath"
"""Set on a field by `without_optional_unions`: the path that it would have if it were not optional."""

_NUMBERED_OBJECT = re.compile(r"union_\d+")


def pair_paths(gone: Set[str], come: Set[str]) -> dict[str, str]:
    """Of the paths that only one side has, each new one that is an old column, with its old path."""
    if not gone or not come:
        return {}
    pairs: dict[str, str] = {}
    before = _grouped(gone, _identity)
    for identity, paths in _grouped(come, _identity).items():
        pairs.update(zip(paths, before.get(identity, ()), strict=False))

    # A v1 path cannot say that it is in a key or in a branch, so there the name alone decides.
    before = _grouped(gone - set(pairs.values()), column_name)
    for name, paths in _grouped(come - pairs.keys(), column_name).items():
        old = before.get(name, [])
        if len(old) == len(paths) == 1 and is_v2(old[0]) != is_v2(paths[0]):
            pairs[paths[0]] = old[0]
    return pairs


def _identity(path: str) -> Hashable:
    return column_name(path), in_key_schema(path), union_branches(path)


def _grouped(paths: Set[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for path in sorted(paths):
        groups.setdefault(key(path), []).append(path)
    return groups


def without_optional_unions(fields: dict[str, Json]) -> dict[str, Json]:
    """The fields by plain path, with each union that only says "may be absent" read as one nullable column.

    JSON Schema's `anyOf: [X, null]` is stored as three fields: the union, X and null. Protobuf's
    `optional X x` is stored as a union called `_x` with the one member `x`.
    """
    paths = "\n".join(fields)
    if "[type=union].[type=null]." not in paths and "[type=union]._" not in paths:
        return fields
    branches: dict[Hashable, set[str]] = {}
    for path in fields:
        if branch := _branch(steps(path)[-1]):
            branches.setdefault((in_key_schema(path), column_name(path)), set()).add(branch)
    names = set(map(column_name, fields))

    plain: dict[str, Json] = {}
    unions: dict[Hashable, Json] = {}
    for path, field in fields.items():
        last, in_key, name = steps(path)[-1], in_key_schema(path), column_name(path)
        taken = branches.get((in_key, name), set())
        if _branch(last) == "null" or (_may_wrap_optional(last) and f"{name}.{last.name[1:]}" in names):
            continue
        if "null" in taken and last.types[-1:] == ("union",):
            field = unions[in_key, name] = field | {"nullable": True}
            if len(taken) == 2:
                continue
        elif "null" in taken and len(taken) == 2:
            own_type = {each: field.get(each) for each in ("nativeDataType", "type")}
            field = field | unions.get((in_key, name), {"nullable": True}) | own_type
        plain_path = _plain_path(path, branches)
        plain[plain_path] = field if plain_path == path else field | {PLAIN_PATH: plain_path}
    return plain


def _plain_path(path: str, branches: dict[Hashable, set[str]]) -> str:
    if "[type=union]" not in path:
        return path
    parts, in_key = steps(path), in_key_schema(path)
    kept: list[PathPart] = []
    inherited: tuple[str, ...] = ()
    for depth, step in enumerate(parts, 1):
        if _may_wrap_optional(step) and [each.name for each in parts[depth : depth + 1]] == [step.name[1:]]:
            inherited = step.types[:-1]
            continue
        types = step.types
        taken = branches.get((in_key, ".".join(each.name for each in parts[:depth])), set())
        if "null" in taken and len(taken) == 2:
            types = tuple(_NUMBERED_OBJECT.sub("object", each) for each in types if each != "union")
        kept.append(PathPart(inherited + types, step.name))
        inherited = ()
    return path_of(kept, in_key=in_key)


def _branch(step: PathPart) -> str | None:
    """The type after `union`, if the step takes one of a union's branches."""
    return next((inner for outer, inner in pairwise(step.types) if outer == "union"), None)


def _may_wrap_optional(step: PathPart) -> bool:
    return step.types[-1:] == ("union",) and step.name.startswith("_")
