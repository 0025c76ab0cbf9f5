"""An `if` in plain words, for people who are told of a finding and never see its Jinja."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson
from jinja2 import nodes

from mcl_actions.documents.text import as_text
from mcl_actions.filters.vocabulary import ENTITY_FIELDS, field_in_words
from mcl_actions.templates.template import Expression

_RELATIONS = {
    "eq": "is",
    "ne": "is not",
    "gt": "is more than",
    "gteq": "is at least",
    "lt": "is less than",
    "lteq": "is at most",
    "in": "is in",
    "notin": "is not in",
}
_KEEPS_THE_MEANING = frozenset({"name", "list", "as_list", "first", "int", "float", "lower", "upper", "trim"})


@dataclass(frozen=True, slots=True)
class Claim:
    """One of the things that an expression joins with `and`."""

    words: str | None
    """Such as `the number of its owners is at least 2`. None if it is too involved for that."""
    _test: Expression
    _values: Mapping[str, Expression]

    def holds(self, variables: Mapping[str, Any]) -> bool:
        return self._test.holds(variables)

    def found(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """The values that it is about, as JSON, by what they are called."""
        return {words: orjson.loads(each.output(variables)) for words, each in self._values.items()}


def claims_of(expression: Expression) -> list[Claim]:
    # Two with the same source are equal, yet may look up different versions of a table.
    return _claims_of(expression, id(expression))


@lru_cache(maxsize=1024)
def _claims_of(expression: Expression, _identity: int) -> list[Claim]:
    def compiled(statement: nodes.Node) -> Expression:
        return expression.variant(nodes.Template([statement]))

    def as_json(node: nodes.Node) -> Expression:
        return compiled(nodes.Output([nodes.Filter(node, "tojson", [], [], None, None)]))

    [whole] = expression.tree.body
    assert isinstance(whole, nodes.If)
    return [
        Claim(
            _claim(part),
            compiled(nodes.If(part, whole.body, [], [])),
            {words: as_json(node) for words, node in _subjects(part)},
        )
        for part in _joined_by_and(whole.test)
    ]


def _joined_by_and(node: nodes.Node) -> list[nodes.Node]:
    if isinstance(node, nodes.And):
        return [*_joined_by_and(node.left), *_joined_by_and(node.right)]
    return [node]


def _subjects(node: nodes.Node) -> Iterator[tuple[str, nodes.Node]]:
    """The largest pieces that read the entity and can be named."""
    words = _value(node)
    if words is None:
        for child in node.iter_child_nodes():
            yield from _subjects(child)
    elif any(each.name == "entity" for each in node.find_all(nodes.Name)):
        yield words, node


def _claim(node: nodes.Node) -> str | None:
    pieces: list[str | None]
    match node:
        case nodes.And() | nodes.Or():
            pieces = [_claim(node.left), node.operator, _claim(node.right)]
        case nodes.Compare(ops=[operand]):
            pieces = [_value(node.expr), _RELATIONS[operand.op], _value(operand.expr)]
        case nodes.Not():
            pieces = [_value(node.node), "is not set"]
        case _:
            pieces = [_value(node), "is set"]
    return None if None in pieces else " ".join(map(str, pieces))


def _value(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Const():
            return f'"{node.value}"' if isinstance(node.value, str) else as_text(node.value)
        case nodes.List() | nodes.Tuple():
            items = [_value(item) for item in node.items]
            return None if None in items else ", ".join(map(str, items))
        case nodes.Name(name="now"):
            return "the present"
        case nodes.Getattr(attr="days", node=nodes.Sub(left=nodes.Name(name="now"), right=time)):
            return (since := _value(time)) and f"the number of days since {since}"
        case nodes.Filter(name="length" | "count"):
            term = ENTITY_FIELDS.get((_path(node.node) or [""])[-1])
            measure = "length" if term and term.shape == "text" else "number"
            return (counted := _value(node.node)) and f"the {measure} of {counted}"
        case nodes.Filter() if node.name in _KEEPS_THE_MEANING:
            return _value(node.node)
    return _path_in_words(path) if (path := _path(node)) else None


def _path(node: nodes.Node | None) -> list[str] | None:
    """`entity.domain.owners` is `domain` and `owners`. None for anything else."""
    match node:
        case nodes.Name(name="entity"):
            return []
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            holder = _path(node.node)
            is_in_a_map = any(
                ENTITY_FIELDS[each].shape == "map" for each in holder or () if each in ENTITY_FIELDS
            )
            return [*holder, key] if holder is not None and (key in ENTITY_FIELDS or is_in_a_map) else None
    return None


def _path_in_words(path: list[str]) -> str:
    words = []
    for number, name in enumerate(path):
        is_map = ENTITY_FIELDS[name].shape == "map"
        words.append(field_in_words(name, path[number + 1 :] if is_map else ()))
        if is_map:
            break
    return "its " + "'s ".join(words)
