"""The conditions of a stored execution, judged again under the revision that matched it.

DataHub is not asked, because it may have changed since. What delivery looked up is not stored, so such a
condition has no verdict here, and the execution's own outcome says whether it held.
"""

from collections.abc import Iterator

from mcl_actions.delivery.store.history import Entry
from mcl_actions.errors import Refused
from mcl_actions.events.event import Event
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.match import Match
from mcl_actions.pipelines.findings import Finding, finding_of_if, findings
from mcl_actions.pipelines.native import NativePipeline


def conditions_of(pipeline: NativePipeline, entry: Entry, event: Event) -> Iterator[Finding]:
    """For the execution's first change."""
    entity, change = Entity(entry.entity, pipeline.ui_url), entry.changes[0]
    yield from findings(pipeline.rules, Facts(entity, event.provenance, change))
    for condition in pipeline.rules.ifs:
        verdict, actual = None, "not looked up"
        if condition.can_run_at_intake:
            try:
                verdict = bool(condition.survivors(Match(entity, event.provenance, tuple(entry.changes))))
                actual = str(verdict).lower()
            except Refused as error:
                actual = str(error)
        yield finding_of_if(condition, verdict, actual)
