"""The keys with which a pipeline keeps findings: `must`, `until`, `waive` and `publish`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from mcl_actions.changes.change import Change
from mcl_actions.documents.document import Document
from mcl_actions.filters.conditions import AllOf, AnyOf
from mcl_actions.filters.lists import tables_in
from mcl_actions.pipelines.criteria import Clause, Criteria, If


@dataclass(frozen=True, slots=True)
class Requirement:
    """One map of `must`."""

    tests: AllOf
    expression: If | None


@dataclass(frozen=True, slots=True)
class FileWaiver:
    where: Clause
    until: float
    reason: str


@dataclass(frozen=True, kw_only=True)
class Tracking:
    must: Sequence[Requirement] = ()
    """Meeting any one is enough. A pipeline that has them is a rule."""
    until: Criteria | None = None
    """What closes a finding. Of `where` it keeps only the tests on the URN, so that no closing is missed."""
    paired_on: tuple[str, ...] = ()
    waivers: Sequence[FileWaiver] = ()
    publish: bool = False
    wait: float = 0.0
    document: Document
    conditions: str = ""
    """A hash of all that decides a verdict. It stays through edits to anything else."""

    def identity_of(self, change: Change) -> str:
        return repr([change.fields.get(name) for name in self.paired_on])

    @cached_property
    def clauses(self) -> list[Clause]:
        must = Clause("must", AnyOf([each.tests for each in self.must]), self.document)
        return [must, *(each.where for each in self.waivers)]

    @cached_property
    def ifs(self) -> list[If]:
        return [each.expression for each in self.must if each.expression]

    @property
    def tables(self) -> set[str]:
        """The lookup tables that it reads."""
        leaves = (leaf for each in self.clauses for leaf in each.condition.leaves())
        return tables_in(leaves).union(*(each.expression.usage.tables for each in self.ifs))

    @cached_property
    def look_ups(self) -> frozenset[str]:
        of_clauses = (each.condition.look_ups for each in self.clauses)
        return frozenset().union(*of_clauses, *(each.look_ups for each in self.ifs))


def urn_of_test(pipeline: str) -> str:
    """What stands for a rule in DataHub, with `publish`."""
    return f"urn:li:test:mcl-actions-{quote(pipeline)}"
