"""Puts an engine's pipelines in force in the store, beside other workers whose files may differ.

A version that the store has never seen is an edit, and takes effect at once. Anything else, such as an older
version or an absence, takes effect only once no living worker's files call for what is in force.
"""

import math
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mcl_actions.findings import publishing, registering, reports
from mcl_actions.findings.judging import tracking_of
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.runtime import undecodable
from mcl_actions.runtime.program import Program
from mcl_actions.store import admission, ids, renaming, scopes, workers
from mcl_actions.store.findings import rules
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.renaming import PipelineNames
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.definition import apart_from_its_name


class InForce(NamedTuple):
    names: PipelineNames
    rules: list[Rule]
    next_report_at: float = math.inf
    held: int = 0
    """How many unfinished executions it has suspended, because their pipelines no longer run."""


@dataclass(frozen=True, slots=True)
class Deployment:
    scope: str
    dry_run: bool
    is_worker: bool
    """Otherwise it is a command, which changes nothing under a worker."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def _rules_scope(self) -> str:
        return ids.live_scope(self.scope) or self.scope

    def load(self, tx: Transaction, program: Program) -> InForce:
        definitions = {pipeline.revision: pipeline.definition for pipeline in program.pipelines}
        edited = definitions.keys() - admission.known_revisions(tx, definitions)
        admission.remember(tx, definitions | {undecodable.REVISION: undecodable.DEFINITION})
        in_force = self.reassert(tx, program, edited)
        if not self.is_worker and workers.others(tx, self.token, self.scope):
            return in_force
        return in_force._replace(held=scopes.enforce_pipelines(tx, self.scope, program.running))

    def reassert(self, tx: Transaction, program: Program, edited: Collection[str] = ()) -> InForce:
        """`edited` are the revisions that are new to the store."""
        if program.rules is None:
            return InForce(renaming.load(tx), [])
        stored = rules.load_to_change(tx, self._rules_scope)
        others = workers.others(tx, self.token, self._rules_scope)
        if others and not self.is_worker:
            return InForce(renaming.load(tx), stored)
        others = others or workers.Runs()
        names = PipelineNames()
        if not self.dry_run:
            names = renaming.carry_over(tx, _former_names(tx, program, stored), others.names)
        backed = self._register(tx, program, names, edited, others)
        if self.is_worker and not self.dry_run:
            runs = workers.Runs({each.name for each in program.pipelines}, backed)
            workers.announce(tx, self.token, self.scope, runs)
        next_report_at = math.inf
        if self.scope == self._rules_scope:  # A run on a file leaves them to the worker.
            own = [each for each in program.pipelines if isinstance(each, NativePipeline)]
            next_report_at = reports.start_due(tx, own, names, self.scope, dry_run=self.dry_run)
        return InForce(names, rules.load(tx, self._rules_scope), next_report_at)

    def _register(
        self,
        tx: Transaction,
        program: Program,
        names: PipelineNames,
        edited: Collection[str],
        others: workers.Runs,
    ) -> set[str]:
        """Returns the versions that its files call for."""
        stored = {rule.number: rule for rule in rules.load(tx, self._rules_scope)}
        keeping = [each for each in program.rules or () if each.name not in names.waiting]
        wanted = registering.called_for(
            list(stored.values()), keeping, names, self._rules_scope, tx.now, dry_run=self.dry_run
        )
        gone = []
        if self.scope == ids.LIVE:
            every_name = {each.name for each in program.pipelines}
            gone = registering.without_files(
                list(stored.values()), {each.name for each in keeping}, every_name, tx.now
            )

        changed = []
        for rule in (*wanted, *gone):
            old = stored.get(rule.number)
            is_edited = rule in wanted and wanted[rule].revision in edited
            if rule != old and (old is None or is_edited or _version_of(old) not in others.rules):
                changed.append(rule)
        rules.save(tx, changed)
        in_force = {rule.revision for rule in stored.values() if rule.state == "active"}
        for rule in changed:
            is_new = rule.state == "active" and rule.revision not in in_force
            if is_new and not rule.dry_run and tracking_of(wanted[rule]).publish:
                publishing.define_test(tx, self.scope, wanted[rule], rule.original_name)
        return set(map(_version_of, wanted))


def _version_of(rule: Rule) -> str:
    return f"{rule.number} {rule.version}"


def _former_names(tx: Transaction, program: Program, stored: Sequence[Rule]) -> dict[str, Sequence[str]]:
    """Those that are written, and that of a vanished rule from which a new one differs only in its name."""
    formerly = {each.name: each.formerly for each in program.pipelines}
    claimed = {*formerly, *(name for names in formerly.values() for name in names)}
    known = {rule.pipeline for rule in stored}
    new = [each for each in program.rules or () if each.name not in known and not each.formerly]
    if not new:
        return formerly
    vanished = {
        rule.pipeline: apart_from_its_name(admission.definition_of(tx, rule.revision))
        for rule in stored
        if rule.pipeline not in claimed and rule.state != "removed"
    }
    for pipeline in new if vanished else ():
        substance = apart_from_its_name(pipeline.definition)
        same = next((name for name, other in vanished.items() if other == substance), None)
        if same:
            formerly[pipeline.name] = [same]
            del vanished[same]
    return formerly
