"""Templates and `if` expressions: sandboxed Jinja, checked at load."""

import copy
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Protocol

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from mcl_actions.documents.mistakes import Mistake, Mistakes, quoted
from mcl_actions.errors import Refused
from mcl_actions.filters.entity import Match
from mcl_actions.templates.lookup import Lookup
from mcl_actions.templates.sandbox import (
    CURRENT,
    ENVIRONMENT,
    LONGEST_OUTPUT,
    RENDERING,
    Rendering,
    compile_tree,
)
from mcl_actions.templates.time_limit import TimeLimit, TooMuch
from mcl_actions.templates.usage import usage_of

LONGEST_SOURCE = 20_000


class _Group(Protocol):
    @property
    def value(self) -> str | None: ...


class Firing(Protocol):
    """As much of an execution as a template sees. It may also have `steps` and `score`."""

    @property
    def matches(self) -> Sequence[Match]: ...

    @property
    def digest(self) -> _Group | None: ...


def match_variables(match: Match) -> dict[str, Any]:
    event, finding = match.event, match.finding
    return {
        "entity": match.entity,
        "event": {
            "actor": event.actor,
            "actor_groups": match.entity.looked_up.get("actor_groups", []),
            "origin": event.origin,
            "run_id": event.run_id,
            "time": event.time,
            "aspect": event.aspect,
        },
        "change": match.changes[0] if match.changes else None,
        "changes": match.changes,
        "now": match.entity.now or datetime.now(UTC),
        "finding": finding
        and finding.to_json()
        | {
            "stage": finding.stage,
            "opened_at": finding.opened_at,
            "pipeline": finding.pipeline,
            "entity": match.entity,
        },
    }


def variables(execution: Firing) -> dict[str, Any]:
    """In a digest, `entity`, `event` and `change` are the first event's, and `changes` holds all."""
    events = [match_variables(match) for match in execution.matches]
    return events[0] | {
        "changes": [change for match in execution.matches for change in match.changes],
        "events": events,
        "count": len(events),
        "group": execution.digest.value if execution.digest else None,
        "steps": getattr(execution, "steps", {}),
        "score": getattr(execution, "score", ()),
        "findings": [each["finding"] for each in events if each["finding"]],
    }


def _is_one_expression(tree: nodes.Template) -> bool:
    match tree.body:
        case [nodes.Output(nodes=parts)]:
            shown = [part for part in parts if not isinstance(part, nodes.TemplateData) or part.data.strip()]
            return len(shown) == 1 and not isinstance(shown[0], nodes.TemplateData)
    return False


class _Jinja:
    """A pydantic field type. Building one raises `Mistakes`; using one raises `Refused`."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._time_limit = TimeLimit()
        if len(source) > LONGEST_SOURCE:
            raise Mistakes([Mistake((), f"this is longer than {LONGEST_SOURCE:,} characters")])
        try:
            tree = self.tree = self._parse()
            self.usage = usage_of(tree)
            self._lookup = Lookup(tree, self.usage)
            self._is_one_expression = _is_one_expression(tree)
            if self.usage.mistakes:
                raise Mistakes(self.usage.mistakes)
            self._compiled = None if self.is_constant else compile_tree(tree)
        except jinja2.TemplateSyntaxError as error:
            raise Mistakes([Mistake((), f"Jinja cannot read this: {error.message}")]) from None
        except (RecursionError, SyntaxError, MemoryError):
            raise Mistakes([Mistake((), "this is nested too deeply for Jinja")]) from None

    @property
    def is_constant(self) -> bool:
        return False

    def _parse(self) -> nodes.Template:
        return ENVIRONMENT.parse(self.source)

    def _run(
        self,
        values: Mapping[str, Any],
        escape: Callable[[str], str] | None = None,
        items: list[str] | None = None,
    ) -> str:
        if self._compiled is None:
            return self.source
        rendering = Rendering(escape, values, self._time_limit.start(), items=items)
        scope = {
            **ENVIRONMENT.globals,
            "lookup": self._lookup.row,
            **values,
            RENDERING: rendering,
        }
        parts, length = [], 0
        token = CURRENT.set(rendering)
        try:
            for part in self._compiled.root_render_func(self._compiled.new_context(scope, shared=True)):
                parts.append(part)
                if (length := length + len(part)) > LONGEST_OUTPUT:
                    raise TooMuch(f"its text is longer than {LONGEST_OUTPUT:,} characters")
            rendering.stopwatch.stop()
        except Exception as error:
            if isinstance(error, TooMuch):
                self._time_limit.tighten()
            raise Refused(f"{quoted(self.source)} failed: {str(error) or type(error).__name__}") from error
        finally:
            CURRENT.reset(token)
        return "".join(parts)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.source == self.source

    def __hash__(self) -> int:
        return hash(self.source)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def validate(value: object) -> _Jinja:
            if isinstance(value, cls):
                return value
            if not isinstance(value, str | int | float):
                raise ValueError("this needs text" if value is None else "write one text here")
            return cls(str(value).lower() if isinstance(value, bool) else str(value))

        return core_schema.no_info_plain_validator_function(
            validate,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda value: value.source),
        )


class Template(_Jinja):
    """Text with `{{ fields }}` in it."""

    @property
    def is_constant(self) -> bool:
        return not any(opener in self.source for opener in ("{{", "{%", "{#"))

    def render(
        self, subject: Firing | Mapping[str, Any], *, escape: Callable[[str], str] | None = None, **extra: Any
    ) -> str:
        """`escape` is applied to each interpolated value, and not to the author's own text.

        `extra` replaces variables, as a write to each column replaces `change`.
        """
        if self._compiled is None:
            return self.source
        values = subject if isinstance(subject, Mapping) else variables(subject)
        return self._run({**values, **extra} if extra else values, escape)

    def values(self, subject: Firing | Mapping[str, Any], **extra: Any) -> list[str]:
        """Each item, if the template is one expression that gives a list; else its one text.

        They are stripped, and those that are empty or repeated are left out.
        """
        texts: list[str] = []
        if self._is_one_expression:
            values = subject if isinstance(subject, Mapping) else variables(subject)
            self._run({**values, **extra}, items=texts)
        else:
            texts.append(self.render(subject, **extra))
        return list(dict.fromkeys(filter(None, map(str.strip, texts))))


class Expression(_Jinja):
    """The value of an `if`, with or without `{{ }}` around it."""

    def _parse(self) -> nodes.Template:
        text = self.source.strip()
        if text.startswith("{{") and text.endswith("}}"):
            text = text[2:-2]
        parser = Parser(ENVIRONMENT, text, state="variable")
        test = parser.parse_expression()
        if not parser.stream.eos:
            found = parser.stream.current.value
            advice = "to compare, write ==" if found == "=" else "`if` takes one expression"
            parser.fail(f"unexpected '{found}'; {advice}")
        yes = nodes.Output([nodes.TemplateData("y")])
        return nodes.Template([nodes.If(test, [yes], [], [])]).set_lineno(1)  # type: ignore[return-value]

    def holds(self, values: Mapping[str, Any]) -> bool:
        return bool(self._run(values))

    def variant(self, tree: nodes.Template) -> "Expression":
        """Another that is made of pieces of this one's tree, and has its tables."""
        other = copy.copy(self)
        other._compiled = compile_tree(tree.set_lineno(1))  # type: ignore[arg-type]
        return other

    def output(self, values: Mapping[str, Any]) -> str:
        return self._run(values)
