"""What happens to an entity: its life, its incidents, its runs and its assertions."""

from mcl_actions.changes.aspect_update import AspectUpdate, Found, Json, flag, text
from mcl_actions.events.event import iso_time

_ASSERTION_KINDS = {"SUCCESS": "assertion.passed", "FAILURE": "assertion.failed", "ERROR": "assertion.failed"}
_RUN_KINDS = {"SUCCESS": "run.succeeded", "FAILURE": "run.failed"}
_INCIDENT_KINDS = {"ACTIVE": "incident.raised", "RESOLVED": "incident.resolved"}
_SUSPENDED = frozenset({"SUSPENDED", "DEACTIVATED", "DEPROVISIONED", "DISABLED", "INACTIVE"})
_COUNTS = {"unexpectedCount": "unexpected", "missingCount": "missing", "rowCount": "rows"}


def existence(update: AspectUpdate) -> Found:
    if update.event.change_type == "DELETE":
        yield "entity.deleted", {}
    elif not update.rewritten:
        yield "entity.created", {}


def status(update: AspectUpdate) -> Found:
    removed = flag(update.after, "removed")
    if removed != flag(update.before, "removed"):
        yield "entity.removed" if removed else "entity.restored", {}


def deprecation(update: AspectUpdate) -> Found:
    deprecated = flag(update.after, "deprecated")
    if deprecated != flag(update.before, "deprecated"):
        fields = {name: text(update.after, name) for name in ("note", "replacement")}
        fields["decommission"] = _time(update.after, "decommissionTime")
        yield "entity.deprecated" if deprecated else "entity.undeprecated", fields


def departure(update: AspectUpdate) -> Found:
    """The account must have been known as active: a first import brings in former staff too."""
    event, before, after = update.event, update.before, update.after
    if event.entity_type != "corpuser":
        return
    match event.aspect:
        case "corpUserInfo":
            reason, left = "deactivated", before.get("active") is True and after.get("active") is False
        case "corpUserStatus":
            was, now = ((text(each, "status") or "").upper() in _SUSPENDED for each in (before, after))
            reason, left = "suspended", update.rewritten and now and not was
        case "status":
            reason, left = "removed", flag(after, "removed") and not flag(before, "removed")
        case _:
            reason, left = "deleted", event.change_type == "DELETE"
    if left:
        yield "user.deactivated", {"reason": reason}


def incident(update: AspectUpdate) -> Found:
    before, after = ((aspect.get("status") or {}).get("state") for aspect in (update.before, update.after))
    if before != after and after in _INCIDENT_KINDS:
        title = text(update.after, "title") or text(update.after, "description")
        fields = {"incident": update.event.urn, "title": title, "priority": update.after.get("priority")}
        yield _INCIDENT_KINDS[after], fields


def run(update: AspectUpdate) -> Found:
    """The event names neither the job nor its level: `resolve_subject` looks them up."""
    report = update.after
    kind = _RUN_KINDS.get((report.get("result") or {}).get("type", ""))
    if kind and report.get("status") != "STARTED":
        fields = {
            "run": update.event.urn,
            "level": None,
            "attempt": report.get("attempt"),
            "url": text(report, "externalUrl"),
            "ran_at": _time(report, "timestampMillis"),
        }
        yield kind, fields


def assertion(update: AspectUpdate) -> Found:
    result = update.after.get("result") or {}
    if kind := _ASSERTION_KINDS.get(result.get("type", "")):
        fields = {
            "assertion": update.event.urn,
            "check": None,
            "result": result["type"],
            "message": _assertion_message(result),
            "url": text(result, "externalUrl"),
            "ran_at": _time(update.after, "timestampMillis"),
        }
        if kind == "assertion.failed":
            fields["severity"] = text(result, "severity")
        yield kind, fields


def _time(holder: Json, name: str) -> str | None:
    """Clients write 0 for no time."""
    milliseconds = holder.get(name)
    if milliseconds is not None and not isinstance(milliseconds, int):
        raise TypeError(f"`{name}` is not a time in milliseconds")
    return iso_time(milliseconds) if milliseconds else None


def _assertion_message(result: Json) -> str | None:
    """There is no field for it, so each tool leaves its words somewhere else."""
    error = result.get("error") or {}
    details = {**(result.get("nativeResults") or {}), **(error.get("properties") or {})}
    if message := text(details, "message") or text(error, "type"):
        return message
    facts = [f"{result[name]} {word}" for name, word in _COUNTS.items() if result.get(name) is not None]
    facts += [f"{name}: {value}" for name, value in sorted(details.items())]
    return ", ".join(facts) or None
