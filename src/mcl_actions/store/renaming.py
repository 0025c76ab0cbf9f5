"""Renamed pipelines.

Ids and keys stay derived from a pipeline's original name, so its tickets, threads, incidents and `once_per`
go on. Wherever the name itself is stored, it is replaced by the new one.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import func, select, update

from mcl_actions.store import ids
from mcl_actions.store.findings import findings, rules, scores
from mcl_actions.store.sql import Transaction, among, select_fields
from mcl_actions.store.tables import effects, executions, ledger, mutes, names


class _Name(NamedTuple):
    name: str
    original_name: str
    is_current: bool
    """Whether what the pipeline has stored is under this name."""


class PipelineNames(NamedTuple):
    originals: Mapping[str, str] = {}
    """By name, for the pipelines that have had more than one."""
    waiting: Collection[str] = ()
    """New names that take nothing over yet, because another worker still runs the old one."""

    def original_of(self, name: str) -> str:
        return self.originals.get(name, name)


def load(tx: Transaction) -> PipelineNames:
    return PipelineNames({each.name: each.original_name for each in _stored(tx).values()})


def carry_over(
    tx: Transaction, formerly: Mapping[str, Sequence[str]], running_elsewhere: Collection[str]
) -> PipelineNames:
    """`formerly` has every pipeline of a workspace, with the earlier names that it claims."""
    stored = _stored(tx)
    known = dict(stored)
    _part_reused_names(known, formerly.keys(), tx.now)
    for name, former_names in formerly.items():
        for former in former_names:
            _join(known, name, former)
    waiting = []
    for name in formerly.keys() & known.keys():
        holders = [each for each in _of_one_pipeline(known, name) if each.is_current and each.name != name]
        if any(each.name in running_elsewhere for each in holders):
            waiting.append(name)
            continue
        for holder in holders:
            _rename(tx, holder.name, name)
            known[holder.name] = holder._replace(is_current=False)
        known[name] = known[name]._replace(is_current=True)
    tx.upsert(names, [each._asdict() for each in known.values() if each != stored.get(each.name)])
    return PipelineNames({each.name: each.original_name for each in known.values()}, waiting)


def _stored(tx: Transaction) -> dict[str, _Name]:
    return {row.name: _Name(*row) for row in tx.execute(select_fields(_Name, names))}


def _of_one_pipeline(known: Mapping[str, _Name], name: str) -> list[_Name]:
    return [each for each in known.values() if each.original_name == known[name].original_name]


def _part_reused_names(known: dict[str, _Name], in_use: Collection[str], now: float) -> None:
    """A name that comes back beside its successor is another pipeline, and must share no keys with it."""
    for name in sorted(known.keys() & set(in_use)):
        rivals = [each for each in _of_one_pipeline(known, name) if each.name in in_use and each.name != name]
        if rivals and not known[name].is_current:
            known[name] = _Name(name, f"{name} {now}", is_current=True)


def _join(known: dict[str, _Name], name: str, former: str) -> None:
    old = known.setdefault(former, _Name(former, former, is_current=True))
    if name not in known:
        known[name] = _Name(name, old.original_name, is_current=False)
    for each in _of_one_pipeline(known, former):
        known[each.name] = each._replace(original_name=known[name].original_name)


def _rename(tx: Transaction, old: str, new: str) -> None:
    of_old = executions.c.pipeline == old
    for table, chosen in (
        (effects, among(effects.c.execution, select(executions.c.seq).where(of_old))),
        (executions, of_old),
    ):
        without_name = func.substr(table.c.queue, 1, func.length(table.c.queue) - len(old))
        tx.execute(update(table).where(chosen).values(queue=without_name.concat(new)))
    for table in (executions, ledger, mutes):
        tx.execute(update(table).where(table.c.pipeline == old).values(pipeline=new))

    stored = rules.load(tx, ids.LIVE)
    taken = {rule.dry_run for rule in stored if rule.pipeline == new}
    for rule in stored:
        if rule.pipeline == old and rule.dry_run not in taken:
            rules.save(tx, [rule._replace(pipeline=new)])
            findings.rename(tx, rule, new)
    if not taken:
        scores.rename(tx, ids.LIVE, old, new)
