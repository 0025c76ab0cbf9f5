"""Which column of the old schema is which of the new one, when their paths may be spelled differently."""

from collections.abc import Callable, Hashable, Set

from mcl_actions.datahub.field_path import column_name, in_key_schema, is_v2, union_branches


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
