"""The official `metadata_change_sync`: each change log becomes a proposal to another DataHub."""

import re
from typing import Any, ClassVar

import orjson
from pydantic import ConfigDict, Field

from mcl_actions.actions.action import Attempt, Reply, Withheld
from mcl_actions.compat.connecting import client_settings
from mcl_actions.compat.envelopes import CHANGE_LOG, Envelope
from mcl_actions.compat.form import Client, Names
from mcl_actions.compat.official_action import EnvelopeAction, OfficialAction, upsert
from mcl_actions.datahub.gms import Gms
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Refused
from mcl_actions.events.event import parse_json
from mcl_actions.pipelines.pipeline import Step

_KEPT_AT_HOME = frozenset(
    {"dataHubAccessTokenInfo", "dataHubAccessTokenKey", "dataHubSecretKey", "dataHubSecretValue"}
    | {f"dataHubExecutionRequest{part}" for part in ("Input", "Key", "Result")}
)
_OWN_KEYS = {"server": "gms_server", "token": "gms_auth_token"}


class _Propose(EnvelopeAction):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    gms: Gms

    async def perform(self, attempt: Attempt) -> Reply:
        event = attempt.payload["event"]
        if event["changeType"] == "DELETE" or "aspect" not in event:
            return Withheld("a deletion is not synced, because a proposal cannot delete")
        try:
            value = parse_json(event["aspect"]["value"])
        except orjson.JSONDecodeError as error:
            raise Refused(f"the aspect is not JSON: {error}") from None
        # A change log holds the whole aspect, and only an upsert is safe to repeat.
        await upsert(self.gms, event["entityUrn"], event["aspectName"], value)
        return None

    async def close(self) -> None:
        await self.gms.close()


class Sync(OfficialAction):
    event_types: ClassVar[tuple[str, ...]] = (CHANGE_LOG,)

    gms_server: str
    gms_auth_token: str | None = Field(None, repr=False)
    auth: Any = Field(None, repr=False)
    extra_headers: dict[str, str] | None = Field(None, repr=False)
    aspects_to_include: list[str] | None = None
    aspects_to_exclude: Names = []  # noqa: RUF012
    entity_type_to_exclude: Names = []  # noqa: RUF012
    urn_regex: re.Pattern[str] | None = None

    def step(self) -> Step:
        client = Client(
            server=self.gms_server,
            token=self.gms_auth_token,
            auth=self.auth,
            extra_headers=self.extra_headers,
        )
        try:
            # The credentials in the environment are for the DataHub that we read, so none go to this one.
            settings = client_settings(client, ambient_credentials=False)
        except Mistakes as error:
            places = [tuple(_OWN_KEYS.get(str(key), key) for key in each.place) for each in error.mistakes]
            raise Mistakes(
                [each.moved(at) for each, at in zip(error.mistakes, places, strict=True)]
            ) from None
        return Step("metadata_change_sync", _Propose(gms=Gms(settings)), None)

    def takes(self, envelope: Envelope) -> bool:
        event = envelope["event"]
        aspect = event.get("aspectName")
        if self.aspects_to_include is None:
            is_included = aspect not in _KEPT_AT_HOME and aspect not in self.aspects_to_exclude
        else:
            is_included = aspect in self.aspects_to_include
        return (
            is_included
            and event.get("entityType") not in self.entity_type_to_exclude
            and (self.urn_regex is None or bool(self.urn_regex.match(event.get("entityUrn", ""))))
        )
