"""History as CSV."""

from collections import defaultdict
from typing import NamedTuple

import orjson
from aiohttp import web

from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.console.export import spreadsheet
from mcl_actions.console.history import search_of, search_terms
from mcl_actions.console.phrasing import in_words, iso
from mcl_actions.store import audit, history
from mcl_actions.store.audit import AuditEntry
from mcl_actions.store.history import EffectRecord, ExecutionRecord
from mcl_actions.store.sql import Transaction

_COLUMNS = (
    *("id", "created_at", "finished_at", "pipeline", "status", "dry_run", "entity", "digest", "reason"),
    *("changes", "effects", "replies", "by_hand", "name", "actor", "actor_name"),
)


class _Exported(NamedTuple):
    entry: ExecutionRecord
    effects: list[EffectRecord]
    by_hand: list[AuditEntry]


async def download(request: web.Request) -> web.StreamResponse:
    search, _, gap = await search_of(request, search_terms(request.query))

    def page(tx: Transaction, most: int, before: int | None) -> tuple[list[_Exported], int | None]:
        entries = history.page(tx, search, most=most, before=before)
        effects = history.effects_of(tx, entries)
        by_hand = defaultdict(list)
        for each in audit.entries_on(tx, *(entry.id for entry in entries)):
            by_hand[each.act.subject].append(each)
        found = [_Exported(entry, effects[entry.seq], by_hand[entry.id]) for entry in entries]
        return found, entries[-1].seq if entries else None

    return await spreadsheet(request, "executions.csv", _COLUMNS, page, _as_row, gap)


def _as_row(exported: _Exported, names: DisplayNames) -> list[str]:
    entry, effects, by_hand = exported
    cells = {
        "id": entry.id,
        "created_at": iso(entry.created_at),
        "finished_at": iso(entry.finished_at),
        "pipeline": entry.pipeline,
        "status": entry.status,
        "dry_run": "yes" if entry.dry_run else "no",
        "entity": entry.entity,
        "digest": (entry.digest["value"] or "all") if entry.digest else "",
        "reason": entry.reason or "",
        "changes": "\n".join(in_words(change, names) for change in entry.changes),
        "effects": "\n".join(
            f"{it.action} {it.status} {orjson.dumps(it.summary).decode()}" for it in effects
        ),
        "replies": "\n".join(f"{it.action}: {it.replies[-1]['reply']}" for it in effects if it.replies),
        "by_hand": "\n".join(map(_by_hand, by_hand)),
        "name": entry.entity and names(entry.entity),
        "actor": entry.actor,
        "actor_name": entry.actor and names(entry.actor),
    }
    return [cells[column] for column in _COLUMNS]


def _by_hand(entry: AuditEntry) -> str:
    done = f"{entry.operation} by {entry.who} at {iso(entry.at)}"
    return f"{done} ({entry.outcome})" if entry.operation == "undo" else done
