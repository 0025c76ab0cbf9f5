"""The values that some fields can have, so that a pattern which matches none of them is warned of."""

from mcl_actions.changes.aspects import KEYS
from mcl_actions.changes.kinds import KINDS
from mcl_actions.events.event import TIMESERIES_ASPECTS
from mcl_actions.filters.mistakes import nearest, quoted


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CHOICES = {
    "origin": _split("ui ingestion api self"),
    "op": _split("add remove replace"),
    "level": _split("task flow"),
    "result": _split("SUCCESS FAILURE ERROR"),
    "data_type": _split("boolean fixed string bytes number date time enum null map array union record"),
    "env": _split("PROD DEV TEST QA UAT EI PRE STG NON_PROD CORP RVW PRD TST SIT SBX SANDBOX CERT"),
    "type": tuple(sorted(aspect.removesuffix("Key") for aspect in KEYS)),
    "aspect": (
        *sorted({aspect for kind in KINDS.values() for aspect in kind.aspects or ()} | TIMESERIES_ASPECTS),
        *_split("browsePaths browsePathsV2 container dataPlatformInstance forms institutionalMemory"),
        *_split("corpUserEditableInfo groupMembership siblings subTypes viewProperties"),
        *_split("dataHubExecutionRequestInput dataHubExecutionRequestResult dataHubExecutionRequestSignal"),
    ),
}


def near_miss(name: str, field: str) -> str | None:
    """A custom aspect or a flow's cluster can have any name, so only a near miss is worth a warning."""
    choices = CHOICES[field]
    meant = nearest(name, choices, likeness=0.88)
    if field == "env":
        meant = meant or next((choice for choice in choices if name.upper().startswith(choice)), None)
    return (
        f"{quoted(name)} is not a usual {field}; did you mean '{meant}'?" if meant and meant != name else None
    )
