"""How `executions` prints history."""

import base64
from collections.abc import Sequence
from typing import Any

import orjson
from rich.text import Text

from mcl_actions.actions.writes.write import describe_write
from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.wording import describe, short_name
from mcl_actions.cli.terminal import console, plain
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.phrases import some_of
from mcl_actions.durations import format_time
from mcl_actions.store.audit import AuditEntry
from mcl_actions.store.history import Detail, EffectRecord, ExecutionRecord
from mcl_actions.store.states import ExecutionKind, Status

_COLOURS = {
    Status.DONE: "green",
    Status.FAILED: "red",
    Status.HELD: "yellow",
    Status.RETRYING: "yellow",
    Status.SKIPPED: "dim",
    Status.DISCARDED: "dim",
}
_CHANGES_SHOWN = 50


def _status(status: Status) -> tuple[str, str]:
    return f"{status:<9}", _COLOURS.get(status, "cyan")


def _in_words(change: Change) -> str:
    return plain(describe(change) if change.kind in KINDS else orjson.dumps(change.to_json()).decode())


def _subject(entry: ExecutionRecord) -> str:
    if entry.digest is None:
        return plain(Urn.lenient(entry.entity).name if entry.entity else "")
    return plain(f"{entry.kind} for {entry.digest['value']}" if entry.digest["value"] else entry.kind)


def _as_json(entry: ExecutionRecord, effects: Sequence[EffectRecord]) -> dict[str, Any]:
    return {
        "id": entry.id,
        "pipeline": entry.pipeline,
        "status": entry.status,
        "reason": entry.reason,
        "dry_run": entry.dry_run,
        "entity": entry.entity or None,
        "actor": entry.actor or None,
        "digest": entry.digest,
        "created_at": format_time(entry.created_at),
        "finished_at": format_time(entry.finished_at),
        "changes": [change.to_json() for change in entry.changes],
        "effects": [
            {
                "id": effect.id,
                "action": effect.action,
                "connection": effect.destination,
                "status": effect.status,
                "summary": effect.summary,
                "attempts": effect.attempts,
                "replies": [{**reply, "time": format_time(reply["time"])} for reply in effect.replies],
            }
            for effect in effects
        ],
    }


def print_json(entry: ExecutionRecord, effects: Sequence[EffectRecord]) -> None:
    print(orjson.dumps(_as_json(entry, effects)).decode())


def print_list(entries: Sequence[ExecutionRecord], *, more: bool) -> None:
    out = console()
    for entry in entries:
        dry = " (dry run)" if entry.dry_run else " (undone)" if entry.undone else ""
        title = (f" {plain(entry.pipeline)}{dry}  ", "bold")
        out.print(
            Text.assemble(
                f"{format_time(entry.created_at)}  ", _status(entry.status), title, _subject(entry)
            ),
            soft_wrap=True,
        )
        kinds = ", ".join(dict.fromkeys(change.kind for change in entry.changes))
        about = f"finding {entry.finding}" if entry.finding and entry.entity else kinds
        by = f"  by {short_name(entry.actor)}" if entry.actor else ""
        out.print(plain(f"  {entry.id}  {entry.reason or about}{by}"), style="dim", soft_wrap=True)
    if more or not entries:
        out.print("There are more: narrow the search, or raise --limit." if more else "No executions match.")


def print_detail(detail: Detail, *, as_json: bool) -> None:
    entry = detail.entry
    raw = (
        base64.b64encode(detail.event).decode()
        if detail.event and entry.pipeline == ExecutionKind.UNDECODABLE
        else None
    )
    if as_json:
        shown = _as_json(entry, detail.effects)
        for effect, stored in zip(shown["effects"], detail.effects, strict=True):
            effect["payload"] = stored.payload
        event = orjson.loads(detail.event) if detail.event and not raw else None
        audit_log = [each.to_json() for each in detail.audit_log]
        print(orjson.dumps({**shown, "event": event, "bytes": raw, "audit_log": audit_log}).decode())
        return

    facts = {
        "pipeline": entry.pipeline + (" (dry run)" if entry.dry_run else ""),
        "entity": entry.entity or _subject(entry),
        "changed by": entry.actor,
        "reason": entry.reason,
        "taken in": format_time(entry.created_at),
        "due": format_time(entry.not_before) if entry.status is Status.WAITING else None,
        "finished": format_time(entry.finished_at),
        "behind": detail.blocked_by and detail.blocked_by.id,
        "undone": ", ".join(describe_write(each.entry) for each in detail.writes if each.undone_at),
        "events": detail.members,
        "in digest": ", ".join(detail.digests),
        "bytes": raw and f"{len(detail.event or b'')}; --json gives them in base64",
    }
    lines = [Text.assemble(_status(entry.status), "  ", (entry.id, "bold"))]
    lines += [Text.assemble((f"{name:<11}", "dim"), plain(value)) for name, value in facts.items() if value]
    if entry.changes:
        lines += [
            Text("\nChanges", "bold"),
            *(Text(f"  {_in_words(each)}") for each in entry.changes[:_CHANGES_SHOWN]),
        ]
        if len(entry.changes) > _CHANGES_SHOWN:
            lines.append(Text(f"  and {len(entry.changes) - _CHANGES_SHOWN} more"))
    if detail.effects:
        lines += [
            Text("\nEffects", "bold"),
            *(line for effect in detail.effects for line in _effect_lines(effect)),
        ]
    if detail.audit_log:
        lines.append(Text("\nBy hand", "bold"))
        lines += map(_by_hand, detail.audit_log)
    console().print(*lines, sep="\n", soft_wrap=True)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _by_hand(entry: AuditEntry) -> Text:
    done = f"{entry.operation} by {entry.who}"
    parts = (format_time(entry.at), done, some_of(entry.act.effects), entry.act.note, entry.outcome)
    return Text(plain("  " + "  ".join(filter(None, parts))))


def _effect_lines(effect: EffectRecord) -> list[Text]:
    next_try = f"  next at {format_time(effect.due_at)}" if effect.due_at else ""
    return [
        Text.assemble("  ", _status(effect.status), f" {effect.action}  ", (effect.id + next_try, "dim")),
        *(Text(plain(f"    {key}: {_as_text(value)}")) for key, value in effect.summary.items()),
        *(
            Text(f"    {format_time(reply['time'])}  {reply['status']}  {plain(reply['reply'])}", "dim")
            for reply in effect.replies
        ),
    ]
