"""A step of a pipeline that is written in our own YAML, and what its templates read."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from mcl_actions.actions.messages.targets import fields_read
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Place
from mcl_actions.pipelines.criteria import If
from mcl_actions.pipelines.pipeline import Step
from mcl_actions.templates.template import Template
from mcl_actions.templates.usage import Usage


@dataclass(frozen=True, slots=True)
class NativeStep(Step):
    only_if: If | None
    place: Place
    after: float = 0.0
    every: float | None = None
    is_on_close: bool = False

    @property
    def look_ups(self) -> set[str]:
        approvers = self.approval.written.by if self.approval else []
        of_templates = (template.usage.look_ups for template in templates_in([self.action, approvers]))
        return set(self.action.looks_up).union(
            fields_read(approvers), *of_templates, self.only_if.look_ups if self.only_if else ()
        )

    @property
    def reads_a_table(self) -> bool:
        return any(template.usage.tables for template in templates_in(self.action))

    def written_in(self, document: Document) -> str:
        """Its keys and values, as text that does not depend on how the file is laid out."""
        written = document.data
        for part in self.place[:-1]:
            written = written[part]
        return json.dumps(written, sort_keys=True, default=str)

    def usages(self, document: Document) -> Iterator[tuple[Place, Usage]]:
        """What its `if` and each of its templates read, and where they are written."""
        if self.only_if:
            yield self.only_if.place, self.only_if.expression.usage
        for template in templates_in(self.action):
            places = (place for place, text in document.texts(self.place) if text == template.source)
            yield next(places, self.place), template.usage
        for template in templates_in(self.approval and self.approval.written):
            yield (*self.place[:-1], "approve"), template.usage


def templates_in(value: object) -> Iterator[Template]:
    if isinstance(value, Template):
        yield value
    elif isinstance(value, BaseModel | Mapping | list | tuple | set | frozenset):
        fields = vars(value) if isinstance(value, BaseModel) else value
        for item in fields.values() if isinstance(fields, Mapping) else fields:
            yield from templates_in(item)
