"""Writes a whole aspect as the official framework does: with no condition, and outside our ledger."""

import json
from typing import Any

from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.urn import Urn


async def upsert(gms: Gms, urn: str, aspect: str, value: Any) -> None:
    proposal = {
        "entityType": Urn.lenient(urn).type,
        "entityUrn": urn,
        "aspectName": aspect,
        "changeType": "UPSERT",
        # Rest.li reads this text as one byte a character, so it must be ASCII.
        "aspect": {"contentType": "application/json", "value": json.dumps(value, ensure_ascii=True)},
    }
    await gms.request("POST", "/aspects?action=ingestProposal", json={"proposal": proposal, "async": "false"})
