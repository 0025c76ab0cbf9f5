"""What the ledger says about whose value a slot holds, and the reasons not to write that follow from it."""

from collections.abc import Sequence
from typing import Any

from mcl_actions.actions.writes.editor import Snapshot
from mcl_actions.datahub.ledger import Deed, Entry, Slot, satisfies

OUR_WRITES = (Deed.WRITING, Deed.WROTE)
_WISHES = (*OUR_WRITES, Deed.AGREED, Deed.LET_GO)
_CHANGES = (*OUR_WRITES, Deed.PERSON_REMOVED, Deed.LAPSED)


def _in_force(entries: Sequence[Entry]) -> list[Entry]:
    """An undo cancels the entry that it names, and all that came between."""
    kept: list[Entry] = []
    for entry in entries:
        if not entry.undoes:
            kept.append(entry)
        elif entry.deed is Deed.WROTE:
            start = next((n for n, earlier in enumerate(kept) if earlier.id == entry.undoes), len(kept))
            kept[start:] = [later for later in kept[start:] if later.slot != entry.slot]
    return kept


def _still_wanted(entries: Sequence[Entry]) -> list[Entry]:
    last = {(e.pipeline, e.source or e.finding, e.source_column): e for e in entries if e.deed in _WISHES}
    return [entry for entry in last.values() if entry.after is not None and entry.deed is not Deed.LET_GO]


def _author(entry: Entry) -> tuple[str, str]:
    return entry.pipeline, entry.source or entry.finding


class SlotHistory:
    def __init__(self, slot: Slot, history: Sequence[Entry]) -> None:
        self.history = history
        self._related = _in_force(history)
        self.entries = [entry for entry in self._related if entry.slot == slot]

    def changes(self, value: Any) -> list[Entry]:
        """What changed the slot, without a last write that evidently never arrived."""
        changes = [entry for entry in self.entries if entry.deed in _CHANGES]
        while changes and changes[-1].deed is Deed.WRITING and not satisfies(value, changes[-1].after):
            changes.pop()
        return changes

    def write_of(self, value: Any) -> Entry | None:
        """Our write that left the slot with this value, if nobody has changed it since."""
        changes = self.changes(value)
        if not changes or changes[-1].deed not in OUR_WRITES:
            return None
        last = changes[-1]
        return last if last.deed is Deed.WRITING or last.after == value else None

    def ends_with(self, change: Entry) -> bool:
        """Whether nothing has changed the slot since."""
        changes = [each for each in self.history if each.slot == change.slot and each.deed in _CHANGES]
        return bool(changes) and changes[-1].id == change.id

    def backers(self, value: Any) -> list[Entry]:
        """For a value of ours, the last word of each pipeline and source that still wants it."""
        write = self.write_of(value)
        return _still_wanted(self.entries[self.entries.index(write) :]) if write else []

    def findings_against(self, wish: Entry) -> set[str]:
        """The other findings whose last word, as they opened, was something else than this."""
        last = {entry.finding: entry for entry in self.entries if entry.finding and entry.deed in _WISHES}
        last.pop(wish.finding, None)
        return {
            finding
            for finding, entry in last.items()
            if not (entry.is_closing or satisfies(entry.after, wish.after))
        }

    def overruled(self) -> list[Entry]:
        """For a slot that ingestion emptied, the last word of each that still wants a value there."""
        changes = self.changes(None)
        return _still_wanted(self.entries) if changes and changes[-1].deed is Deed.LAPSED else []

    def person_removed(self, wanted: Any) -> bool:
        """Under any path of the column and any role of the owner, unless we have forced it back since."""
        for entry in reversed(self._related):
            if entry.deed is Deed.PERSON_REMOVED and (
                entry.before is None or satisfies(entry.before, wanted)
            ):
                return True
            if entry.deed is Deed.WROTE and satisfies(entry.after, wanted):
                return False
        return False

    def vanished(self, wanted: Any) -> bool:
        """For an empty slot: whether we had put this there, and the change log has not said who took it.

        A person who replaces a value and clears the slot later is seen to remove only their own.
        """
        changes = [entry for entry in self.changes(None) if entry.deed is not Deed.PERSON_REMOVED]
        return bool(changes) and changes[-1].deed is Deed.WROTE and satisfies(changes[-1].after, wanted)

    def supersedes(self, wish: Entry) -> bool:
        """Whether something else was wanted here since: for a later event, or after this write failed."""
        has_failed = False
        for entry in self.entries:
            if entry.id == wish.id:
                has_failed = entry.deed is Deed.FAILED
            elif entry.deed in _WISHES and entry.execution_id != wish.execution_id:
                same_author = _author(entry) == _author(wish)
                is_later = (same_author and entry.received_at > wish.received_at) or (
                    has_failed and (same_author or entry.deed is Deed.WROTE)
                )
                if is_later and not satisfies(entry.after, wish.after):
                    return True
        return False


ALREADY_SO = "it is already so"
NO_COLUMN = "the schema has no column"
NO_ENTITY = "the entity does not exist, and a write would create it"
CHANGED_SINCE = "it has changed since"
_FORCE = "`force: true` overrides that"


def is_already_so(wish: Entry, now: Snapshot) -> bool:
    return satisfies(now.elsewhere if now.value is None else now.value, wish.after)


def objection(wish: Entry, now: Snapshot, past: SlotHistory, *, force: bool) -> str | None:
    """Why a wish for something that is not yet so must be left unmet, if it must."""
    if wish.undoes:
        return None if past.write_of(now.value) else CHANGED_SINCE
    if now.value is None and wish.after is None:
        return "it comes from ingestion or from the column's own entity, and can only be removed there"
    if wish.source and past.backers(now.value):
        return "another source or pipeline still wants the value that is there"
    if force:
        return None
    if now.value is not None and not past.write_of(now.value):
        return f"the value that is there was not written by mcl-actions; {_FORCE}"
    if now.value is None and now.elsewhere is not None:
        return f"it would hide the value that ingestion wrote; {_FORCE}"
    if wish.after is not None and past.person_removed(wish.after):
        return f"a person removed it; {_FORCE}"
    # Intake does not watch what `emit` writes, so there only the aspect itself can point to ingestion.
    overwritten = wish.slot.facet == "aspect" and now.run_id
    if now.value is None and not overwritten and past.vanished(wish.after):
        return f"someone removed it after we wrote it; {_FORCE}"
    return None
