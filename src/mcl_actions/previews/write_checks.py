"""What DataHub, as it is now, would make of the writes that a preview shows."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from mcl_actions.actions.action import Withheld
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.writes.hand_over import preview_of
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.errors import Refused
from mcl_actions.previews.rehearsal import Intent

WriteCheck = Callable[[dict[str, Any]], Awaitable[str | None]]
"""Given an effect's payload, why its write would be withheld. It raises `Refused` if that would fail."""


async def check_with(writer: Writer, payload: dict[str, Any]) -> str | None:
    preview = await preview_of(writer, payload)
    return preview.reason if isinstance(preview, Withheld) else None


async def checked(intents: Sequence[Intent], check: WriteCheck) -> list[Intent]:
    async def one(intent: Intent) -> Intent:
        effect = intent.effect
        if intent.connection != DATAHUB or effect.withheld:
            return intent
        if "write" not in effect.payload:
            return replace(intent, refusal=effect.payload.get("refusal"))
        try:
            return replace(intent, effect=replace(effect, withheld=await check(effect.payload)))
        except Refused as error:
            return replace(intent, refusal=str(error))

    return await asyncio.gather(*map(one, intents))
