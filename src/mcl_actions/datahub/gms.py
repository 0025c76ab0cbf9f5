"""DataHub's metadata service: one attempt for each call, and typed failures."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.errors import DeliveryError, Refused

if TYPE_CHECKING:
    from mcl_actions.datahub.transport import Transport

Item = TypeVar("Item")
Result = TypeVar("Result")

_ALWAYS_READABLE = "urn:li:corpuser:datahub"


def escape(text: str) -> str:
    """For a path or a query. Rest.li reads raw brackets, commas, colons and quotes as syntax."""
    return quote(text, safe="")


def restli_list(items: Iterable[str]) -> str:
    return f"List({','.join(map(escape, items))})"


class Gms:
    def __init__(self, settings: DataHubSettings) -> None:
        self.settings = settings
        self._transport: Transport | None = None

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str | int] | None = None,
        json: Any = None,
        expect: str | None = None,
        missing_ok: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """The parsed JSON of a success, or None if it has no body.

        `path` is already escaped. `expect` names a key that DataHub's answer always has. With `missing_ok`,
        a 404 gives None: use it only once another answer has shown that the URL is right.
        """
        if self._transport is None:
            from mcl_actions.datahub.transport import Transport  # Its libraries would slow `validate`.

            self._transport = Transport(self.settings)
        response = await self._transport.send(method, path, params, json, timeout or self.settings.timeout)
        return self._transport.answer(response, expect, missing_ok)

    async def check(self) -> None:
        """Reads an entity, because `/config` answers whatever the token."""
        query = f"ids={restli_list([_ALWAYS_READABLE])}&aspects=List(status)"
        await self.request("GET", f"/entitiesV2?{query}", expect="results")

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            await transport.close()


async def each_on_its_own_merits(
    send: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]], items: Sequence[Item]
) -> list[Result | Exception]:
    """Sends items together. One bad item fails a whole request, so halve it until that item is alone."""
    try:
        return list(await send(items))
    except DeliveryError as error:
        if len(items) == 1 or not (isinstance(error, Refused) or error.ambiguous):
            return [error] * len(items)
        whole = error
    middle = len(items) // 2
    first, second = await asyncio.gather(
        each_on_its_own_merits(send, items[:middle]), each_on_its_own_merits(send, items[middle:])
    )
    if isinstance(whole, Refused):
        return first + second
    # A 500 can follow the commit, so a repeat that fails its condition may have been written already.
    return [whole if isinstance(each, Refused) else each for each in first + second]
