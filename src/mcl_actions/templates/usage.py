"""Which fields a template reads, so that they can be checked, and looked up beforehand."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from jinja2 import nodes

from mcl_actions.changes.kinds import KINDS
from mcl_actions.documents.mistakes import Mistake, unknown
from mcl_actions.filters.aspect_paths import fault_in_path
from mcl_actions.filters.vocabulary import (
    COLUMN_FIELDS,
    ENTITY_FIELDS,
    EVENT_FIELDS,
    NAMES,
    REPLACED,
    THEN,
    look_up_for,
    look_up_for_column,
)
from mcl_actions.templates.sandbox import ENVIRONMENT
from mcl_actions.templates.shapes import (
    ColumnAt,
    GroupOf,
    InAspect,
    ListOf,
    MapAt,
    Reference,
    ResultOf,
    Shape,
    either,
    item_of,
    shape_of_change_field,
    shape_of_field,
)

DIGEST_VARIABLES = ("events", "count", "group")

_MATCH: dict[str, Shape] = {
    "entity": "entity",
    "event": "event",
    "change": "change",
    "changes": ListOf("change"),
}
_VARIABLES = _MATCH | {
    "events": ListOf("match"),
    "count": None,
    "group": None,
    "finding": "finding",
    "findings": ListOf("finding"),
    "score": ListOf("score row"),
    "now": None,
    "steps": None,
}
_RECORDS: dict[str, dict[str, Shape]] = {
    "match": _MATCH | {"finding": "finding"},
    "entity": dict.fromkeys((*ENTITY_FIELDS, "gone", "owner_types")),
    "event": dict.fromkeys(EVENT_FIELDS),
    "finding": dict.fromkeys(
        ("id", "status", "stage", "failing", "opened_at", "reason", "severity", "pipeline")
    )
    | {"entity": "entity"},
    "score row": dict.fromkeys(
        ("name", "pipeline", "group", "percent", "change", "passing", "failing", "waived")
    ),
    "change": dict.fromkeys(("kind", "initial", *(name for kind in KINDS.values() for name in kind.fields))),
}
_KEEPS_A_LIST = frozenset(
    {"list", "sort", "reverse", "unique", "select", "reject", "selectattr", "rejectattr", "as_list"}
)
_PICKS_ONE = frozenset({"first", "last", "min", "max"})
_TAKES_TEXT_APART = (_KEEPS_A_LIST | _PICKS_ONE | {"join", "map", "length", "count"}) - {"as_list"}
_NAMES_A_TEST = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1, "map": 0}
"""By filter, the position of that argument."""
_OWN = frozenset({""})
_ATTRIBUTE_FIRST = frozenset({"selectattr", "rejectattr", "groupby"})
_REFUSED: dict[type, str] = {
    nodes.Macro: "macro",
    nodes.CallBlock: "call",
    nodes.Import: "import",
    nodes.FromImport: "from",
    nodes.Include: "include",
    nodes.Extends: "extends",
    nodes.Block: "block",
}


@dataclass(frozen=True, slots=True)
class Comparison:
    """A field is tested for being a fixed text or, if `is_within`, for having it inside."""

    record: str
    name: str
    text: str
    is_within: bool


@dataclass
class Usage:
    look_ups: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    change_fields: set[str] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)
    results: dict[str, list[str]] = field(default_factory=dict)
    """The fields that it reads of each earlier step's result."""
    comparisons: list[Comparison] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    warnings: list[Mistake] = field(default_factory=list)
    """With the mistakes that spare a stored pipeline."""


def usage_of(tree: nodes.Template) -> Usage:
    reader = _Reader()
    reader.shape_of(tree)
    return reader.usage


