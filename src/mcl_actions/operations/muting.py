"""Finds out whether a mute would cover anything, before someone relies on it."""

from collections.abc import Collection
from dataclasses import dataclass

from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.mistakes import unknown
from mcl_actions.store import history
from mcl_actions.store.mutes import Mute
from mcl_actions.store.sql import Transaction

_LOOKED_AT = 500
_MOST_OFFERED = 8


@dataclass(frozen=True, slots=True)
class MuteWarning:
    text: str
    is_likely_slip: bool = True
    """False for an entity of which nothing is known, since one may be muted ahead of its first event."""
    entities: Collection[str] = ()
    """What may have been meant instead."""


def plain_part(glob: str | None) -> str:
    """Its longest stretch without a wildcard."""
    return max((glob or "").replace("?", "*").split("*"), key=len)


def check_mute(
    tx: Transaction,
    pipelines: Collection[str],
    pipeline: str | None,
    entity: str | None,
    named: Collection[str],
) -> MuteWarning | None:
    """`named` are the entities whose names in DataHub hold the `plain_part` of `entity`."""
    mute = Mute(0, pipeline, entity, 0.0, "")
    if pipeline and not any(map(mute.covers_pipeline, pipelines)):
        return MuteWarning(unknown(pipeline, "a pipeline", pipelines))
    if not (part := plain_part(entity)):
        return None
    urns = {each.entity for each in history.page(tx, history.Search(entity=part), most=_LOOKED_AT)}
    if any(map(mute.covers_entity, [*urns, *named])):
        return None
    if urns:
        names = sorted({Urn.lenient(urn).name for urn in urns})[:_MOST_OFFERED]
        text = f"'{entity}' is no entity's whole name, but is part of {', '.join(names)}"
        return MuteWarning(text, entities=[*names, *_others(named, urns), f"*{part}*"])
    if meant := _others(named, urns):
        text = f"'{entity}' is in no URN, which is what a mute goes by; did you mean {' or '.join(meant)}?"
        return MuteWarning(text, entities=meant)
    return MuteWarning(f"no execution so far is about '{entity}', so check its spelling", False)


def _others(named: Collection[str], offered: Collection[str]) -> list[str]:
    return [urn for urn in named if urn not in offered][:_MOST_OFFERED]
