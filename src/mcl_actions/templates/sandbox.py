"""Jinja with no way out to Python, and with bounds on what one rendering may spend."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property, wraps
from typing import Any

import jinja2
import orjson
from jinja2 import nodes, pass_context
from jinja2.filters import FILTERS
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.wording import describe, short_name
from mcl_actions.documents.text import as_text
from mcl_actions.durations import format_duration
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.predicates import as_time
from mcl_actions.filters.vocabulary import ENTITY_FIELDS, needs_look_up
from mcl_actions.templates.time_limit import Stopwatch, TooMuch

LONGEST_OUTPUT = 4_000_000
MOST_LOOP_TURNS = 200_000
RENDERING = "<rendering>"
"""The variable that holds the `Rendering`. No template can spell it."""

_WIDEST_NUMBER = 1024
_WIDTH = re.compile(r"(?<!\d)\d{4,}(?=[a-zA-Z}.,_%])")
_GIVEN_WIDTH = re.compile(r"%[-+ #0.]*\*|\{[^{}]*\{[^{}]*\}")
_GROWING_FILTERS = ("replace", "join", "format", "indent", "batch", "wordwrap")
_PADDING_METHODS = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes", "translate"})
_PADDING_FILTERS = ("center", "slice", "random", "pprint")
_ENTITY_ATTRIBUTES = frozenset({*ENTITY_FIELDS, "gone", "owner_types"})
_TIMES = frozenset(name for name, term in ENTITY_FIELDS.items() if term.shape == "time")
_CHANGE_TIMES = frozenset(
    (kind.name, name)
    for kind in KINDS.values()
    for name, field in kind.fields.items()
    if field.type == "time"
)


@dataclass
class Rendering:
    escape: Callable[[str], str] | None
    variables: Mapping[str, Any]
    stopwatch: Stopwatch
    turns_left: int = MOST_LOOP_TURNS
    items: list[str] | None = None
    """If given, it collects the text of each value that is printed, a list's items one by one."""

    @cached_property
    def entities(self) -> list[Entity]:
        return [
            each["entity"] for each in self.variables.get("events") or [self.variables] if "entity" in each
        ]

    @cached_property
    def related(self) -> Mapping[tuple[str, str], Any]:
        return {key: value for entity in self.entities for key, value in entity.related.items()}

    def field_of(self, urn: str, name: str) -> Any:
        """A field of the entity that a reference names."""
        subject: Entity = self.variables["entity"]
        other = Entity(urn)
        if not needs_look_up(name, other.type):
            return subject.link(urn) if name == "url" else getattr(other, name)
        related = subject.related if (urn, name) in subject.related else self.related
        if (urn, name) not in related:
            raise jinja2.TemplateRuntimeError(
                f"`{name}` of {urn} was not looked up; only a reference that comes straight from "
                "`entity`, `event` or `change` has fields"
            )
        return related[urn, name]

    @cached_property
    def names(self) -> Mapping[str, str]:
        return {urn: name for entity in self.entities for urn, name in entity.names.items()}

    def name(self, urn: str) -> str:
        return self.names.get(urn) or (short_name(urn) if urn.startswith("urn:li:") else urn)


CURRENT: ContextVar[Rendering] = ContextVar("rendering")
"""The rendering that is under way. Jinja passes no context to the code that reads `x.field`."""


class Absent(jinja2.ChainableUndefined):
    """A field that this change lacks: it prints as nothing, and every test on it is false."""

    __slots__ = ()

    def __lt__(self, _: object) -> bool:  # type: ignore[override]
        return False

    __le__ = __gt__ = __ge__ = __lt__  # type: ignore[assignment]

    def __sub__(self, other: object) -> "Absent":  # type: ignore[override]
        """The time since an absent time is absent too."""
        return self if isinstance(other, datetime) else self._fail_with_undefined_error()

    __rsub__ = __sub__  # type: ignore[assignment]


def _bounded(value: Any) -> Any:
    if isinstance(value, Sized) and len(value) > LONGEST_OUTPUT:
        raise TooMuch(f"it makes a value longer than {LONGEST_OUTPUT:,}")
    return value


def _foresee(operation: str, *arguments: Any) -> None:
    """Refuse, before it is made, a text that one call would blow up."""
    texts = [each for each in arguments if isinstance(each, str)]
    size = 0
    if operation == "replace" and len(texts) > 2:
        size = texts[0].count(texts[1]) * len(texts[2])
    elif (
        operation in ("join", "wordwrap")
        and len(sized := [each for each in arguments if isinstance(each, Sized)]) > 1
    ):
        size = len(sized[0]) * len(sized[1])
    elif operation == "format" and texts:
        widths = [int(width[:12]) for width in _WIDTH.findall(texts[0])]
        size = LONGEST_OUTPUT + 1 if _GIVEN_WIDTH.search(texts[0]) else sum(widths)
    elif operation in ("indent", "batch") and len(arguments) > 1:
        width = arguments[1] if isinstance(arguments[1], int) else len(str(arguments[1]))
        size = width * (1 + str(arguments[0]).count("\n"))
    _bounded(range(min(size, LONGEST_OUTPUT + 1)))


