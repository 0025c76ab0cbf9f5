"""Which entities a typed name stands for. What is made in DataHub's UI has a random id."""

import asyncio
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.hierarchy import children
from mcl_actions.datahub.names import display_name
from mcl_actions.datahub.search import scroll
from mcl_actions.errors import DeliveryError

NONE = "none"
"""As an owner or a domain, it finds the entities that have none."""
_MOST_HITS = 500
_NO_ANSWER = "DataHub did not answer, so only ids were searched, and not the names that it shows"


@dataclass(slots=True)
class NameSearch:
    """The look-ups behind one search. They never raise, but `gap` says if something may be missing."""

    gms: Gms
    catalogue: Catalogue
    patience: float
    gap: str | None = field(default=None, init=False)
    unmatched: str | None = field(default=None, init=False)
    """Says so if DataHub knows no such owner or domain. Only its id was then searched for."""

    async def entities(self, text: str | None, types: Collection[str] = ()) -> dict[str, str]:
        """By URN, the display names that hold the text."""
        if not text or text.startswith("urn:li:"):
            return {}
        try:
            return await asyncio.wait_for(self._holding(text, types), self.patience)
        except (DeliveryError, TimeoutError):
            self.gap = _NO_ANSWER
            return {}

    async def owners(self, text: str | None) -> list[str]:
        """The text itself, and the users and groups that it names."""
        if not text:
            return []
        if text.lower() == NONE:
            return [""]
        named = _closest(text, await self.entities(text, ("corpuser", "corpGroup")))
        if "@" in text:
            named += await self._with_address(text)
        self._note_unless(named, text, "user or group")
        return [text, *named]

    async def domains(self, text: str | None) -> list[str]:
        """The text itself, the domains that it names, and all that lie beneath them."""
        if not text:
            return []
        if text.lower() == NONE:
            return [""]
        named = _closest(text, await self.entities(text, ("domain",)))
        self._note_unless(named, text, "domain")
        found = [text, *named]
        try:
            async with asyncio.timeout(self.patience):
                level = [each for each in found if each.startswith("urn:li:")]
                while level:
                    beneath = await asyncio.gather(*(children(self.catalogue, urn) for urn in level))
                    level = [urn for urns in beneath for urn in urns if urn not in found]
                    found += level
        except (DeliveryError, TimeoutError):
            self.gap = "DataHub did not answer, so the domains beneath that one were not searched"
        return found

    async def _with_address(self, address: str) -> Sequence[str]:
        try:
            return await asyncio.wait_for(self.catalogue.named("corpuser", address), self.patience)
        except (DeliveryError, TimeoutError):
            self.gap = _NO_ANSWER
            return []

    def _note_unless(self, named: Sequence[str], text: str, what: str) -> None:
        if not (named or self.gap or text.startswith("urn:li:")):
            self.unmatched = f"DataHub has no {what} called '{text}'"

    async def _holding(self, text: str, types: Collection[str]) -> dict[str, str]:
        """DataHub takes a phrase in quotes for whole words, and one without them also for parts."""
        words = re.sub(r'["\\/*]', " ", text)
        pages = await asyncio.gather(
            *(scroll(self.gms, types, query=query, count=_MOST_HITS) for query in (f'"{words}"', words))
        )
        if pages[0].total > _MOST_HITS:
            self.gap = f"over {_MOST_HITS} names hold '{text}', so some were not searched; type more of it"
        urns = list(dict.fromkeys(urn for page in pages for urn in page.urns))
        names = await asyncio.gather(*(display_name(self.catalogue, urn) for urn in urns))
        named = zip(urns, names, strict=True)
        return {urn: name for urn, name in named if text.casefold() in name.casefold()}


def _closest(text: str, named: dict[str, str]) -> list[str]:
    """A whole name wins over those of which it is a part, or `Ann` would find Anna's too."""
    whole = [urn for urn, name in named.items() if name.casefold() == text.casefold()]
    by_id = [urn for urn in named if urn.casefold().endswith(f":{text.casefold()}")]
    return whole + by_id or list(named)
