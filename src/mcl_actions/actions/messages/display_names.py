"""The names that DataHub shows, for a message, a page or an export."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import regex

from mcl_actions.changes.wording import short_name
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.names import display_name
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.events.event import SYSTEM_ACTOR

Written = TypeVar("Written")

_URN_IN_TEXT = regex.compile(r"""urn:li:\w+:(?:(\((?:[^()]++|(?1))*\))|[^\s,;()"']*[^\s,;()"'.:])""")
"""An id in brackets, which may nest, or else one that ends before the sentence's own punctuation."""


class DisplayNames:
    """Called with a URN, it gives the name. Names decide nothing, so without DataHub ids stand in."""

    def __init__(self, catalogue: Catalogue, patience: float = 5.0) -> None:
        self.is_away = False
        """Whether DataHub has failed to answer. It is then not asked again."""
        self._catalogue = catalogue
        self._patience = patience
        self._known: dict[str, str] = {SYSTEM_ACTOR: "DataHub"}
        self._wanted: set[str] = set()

    def __call__(self, urn: str) -> str:
        if urn not in self._known:
            self._wanted.add(urn)
        return self._known.get(urn) or short_name(urn)

    def in_text(self, text: str) -> str:
        """A glob stays as it is, since all of it matters."""
        return str(_URN_IN_TEXT.sub(lambda urn: urn[0] if "*" in urn[0] else self(urn[0]), text))

    async def fill(self, write: Callable[["DisplayNames"], Written]) -> Written:
        """Write once to learn which names are shown, and again with them."""
        written = write(self)
        return write(self) if await self._learn_wanted() else written

    async def fill_in_thread(self, write: Callable[[], Written]) -> Written:
        """For what takes too long to write on the event loop."""
        written = await asyncio.to_thread(write)
        return await asyncio.to_thread(write) if await self._learn_wanted() else written

    async def _learn_wanted(self) -> bool:
        """False if that changes nothing."""
        wanted = self._wanted
        self._wanted = set()
        if not wanted or self.is_away:
            return False
        try:
            async with asyncio.timeout(self._patience):
                await asyncio.gather(*map(self._learn, wanted))
        except TimeoutError:
            self.is_away = True
        return self.is_away or any(self._known[urn] != short_name(urn) for urn in wanted)

    async def _learn(self, urn: str) -> None:
        from_urn = short_name(urn)
        try:
            name = await display_name(self._catalogue, urn)
        except DeliveryError:
            self.is_away = True
        except InputError:
            self._known[urn] = from_urn
        else:
            parsed = Urn.lenient(urn)
            # `db.orders` says more than `orders`.
            is_its_end = parsed.type == "dataset" and from_urn.lower().endswith(f".{name.lower()}")
            self._known[urn] = from_urn if is_its_end or name == parsed.name else name
