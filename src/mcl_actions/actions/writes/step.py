"""What the built-in write actions share: a `target`, `force`, and templates rendered for each change."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from mcl_actions.actions.action import Effect, Execution
from mcl_actions.actions.writes.resolving import REFERENCE_TYPES
from mcl_actions.actions.writes.targets import (
    AssetsTarget,
    DownstreamTarget,
    EntityTarget,
    Spots,
    Target,
    column_of,
)
from mcl_actions.actions.writes.write import ON_COLUMNS, Write
from mcl_actions.actions.writes.write_action import WritesToDataHub, refusal, write_effect
from mcl_actions.changes.change import Change
from mcl_actions.datahub.ledger import Facet
from mcl_actions.datahub.metadata_model import AnyText
from mcl_actions.templates.template import Template

Wanted = list[dict[str, Any]]
"""The `key`, `value` and `role` of each write."""


def _not_blank(template: Template) -> Template:
    if not template.source.strip():
        raise ValueError("this must not be empty")
    return template


Text = Annotated[Template, AfterValidator(_not_blank)]


@dataclass(frozen=True, slots=True)
class Render:
    """Fills in a step's templates for one change. With no execution, what is not constant is `AnyText`."""

    execution: Execution | None = None
    change: Change | None = None

    @property
    def time(self) -> datetime:
        return self.execution.event.time if self.execution else datetime.now(UTC)

    def text(self, template: Template | None) -> str:
        if template is None:
            return ""
        if self.execution is None:
            return template.source.strip() if template.is_constant else AnyText("{{ … }}")
        return template.render(self.execution, change=self.change).strip()

    def each(self, template: Template) -> list[str]:
        """One text for each item of a list."""
        return (
            template.values(self.execution, change=self.change) if self.execution else [self.text(template)]
        )


class WriteStep(WritesToDataHub):
    facet: ClassVar[Facet]

    target: EntityTarget = "entity"
    """`entity`, `{assets: {where}}` or `{downstream: {hops, where}}`."""
    force: bool = False
    """Override what a person chose."""

    @abstractmethod
    def wanted(self, render: Render) -> Wanted:
        """Nothing where a template came out empty."""

    @property
    def takes_back(self) -> bool:
        wanted = self.wanted(Render())
        return bool(wanted) and not self.force and all(each.get("value", True) is None for each in wanted)

    async def plan(self, execution: Execution) -> list[Effect]:
        writes: dict[object, Write] = {}
        cut_short = None
        for match in execution.matches:
            one = replace(execution, matches=(match,))
            found: dict[str, Spots] = {}
            for change in match.changes or [None]:  # A finding may have none.
                column = column_of(change) if self._follows_columns else ""
                if column not in found:
                    found[column] = await self._spots(one, column)
                cut_short = cut_short or found[column].cut_short
                for wanted in self.wanted(Render(one, change)) if found[column].spots else ():
                    for urn, path in found[column].spots:
                        write = self._write(urn, path, wanted)
                        writes.setdefault(write.slot, write)
        effects = [write_effect(execution, write) for write in writes.values()]
        return [*effects, refusal(cut_short)] if cut_short else effects

    def sketch(self, entity_type: str) -> list[Write]:
        """Its writes to an entity of this type, as far as they are known before there is an event."""
        urn, column = f"urn:li:{entity_type}:any", "any" if str(self.target) == "column" else ""
        return [self._write(urn, column, wanted) for wanted in self.wanted(Render())]

    def references(self) -> list[tuple[str, str]]:
        name = getattr(self, self.facet, None)
        if self.facet in REFERENCE_TYPES and isinstance(name, Template) and name.is_constant:
            return [(REFERENCE_TYPES[self.facet], name.source)]
        return []

    def writes_columns(self) -> bool:
        return self.facet in ON_COLUMNS and self._follows_columns

    @property
    def _follows_columns(self) -> bool:
        return self.target != "entity" and not isinstance(self.target, AssetsTarget)

    async def _spots(self, execution: Execution, column: str) -> Spots:
        urn = execution.entity.urn
        if isinstance(self.target, DownstreamTarget):
            return await self.target.downstream.spots(execution.catalogue, urn, column)
        if isinstance(self.target, AssetsTarget):
            return await self.target.assets.spots(execution.catalogue, urn)
        return Spots([(urn, column)] if column or self.target == "entity" else [])

    def _write(self, urn: str, column: str, wanted: dict[str, Any]) -> Write:
        column = column if self.facet in ON_COLUMNS else ""
        return Write(urn, self.facet, column=column, force=self.force, **wanted)


class ColumnWriteStep(WriteStep):
    target: Target = "entity"  # type: ignore[assignment]
    """`entity`, `column` (each one that changed), `{assets: {where}}` or `{downstream: {hops, where}}`."""
