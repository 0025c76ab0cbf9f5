"""`replace_owner`: one owner takes another's roles in a single write, so that no failure leaves none."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcl_actions.actions.action import Reply, Withheld
from mcl_actions.actions.writes.editor import Overtaken, Snapshot
from mcl_actions.actions.writes.slot_history import NO_ENTITY, objection
from mcl_actions.actions.writes.write import Write
from mcl_actions.actions.writes.writer import MOST_RACES, Author, Preview, Writer, write_key
from mcl_actions.datahub.ledger import Deed, Entry, Slot, satisfies
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Refused, Unavailable
from mcl_actions.filters.fields import ACTIVITY_ASPECTS, is_active

_MOST_MANAGERS = 10


async def hand_over(writer: Writer, write: Write, author: Author) -> Reply:
    """If the successor leaves meanwhile, it moves on: their own hand-over may have missed this entity."""
    async with writer.turn_at(Slot(write.entity, "owner")):
        owners = await _owners_in(writer, write)
        if owners is None:
            return Withheld(NO_ENTITY)
        leaver, successor = owners
        replies: list[str] = []
        while leaver != successor:
            reply = await _swap(writer, write, leaver, successor, author)
            if isinstance(reply, Withheld):
                return "; ".join(replies) or reply
            replies.append(reply)
            leaver = successor
            successor = await _nearest_active(writer, successor)
    return "; ".join(replies) or Withheld(f"{leaver} would take over from themselves")


async def preview_of(writer: Writer, payload: dict[str, Any]) -> Preview | Withheld:
    """What an effect's write would change now, whether it is a hand-over or any other."""
    write = Write(**payload["write"])
    if write.replaces:
        return await _preview_hand_over(writer, write)
    return await writer.preview(write, is_copy="copy_of" in payload)


async def _preview_hand_over(writer: Writer, write: Write) -> Preview | Withheld:
    owners = await _owners_in(writer, write)
    now = await writer.read(Slot(write.entity, "owner"))
    if owners is None or now is None:
        return Withheld(NO_ENTITY)
    leaver, successor = owners
    roles = _roles_of(leaver, now)
    if not roles:
        return _not_an_owner(leaver)
    return Preview(write_key(Slot(write.entity, "owner", leaver), successor), leaver, successor, roles)


async def _owners_in(writer: Writer, write: Write) -> tuple[str, str] | None:
    """The URNs of who goes and who comes. None if the entity does not exist."""
    entity = await writer.reader.read(write.entity, ["ownership"])
    if entity is None:
        return None
    leaving = await writer.resolver.resolve(replace(write, key=write.replaces), "", entity.aspects)
    coming = await writer.resolver.resolve(write, "", entity.aspects)
    return leaving.slots[0].key, await _nearest_active(writer, coming.slots[0].key)


async def _nearest_active(writer: Writer, owner: str) -> str:
    candidate = owner
    for _ in range(_MOST_MANAGERS):
        is_user = Urn.lenient(candidate).type == "corpuser"
        profile = await writer.reader.read(candidate, ACTIVITY_ASPECTS if is_user else ["status"])
        if profile is None:
            raise Refused(f"{candidate} is not in DataHub, and so cannot take over")
        if is_active(profile.aspects):
            return candidate
        candidate = profile.aspects.get("corpUserInfo", {}).get("managerUrn", "")
        if not candidate:
            break
    raise Refused(f"{owner} has left, and has no manager who could take over")


async def _swap(writer: Writer, write: Write, leaver: str, successor: str, author: Author) -> str | Withheld:
    for _ in range(MOST_RACES):
        now = await writer.read(Slot(write.entity, "owner"))
        if now is None:
            return Withheld(NO_ENTITY)
        roles = _roles_of(leaver, now)
        if not roles:
            return await _from_an_earlier_try(writer, now, (successor, leaver), author) or _not_an_owner(
                leaver
            )
        new_roles = [role for role in roles if role not in _roles_of(successor, now)]
        additions = [
            author.wish(Slot(write.entity, "owner", successor, role=role), True) for role in new_roles
        ]
        for wish in additions:
            if reason := objection(wish, now.of(wish.slot), await writer.past(wish.slot), force=write.force):
                return Withheld(f"{successor} cannot take over: {reason}")
        removals = [
            replace(author.wish(Slot(write.entity, "owner", leaver, role=role), None), before=True)
            for role in roles
        ]
        with suppress(Overtaken):
            return await writer.send([*additions, *removals], now, author)
    raise Unavailable(f"{write.entity} keeps changing under us", ambiguous=True)


async def _from_an_earlier_try(writer: Writer, now: Snapshot, owners: tuple[str, str], author: Author) -> str:
    """What a try whose answer was lost turns out to have written."""
    arrived: list[Entry] = []
    for owner in owners:
        for entry in await writer.ledger.history(replace(now.slot, key=owner)):
            is_ours = entry.id == author.wish(entry.slot, None).id and entry.deed is not Deed.FAILED
            if is_ours and satisfies(now.of(entry.slot).value, entry.after):
                arrived.append(entry)
    return "; ".join([await writer.confirm(entry, now) for entry in arrived])


def _roles_of(owner: str, now: Snapshot) -> list[str]:
    return [role for key, role in now.place.shape.values(now.aspect) if key == owner]


def _not_an_owner(owner: str) -> Withheld:
    return Withheld(f"{owner} is not an owner of it")
