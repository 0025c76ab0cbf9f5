"""Whether DataHub's model has a path into an aspect. A test on one that it lacks could never find a value."""

from collections.abc import Sequence

from mcl_actions.datahub.metadata_model import Type, aspect_classes, keys_within
from mcl_actions.documents.mistakes import nearest, quoted, unknown
from mcl_actions.filters.predicates import Glob

_A_SLIP = 0.92


def fault_in_path(path: Sequence[str], *, is_exact: bool = False) -> str | None:
    """`path` starts with the aspect, which may be a server's own. Its keys are globs, unless `is_exact`."""
    aspect, *keys = path
    if aspect not in aspect_classes():
        meant = nearest(aspect, aspect_classes(), _A_SLIP)
        return meant and f"{quoted(aspect)} is not an aspect; did you mean '{meant}'?"
    types: list[Type] = [aspect_classes()[aspect]]
    for depth, key in enumerate(keys, 1):
        within = [(name, inner) for each in types for name, inner in keys_within(each).items()]
        matches = key.__eq__ if is_exact else Glob(key).accepts
        types = [inner for name, inner in within if name is None or matches(name)]
        if not types:
            holder = ".".join(path[:depth])
            if not within:
                return f"{holder} is a single value, so it has no field {quoted(key)}"
            return unknown(key, f"a field of {holder}", dict.fromkeys(str(name) for name, _ in within))
    return None
