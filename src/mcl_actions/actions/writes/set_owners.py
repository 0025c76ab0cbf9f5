"""`set_owners`: the owners follow a list, such as a spreadsheet's cell."""

from dataclasses import replace

from mcl_actions.actions.action import Execution
from mcl_actions.actions.writes.shapes import SHAPES
from mcl_actions.actions.writes.slot_history import SlotHistory
from mcl_actions.actions.writes.step import Render, Text
from mcl_actions.actions.writes.write import Write
from mcl_actions.actions.writes.write_action import WriteAction
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import Slot
from mcl_actions.datahub.names import NAME_ASPECTS, is_called
from mcl_actions.datahub.urn import Urn
from mcl_actions.filters.exactly import names_in


class SetOwners(WriteAction):
    """Add these owners, in the place of any others that this pipeline added. An empty list writes nothing."""

    shorthand = "owners"

    owners: Text
    """Users or groups by id, name, e-mail address or URN, with commas or semicolons between them."""
    type: Text | None = None
    """A built-in type, or a custom one's name or URN. TECHNICAL_OWNER by default."""
    force: bool = False
    """Replace all other owners, whoever added them."""

    def writes_columns(self) -> bool:
        return False

    async def writes(self, execution: Execution) -> list[Write]:
        return [
            write
            for match in execution.matches
            for write in await self._for_one(replace(execution, matches=(match,)))
        ]

    async def _for_one(self, execution: Execution) -> list[Write]:
        render = Render(execution, execution.changes[0] if execution.changes else None)
        names = names_in(",".join(render.each(self.owners)))
        if not names:
            return []
        urn, role = execution.entity.urn, render.text(self.type)
        additions = [Write(urn, "owner", name, role=role, force=self.force) for name in names]
        # An owner goes only in the write that brings a listed one, so that a misspelt name leaves no gap.
        replacements = [
            Write(urn, "owner", names[0], replaces=owner, force=self.force)
            for owner in await self._replaceable(execution)
            if not await _is_listed(owner, names, execution.catalogue)
        ]
        return [*additions, *replacements]

    async def _replaceable(self, execution: Execution) -> list[str]:
        urn = execution.entity.urn
        stored = await execution.catalogue.aspects(urn, ["ownership"]) or {}
        slots = [
            Slot(urn, "owner", owner, role=role)
            for owner, role in SHAPES["owner"].values(stored.get("ownership", {}))
        ]
        kept = {slot.key for slot in slots if not (self.force or await _is_ours_alone(slot, execution))}
        return sorted({slot.key for slot in slots} - kept)


async def _is_ours_alone(slot: Slot, execution: Execution) -> bool:
    backers = SlotHistory(slot, await execution.ledger.history(slot)).backers(True)
    return {backer.pipeline for backer in backers} == {execution.pipeline}


async def _is_listed(owner: str, names: list[str], catalogue: Catalogue) -> bool:
    profile = await catalogue.aspects(owner, NAME_ASPECTS.get(Urn.lenient(owner).type, ("status",))) or {}
    return owner in names or any(is_called(owner, profile, name) for name in names)
