"""The three APIs that take a change to an aspect. All are called synchronously, so a refusal is known."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mcl_actions.batching import Batcher
from mcl_actions.datahub.gms import Gms, each_on_its_own_merits, escape
from mcl_actions.datahub.metadata_model import Type, aspect_classes, holds_union, type_within
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Refused

ABSENT = "-1"
"""The version of an aspect that does not exist."""
UNNUMBERED = "1"
"""The version that DataHub assumes for an aspect last written before 0.14, which has none stored."""

_MOST_IN_BATCH = 50


@dataclass(frozen=True, slots=True)
class Proposal:
    urn: str
    aspect: str
    value: dict[str, Any] | None
    """The whole aspect as it should be, or None to delete it."""
    if_version: str
    patch: list[dict[str, Any]] | None = None
    """The same change as a template patch, which is preferred where the API takes one."""

    @property
    def entity_type(self) -> str:
        return Urn.lenient(self.urn).type


class Proposer:
    """Proposals made at the same moment share a request. A success is no proof that they were stored."""

    def __init__(self, gms: Gms, app_source: str) -> None:
        self._gms = gms
        self._marker = {"properties": {"appSource": app_source}}
        self._takes_conditions = True
        self._batcher: Batcher[Proposal, None] = Batcher(self._send_all, most=_MOST_IN_BATCH)

    async def propose(self, proposal: Proposal) -> None:
        if self._gms.settings.write == "openapi" and self._gms.settings.url.endswith("/api/gms"):
            proposal = replace(proposal, patch=None)  # The frontend routes no PATCH under /api.
        if proposal.value is not None:
            await self._batcher.submit(proposal)
            return
        # A DELETE proposal deletes nothing, on any API.
        path = f"/openapi/v3/entity/{proposal.entity_type}/{escape(proposal.urn)}/{escape(proposal.aspect)}"
        await self._gms.request("DELETE", path)

    async def close(self) -> None:
        await self._gms.close()

    async def _send_all(self, proposals: list[Proposal]) -> list[Exception | None]:
        requests: defaultdict[object, list[Proposal]] = defaultdict(list)
        for proposal in proposals:
            api = self._api_for(proposal)
            requests[(proposal.entity_type, proposal.patch is None) if api == "openapi" else api].append(
                proposal
            )
        answers = await asyncio.gather(
            *(each_on_its_own_merits(self._send, each) for each in requests.values())
        )
        outcomes = {
            id(proposal): outcome
            for request, answer in zip(requests.values(), answers, strict=True)
            for proposal, outcome in zip(request, answer, strict=True)
        }
        return [outcomes[id(proposal)] for proposal in proposals]

    def _api_for(self, proposal: Proposal) -> str:
        """The Platform API has classes of its own: none for a custom aspect, nor for every union."""
        chosen, aspect = self._gms.settings.write, proposal.aspect
        if chosen == "platform" and (aspect not in aspect_classes() or holds_union(aspect, proposal.value)):
            return "restli"
        return chosen

    async def _send(self, proposals: Sequence[Proposal]) -> list[None]:
        send = {"restli": self._restli, "openapi": self._openapi, "platform": self._platform}
        sent_conditions = self._takes_conditions
        try:
            await send[self._api_for(proposals[0])](proposals)
        except Refused as error:
            # Servers before 0.14 refuse the field that conditions travel in.
            if not (sent_conditions and "headers" in str(error) and "unrecognized" in str(error).lower()):
                raise
            self._takes_conditions = False
            return await self._send(proposals)
        return [None] * len(proposals)

    async def _restli(self, proposals: Sequence[Proposal]) -> None:
        records = [as_record(proposal) | self._metadata(proposal) for proposal in proposals]
        action, body = (
            ("ingestProposal", {"proposal": records[0]})
            if len(records) == 1
            else ("ingestProposalBatch", {"proposals": records})
        )
        await self._gms.request("POST", f"/aspects?action={action}", json={**body, "async": "false"})

    async def _openapi(self, proposals: Sequence[Proposal]) -> None:
        body = [
            {
                "urn": proposal.urn,
                proposal.aspect: {
                    "value": {"patch": proposal.patch} if proposal.patch else proposal.value,
                    **self._metadata(proposal),
                },
            }
            for proposal in proposals
        ]
        path = f"/openapi/v3/entity/{proposals[0].entity_type}?async=false"
        await self._gms.request("PATCH" if proposals[0].patch else "POST", path, json=body)

    async def _platform(self, proposals: Sequence[Proposal]) -> None:
        body = [
            {
                **_address(proposal),
                "changeType": "UPSERT",
                "aspect": {
                    "contentType": "application/json",
                    "value": _typed(proposal.value, aspect_classes()[proposal.aspect]),
                },
            }
            for proposal in proposals
        ]
        await self._gms.request("POST", "/openapi/v2/platform/entities/v1/?async=false", json=body)

    def _metadata(self, proposal: Proposal) -> dict[str, Any]:
        if not self._takes_conditions:
            return {"systemMetadata": self._marker}
        return {"systemMetadata": self._marker, "headers": {"If-Version-Match": proposal.if_version}}


def as_record(proposal: Proposal) -> dict[str, Any]:
    """A MetadataChangeProposal, but for its system metadata and headers."""
    return {
        **_address(proposal),
        "changeType": "PATCH" if proposal.patch else "UPSERT",
        "aspect": {
            "contentType": "application/json-patch+json" if proposal.patch else "application/json",
            # Rest.li reads this text as one byte a character, so it must be ASCII.
            "value": json.dumps(proposal.patch or proposal.value, ensure_ascii=True),
        },
    }


def _address(proposal: Proposal) -> dict[str, str]:
    return {"entityType": proposal.entity_type, "entityUrn": proposal.urn, "aspectName": proposal.aspect}


def _typed(value: Any, its_type: Type | None) -> Any:
    """The Platform API needs the class of an aspect, also of one inside another, as a column's tags are."""
    if its_type is None or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_typed(item, type_within(its_type, 0)) for item in value]
    fields = {name: _typed(item, type_within(its_type, name)) for name, item in value.items()}
    if isinstance(its_type, str) and its_type in aspect_classes().values():
        return {"__type": its_type.rpartition(".")[2], **fields}
    return fields
