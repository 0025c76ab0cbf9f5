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
    """False for an entity of which history knows nothing, since one may be muted ahead of its first event."""
    entities: Collection[str] = ()
    """What may have been meant instead."""


def check_mute(
    tx: Transaction, pipelines: Collection[str], pipeline: str | None, entity: str | None
) -> MuteWarning | None:
    mute = Mute(0, pipeline, entity, 0.0, "")
    if pipeline and not any(map(mute.covers_pipeline, pipelines)):
        return MuteWarning(unknown(pipeline, "a pipeline", pipelines))
    if not (part := max((entity or "").replace("?", "*").split("*"), key=len)):
        return None
    urns = {each.entity for each in history.page(tx, history.Search(entity=part), most=_LOOKED_AT)}
    if any(map(mute.covers_entity, urns)):
        return None
    if not urns:
        return MuteWarning(f"no execution so far is about '{entity}', so check its spelling", False)
    names = sorted({Urn.lenient(urn).name for urn in urns})[:_MOST_OFFERED]
    text = f"'{entity}' is no entity's whole name, but is part of {', '.join(names)}"
    return MuteWarning(text, entities=[*names, f"*{part}*"])