def _foreseeing(name: str) -> Callable[..., Any]:
    original: Callable[..., Any] = FILTERS[name]
    passed = int(hasattr(original, "jinja_pass_arg"))

    @wraps(original)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        given = [list(each) if isinstance(each, Iterator) else each for each in arguments]
        _foresee(name, *given[passed:], *(value for key, value in keywords.items() if key != "attribute"))
        return original(*given, **keywords)

    return guarded


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+", "%"})

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        method = getattr(function, "__wrapped__", function)
        if isinstance(text := getattr(method, "__self__", None), str):
            arguments = tuple(list(each) if isinstance(each, Iterator) else each for each in arguments)
            _foresee(method.__name__.removesuffix("_map"), text, *arguments)
        return super().call(context, function, *arguments, **keywords)

    def call_filter(self, *arguments: Any, **keywords: Any) -> Any:
        """`map` comes here for each item, so it is a loop too."""
        CURRENT.get().stopwatch.check()
        return super().call_filter(*arguments, **keywords)

    def call_test(self, *arguments: Any, **keywords: Any) -> Any:
        """`select` and `reject` come here for each item."""
        CURRENT.get().stopwatch.check()
        return super().call_test(*arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _foresee("format", left)
        if operator == "*":
            for items, times in ((left, right), (right, left)):
                if isinstance(items, Sized) and isinstance(times, int):
                    _bounded(range(min(len(items) * times, LONGEST_OUTPUT + 1)))
        if operator in ("*", "**") and isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _WIDEST_NUMBER:
                raise TooMuch("it makes a number that is too large")
        return _bounded(super().call_binop(context, operator, left, right))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, Entity):
            return attr in _ENTITY_ATTRIBUTES
        return attr not in _PADDING_METHODS and super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A map's own key wins over a method of the same name, such as `values`."""
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return self._field(obj, attribute) if _is_ours(obj, attribute) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        is_ours = isinstance(argument, str) and _is_ours(obj, argument)
        return self._field(obj, argument) if is_ours else super().getitem(obj, argument)

    def _field(self, obj: str | Entity | Change, name: str) -> Any:
        if isinstance(obj, Change):
            return as_time(obj.fields.get(name)) or Absent(name=name)
        value = CURRENT.get().field_of(obj, name) if isinstance(obj, str) else obj.looked_up.get(name)
        return Absent(name=name) if value is None and name in _TIMES else value


def _is_ours(obj: Any, name: str) -> bool:
    """Whether it is a time or the field of a reference, which Jinja could not read as it stands."""
    if isinstance(obj, str):
        return obj.startswith("urn:li:") and name != "gone" and name in _ENTITY_ATTRIBUTES
    if isinstance(obj, Change):
        return (obj.kind, name) in _CHANGE_TIMES
    return isinstance(obj, Entity) and name in _TIMES


class _Metering(NodeTransformer):
    """Counts each loop's turns, and measures each value that is joined or computed."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _through("<counted>", node.iter)
        return node

    def visit_Concat(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        return _through("<bounded>", node)

    visit_Call = visit_Concat

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        self.generic_visit(node)
        node.node = _through("<bounded>", node.node)
        return node


def _through(name: str, node: Any) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


@pass_context
def _counted(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    rendering: Rendering = context[RENDERING]
    for item in items:
        rendering.turns_left -= 1
        if rendering.turns_left < 0:
            raise TooMuch(f"its loops turn more than {MOST_LOOP_TURNS:,} times")
        rendering.stopwatch.check()
        yield item


def _plain(value: Any) -> Any:
    if isinstance(value, Change | Entity):
        return value.to_json()
    if isinstance(value, jinja2.Undefined):
        return None
    return list(value) if isinstance(value, Iterable) else str(value)


def _to_json(value: Any) -> str:
    options = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS
    return orjson.dumps(value, default=_plain, option=options).decode()


def _as_text(value: Any, rendering: Rendering) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, jinja2.Undefined):
        return ""
    if isinstance(value, Change):
        return describe(value, rendering.name)
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d" if value.time() == time() else "%Y-%m-%d %H:%M:%S %Z")
    if isinstance(value, timedelta):
        return ("-" if value.days < 0 else "") + format_duration(abs(value).total_seconds())
    if isinstance(value, bool | dict):
        return _to_json(value)
    if isinstance(value, Iterable):
        rendering.stopwatch.check()
        return ", ".join(_as_text(item, rendering) for item in value)
    return as_text(value)


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, str | dict) or not isinstance(value, Iterable):
        return [] if value is None else [value]
    CURRENT.get().stopwatch.check()
    return [item for each in value for item in _flattened(each)]


def texts_of(value: Any, rendering: Rendering) -> list[str]:
    return [_as_text(item, rendering) for item in _flattened(value)]


@pass_context
def _finalize(context: Context, value: Any) -> str:
    rendering: Rendering = context[RENDERING]
    if rendering.items is not None:
        value = texts_of(value, rendering)
        rendering.items += value
    text = _as_text(value, rendering)
    return rendering.escape(text) if rendering.escape else text


@pass_context
def _name(context: Context, value: Any) -> Any:
    rendering: Rendering = context[RENDERING]
    if isinstance(value, str | Entity):
        return rendering.name(str(value))
    if isinstance(value, Change):
        return describe(value, rendering.name)
    rendering.stopwatch.check()
    return [_name(context, item) for item in value] if value and isinstance(value, Iterable) else value


ENVIRONMENT = _Sandbox(undefined=Absent, finalize=_finalize, optimized=False, trim_blocks=True)
for _filter in _PADDING_FILTERS:
    del ENVIRONMENT.filters[_filter]
ENVIRONMENT.filters.update({name: _foreseeing(name) for name in _GROWING_FILTERS})
del ENVIRONMENT.globals["lipsum"]
ENVIRONMENT.filters.update(
    {"tojson": _to_json, "name": _name, "as_list": _flattened, "<counted>": _counted, "<bounded>": _bounded}
)


def compile_tree(tree: nodes.Template) -> jinja2.Template:
    metered = _Metering().visit(tree)
    metered.set_environment(ENVIRONMENT)
    return ENVIRONMENT.from_string(metered)
