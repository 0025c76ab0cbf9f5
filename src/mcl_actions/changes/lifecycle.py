"""What happens to an entity: its life, its incidents, its runs and its assertions."""

from mcl_actions.changes.revision import Found, Json, Revision, flag, text

_ASSERTION_KINDS = {"SUCCESS": "assertion.passed", "FAILURE": "assertion.failed", "ERROR": "assertion.failed"}
_RUN_KINDS = {"SUCCESS": "run.succeeded", "FAILURE": "run.failed"}
_INCIDENT_KINDS = {"ACTIVE": "incident.raised", "RESOLVED": "incident.resolved"}
_COUNTS = {"unexpectedCount": "unexpected", "missingCount": "missing", "rowCount": "rows"}


def existence(revision: Revision) -> Found:
    if revision.event.change_type == "DELETE":
        yield "entity.deleted", {}
    elif not revision.rewritten:
        yield "entity.created", {}


def status(revision: Revision) -> Found:
    removed = flag(revision.after, "removed")
    if removed != flag(revision.before, "removed"):
        yield "entity.removed" if removed else "entity.restored", {}


def deprecation(revision: Revision) -> Found:
    deprecated = flag(revision.after, "deprecated")
    if deprecated != flag(revision.before, "deprecated"):
        fields = {name: text(revision.after, name) for name in ("note", "replacement")}
        yield "entity.deprecated" if deprecated else "entity.undeprecated", fields


def incident(revision: Revision) -> Found:
    before, after = (
        (aspect.get("status") or {}).get("state") for aspect in (revision.before, revision.after)
    )
    if before != after and after in _INCIDENT_KINDS:
        title = text(revision.after, "title") or text(revision.after, "description")
        fields = {"incident": revision.event.urn, "title": title, "priority": revision.after.get("priority")}
        yield _INCIDENT_KINDS[after], fields


def run(revision: Revision) -> Found:
    """The event names neither the job nor its level: `resolve_subject` looks them up."""
    report = revision.after
    kind = _RUN_KINDS.get((report.get("result") or {}).get("type", ""))
    if kind and report.get("status") != "STARTED":
        url = text(report, "externalUrl")
        yield kind, {"run": revision.event.urn, "level": None, "attempt": report.get("attempt"), "url": url}


def assertion(revision: Revision) -> Found:
    result = revision.after.get("result") or {}
    if kind := _ASSERTION_KINDS.get(result.get("type", "")):
        fields = {
            "assertion": revision.event.urn,
            "result": result["type"],
            "message": _assertion_message(result),
            "url": text(result, "externalUrl"),
        }
        yield kind, fields


def _assertion_message(result: Json) -> str | None:
    """There is no field for it, so each tool leaves its words somewhere else."""
    error = result.get("error") or {}
    details = {**(result.get("nativeResults") or {}), **(error.get("properties") or {})}
    if message := text(details, "message") or text(error, "type"):
        return message
    facts = [f"{result[name]} {word}" for name, word in _COUNTS.items() if result.get(name) is not None]
    facts += [f"{name}: {value}" for name, value in sorted(details.items())]
    return ", ".join(facts) or None