class _Reader:
    def __init__(self) -> None:
        self.usage = Usage()
        self._locals: dict[str, Shape] = dict.fromkeys((*ENVIRONMENT.globals, "lookup"))

    def shape_of(self, node: nodes.Node | None) -> Shape:
        match node:
            case None:
                pass
            case (
                nodes.Getattr(node=nodes.Name(name="steps"), attr=step)
                | nodes.Getitem(node=nodes.Name(name="steps"), arg=nodes.Const(value=str(step)))
            ) if "steps" not in self._locals:
                self.usage.results.setdefault(step, [])
                return ResultOf(step)
            case nodes.Name():
                return self._variable(node.name)
            case nodes.Getattr():
                return self._field(self.shape_of(node.node), node.attr)
            case nodes.Getitem():
                return self._item(node)
            case nodes.Call(node=nodes.Name(name="lookup")):
                self._read(node.iter_child_nodes(exclude=("node",)))
                return "row"
            case nodes.Filter():
                return self._filter(node)
            case nodes.Or() | nodes.And() | nodes.Add():
                return either([self.shape_of(node.left), self.shape_of(node.right)])
            case nodes.CondExpr():
                self.shape_of(node.test)
                return either(self.shape_of(each) for each in (node.expr1, node.expr2) if each)
            case nodes.List():
                return ListOf(either([self.shape_of(each) for each in node.items]))
            case nodes.Compare():
                self._read(node.iter_child_nodes())
                self._compare(node.expr, node.ops[0].op, node.ops[0].expr)
            case nodes.For():
                self._loop(node)
            case nodes.Assign():
                self._bind(node.target, self.shape_of(node.node))
            case nodes.AssignBlock():
                self._read(node.iter_child_nodes(exclude=("target",)))
                self._bind(node.target, None)
            case nodes.With():
                for target, value in zip(node.targets, node.values, strict=True):
                    self._bind(target, self.shape_of(value))
                self._read(node.body)
            case nodes.Test() if node.name not in ENVIRONMENT.tests:
                self._mistake(unknown(node.name, "a Jinja test", ENVIRONMENT.tests), node.name)
            case _ if type(node) in _REFUSED:
                self._mistake(f"a template cannot use `{_REFUSED[type(node)]}`", _REFUSED[type(node)])
            case _:
                self._read(node.iter_child_nodes())
        return None

    def _read(self, children: Iterable[nodes.Node]) -> None:
        for child in children:
            self.shape_of(child)

    def _mistake(self, message: str, word: str) -> None:
        if (mistake := Mistake((), message, word)) not in self.usage.mistakes:
            self.usage.mistakes.append(mistake)

    def _bind(self, target: nodes.Node, shape: Shape) -> None:
        if isinstance(target, nodes.Name):
            # A variable that is set again may keep its first value, if the second `set` is within an `if`.
            earlier = self._locals.get(target.name)
            is_followed = isinstance(earlier, Reference) or isinstance(item_of(earlier), Reference)
            self._locals[target.name] = (
                either([earlier, shape]) if is_followed and shape not in _RECORDS else shape
            )
        for number, part in enumerate(target.iter_child_nodes()):
            self._bind(part, shape.items if number and isinstance(shape, GroupOf) else None)

    def _variable(self, name: str) -> Shape:
        if name in self._locals:
            return self._locals[name]
        if name not in _VARIABLES:
            holders = [record for record in ("entity", "event", "change") if name in _RECORDS[record]]
            message = unknown(name, "a variable", _VARIABLES)
            if holders:
                message = f"'{name}' is not a variable; did you mean '{holders[0]}.{name}'?"
            self._mistake(message, name)
            return None
        if name == "steps":
            self._mistake("name the step, as in steps.verdict, so that this one can wait for it", name)
        self.usage.variables.add(name)
        return _VARIABLES[name]

    def _field(self, shape: Shape, name: str) -> Shape:
        match shape:
            case "row":  # `Lookup` checks a table's columns.
                pass
            case "json":
                return shape
            case ResultOf():
                self.usage.results[shape.step].append(name)
                return "json"
            case "text":
                if not hasattr(str, name):
                    self._mistake(f"this is plain text, so it has no field '{name}'", name)
            case str() if name not in _RECORDS[shape]:
                whose = "an item of events" if shape == "match" else shape
                self._mistake(unknown(name, f"a field of {whose}", _RECORDS[shape]), name)
            case "entity" | "event":
                return self._read_field(name, _OWN)
            case "change":
                self.usage.change_fields.add(name)
                self.usage.look_ups.update([REPLACED] if name == "replaces" else ())
                return shape_of_change_field(name)
            case str():
                return _RECORDS[shape][name]
            case Reference() if name in shape.fields:
                return self._read_field(name, frozenset(path + THEN for path in shape.paths))
            case Reference() if shape.is_certain and not hasattr(str, name):
                whose = " or ".join(sorted(shape.types)) or "an entity"
                self._mistake(unknown(name, f"a field of {whose}", shape.fields), name)
            case MapAt(field="aspects"):
                self._look_up(shape.prefixes, look_up_for("aspects", name))
                return self._in_aspect((name,))
            case InAspect():
                return self._in_aspect((*shape.path, name))
            case ColumnAt() if name in COLUMN_FIELDS:
                self._look_up(shape.prefixes, look_up_for_column(name))
                return "json"
            case ColumnAt() if not hasattr(str, name):
                self._mistake(unknown(name, "a field of a column", COLUMN_FIELDS), name)
            case MapAt():
                return Reference(frozenset(each + shape.field for each in shape.prefixes), is_certain=False)
            case GroupOf():
                return shape.items if name == "list" else None
            case ListOf() if not hasattr(list, name):
                advice = f"loop over it, take one item with [0], or write | map(attribute='{name}')"
                self._mistake(f"a list has no field '{name}'; {advice}", name)
            case None:
                # Whose field this is could not be followed, and a needless look-up is the smaller harm.
                self._look_up(_OWN, look_up_for(name))
        return None

    def _in_aspect(self, path: tuple[str, ...]) -> Shape:
        fault = fault_in_path(path, is_exact=True)
        is_of_any_value = path[-1] in ENTITY_FIELDS or any(
            hasattr(kind, path[-1]) for kind in (dict, list, str)
        )
        if fault and not is_of_any_value:
            self._refuse_unless_stored(fault, path[-1])
        return None if fault else InAspect(path)

    def _refuse_unless_stored(self, message: str, word: str) -> None:
        self.usage.warnings.append(Mistake((), message, word, spares_stored=True))

    def _check_named_by(self, node: nodes.Filter) -> None:
        """`select('odd')` and its like name a test, and `map('name')` a filter."""
        position = _NAMES_A_TEST.get(node.name)
        if position is not None and isinstance(named := next(iter(node.args[position:]), None), nodes.Const):
            what, known = (
                ("filter", ENVIRONMENT.filters) if node.name == "map" else ("test", ENVIRONMENT.tests)
            )
            if named.value not in known:
                self._refuse_unless_stored(unknown(named.value, f"a Jinja {what}", known), str(named.value))

    def _read_field(self, name: str, prefixes: frozenset[str]) -> Shape:
        self._look_up(prefixes, look_up_for("owners" if name == "owner_types" else name))
        return shape_of_field(name, prefixes)

    def _look_up(self, prefixes: Iterable[str], fields: Collection[str]) -> None:
        self.usage.look_ups.update(prefix + name for prefix in prefixes for name in fields)

    def _item(self, node: nodes.Getitem) -> Shape:
        shape = self.shape_of(node.node)
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            return self._field(shape, node.arg.value)
        self.shape_of(node.arg)
        if shape == "entity" or (isinstance(shape, MapAt) and shape.field == "aspects"):
            self._mistake("spell the field out, so that it can be looked up beforehand", "[")
        if isinstance(node.arg, nodes.Slice):
            return shape
        if isinstance(shape, InAspect) and not isinstance(node.arg, nodes.Const):
            return None  # It may be an index or a key.
        self._used_as_a_list(node.node, shape, "[")
        return item_of(shape)

    def _used_as_a_list(self, node: nodes.Node | None, shape: Shape, word: str) -> None:
        if (
            isinstance(node, nodes.Getattr | nodes.Getitem)
            and isinstance(shape, Reference)
            and shape.is_property
        ):
            message = (
                "a structured property with one value is no list, so this reads it letter by letter; "
                "put `| as_list` after the property"
            )
            self.usage.warnings.append(Mistake((), message, word, is_warning=True))

    def _filter(self, node: nodes.Filter) -> Shape:
        shape = self.shape_of(node.node)
        self._read(node.iter_child_nodes(exclude=("node",)))
        if node.name not in ENVIRONMENT.filters:
            self._mistake(unknown(node.name, "a Jinja filter", ENVIRONMENT.filters), node.name)
        self._check_named_by(node)
        if node.name in _TAKES_TEXT_APART:
            self._used_as_a_list(node.node, shape, node.name)
        first = node.args[0] if node.args else None
        if node.name == "name" or (node.name == "map" and getattr(first, "value", None) == "name"):
            self.usage.look_ups.add(NAMES)
        paths = [keyword.value for keyword in node.kwargs if keyword.key == "attribute"]
        paths += [first] if first and node.name in _ATTRIBUTE_FIRST else []
        picked = item_of(shape)
        for path in paths:
            for name in str(getattr(path, "value", "")).split("."):
                picked = item_of(picked) if name.isdecimal() or not name else self._field(picked, name)
        if node.name == "map":
            return ListOf(picked) if paths else None
        if node.name in ("groupby", "batch"):
            return ListOf(GroupOf(shape) if node.name == "groupby" else shape)
        if node.name in ("default", "d"):
            return shape if shape in _RECORDS or not first else either([shape, self.shape_of(first)])
        if node.name == "sum":
            return picked
        if node.name in _KEEPS_A_LIST:
            is_certain = isinstance(shape, Reference) and shape.is_certain
            return ListOf(shape) if node.name == "as_list" and is_certain else shape
        return item_of(shape) if node.name in _PICKS_ONE else None

    def _compare(self, left: nodes.Node, operator: str, right: nodes.Node) -> None:
        if operator not in ("eq", "ne", "in", "notin"):
            return
        is_membership = operator in ("in", "notin")
        subject, fixed = (right, left) if isinstance(left, nodes.Const) else (left, right)
        is_listed = isinstance(fixed, nodes.List | nodes.Tuple)
        if not isinstance(subject, nodes.Getattr) or (is_membership and fixed is right and not is_listed):
            return
        record = self.shape_of(subject.node)
        for each in fixed.iter_child_nodes() if is_listed else [fixed]:
            if (
                isinstance(record, str)
                and record in _MATCH
                and isinstance(each, nodes.Const)
                and isinstance(each.value, str)
            ):
                is_within = is_membership and not is_listed
                self.usage.comparisons.append(Comparison(record, subject.attr, each.value, is_within))

    def _loop(self, node: nodes.For) -> None:
        if node.recursive:
            self._mistake("a template cannot use `recursive`", "recursive")
        outer = dict(self._locals)
        items = self.shape_of(node.iter)
        self._used_as_a_list(node.iter, items, "for")
        self._bind(node.target, item_of(items))
        self._locals["loop"] = None
        self._read(node.iter_child_nodes(exclude=("target", "iter")))
        self._locals = outer
