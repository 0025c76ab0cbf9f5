"""The `notify` action and its connection: e-mail, PagerDuty and whatever else Apprise reaches."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast
from urllib.parse import quote

from pydantic import Field, model_validator

from mcl_actions.actions.action import Attempt, Effect, Execution, Performed, Reply
from mcl_actions.actions.calling import in_thread
from mcl_actions.actions.connection import Connection
from mcl_actions.actions.messages.letters import Letter, fold_letters
from mcl_actions.actions.messages.message import Message
from mcl_actions.actions.messages.notice import as_text, headline
from mcl_actions.actions.messages.people import Contact
from mcl_actions.actions.messages.targets import refuse_channels
from mcl_actions.batching import chunks
from mcl_actions.documents.phrases import clip
from mcl_actions.errors import Misconfigured, Unavailable
from mcl_actions.secrets import Secret, redact
from mcl_actions.templates.template import Template

if TYPE_CHECKING:
    from apprise import Apprise

_MISSING = "`notify` needs Apprise, which is not installed; it is in the `notify` extra of mcl-actions"
_LONGEST_TITLE = 200
_RESOLVED_AT_ONCE = 8
_PING = re.compile(r"<(?=[!@#]|users/|at>)|(?<!\w)@(?=\w)")
_PAIRS_ALERTS = re.compile(r"[?&](dedup=|action=(?!trigger))", re.IGNORECASE)


def _with_parameter(url: str, name: str, value: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}{name}={quote(value, safe='')}"


def _defused(text: str) -> str:
    """The chat services behind Apprise share no escape, so a zero-width space breaks up each mention."""
    return _PING.sub("\\g<0>\u200b", text)


class NotifyConnection(Connection):
    """One service that Apprise reaches."""

    url: Secret
    """An Apprise URL, such as `mailtos://user:password@example.com` or `pagerduty://key@token`."""
    concurrency: int = Field(4, ge=1, le=1000)
    """The most requests in flight from one worker."""

    @model_validator(mode="after")
    def _has_apprise(self) -> "NotifyConnection":
        if find_spec("apprise") is None:
            raise ValueError(_MISSING)
        return self

    def open(self, name: str) -> "NotifyClient":
        return NotifyClient(name, self)


class NotifyClient:
    def __init__(self, name: str, connection: NotifyConnection) -> None:
        self._service = f"the notify connection '{name}'"
        self._connection = connection

    async def pairs_alerts(self) -> bool:
        """Whether it is PagerDuty, unless a `dedup` or an `action` in the URL is the operator's own way."""
        url = await self._connection.url.reveal()
        return url.lower().startswith("pagerduty://") and not _PAIRS_ALERTS.search(url)

    async def send(
        self, title: str, body: str, level: str, email: str | None, key: str, *, resolves: bool = False
    ) -> str:
        url = await self._connection.url.reveal()
        if email:
            url = _with_parameter(url, "to", email)
        if await self.pairs_alerts():
            url = _with_parameter(url, "dedup", key)
            url = _with_parameter(url, "action", "resolve") if resolves else url

        def notify() -> str:
            with self._load(url).notify(body, title, level, body_format="text") as result:
                if result:
                    return "sent"
                reasons = dict.fromkeys(entry.message for entry in result.logs())
            # Apprise does not say whether a failure will pass, so it is retried unless others succeed.
            why = clip(redact(" ".join(reasons)), 500) or "no reason was given"
            raise Unavailable(f"{self._service} failed: {why}", ambiguous=True)

        try:
            return await in_thread(notify)
        except (Unavailable, Misconfigured):
            self._connection.url.expire()
            raise

    async def check(self) -> None:
        url = await self._connection.url.reveal()
        await in_thread(lambda: self._load(url))

    async def close(self) -> None:
        """Apprise holds nothing open."""

    def _load(self, url: str) -> "Apprise":
        from apprise import Apprise, AppriseAsset

        asset = AppriseAsset(
            app_id="mcl-actions", app_desc="mcl-actions", async_mode=False, http_redirects=False
        )
        service = Apprise.instantiate(url, asset=asset)
        if service is None:
            raise Misconfigured(f"Apprise cannot read the `url` of {self._service}")
        apprise = Apprise(asset=asset)
        apprise.add(service)
        return apprise


class Notify(Message):
    """Send through Apprise. Each person or group in `to` gets a message at their e-mail address."""

    shorthand: ClassVar[str] = "text"
    connection_kind: ClassVar[str] = "notify"
    longest_text: ClassVar[int] = 20_000

    title: Template | None = None
    """The subject, as a template. By default: the entity and its first change."""
    level: Literal["info", "success", "warning", "failure"] = "info"
    """How urgent it is, for the services that have a notion of it."""

    @model_validator(mode="after")
    def _only_people(self) -> "Notify":
        refuse_channels(self.targets, "notify")
        return self

    def addresses(self, contact: Contact) -> Iterable[str | None]:
        return [contact["email"]]

    async def plan_letters(self, execution: Execution) -> list[Effect]:
        return await (self.plan_each(execution) if self.to else self.plan_one(execution))

    def render(self, template: Template, execution: Execution) -> str:
        return template.render(execution, escape=_defused)

    def effect(self, letter: Letter, execution: Execution) -> Effect:
        effect = super().effect(letter, execution)
        own = None if execution.is_closing else self.title
        title = self.render(own, execution) if own else _defused(headline(letter["notice"]))
        titled = {"title": clip(title, _LONGEST_TITLE)}
        effect = replace(effect, payload=effect.payload | titled, summary=effect.summary | titled)
        if execution.finding is None:
            return effect
        alert = {"key": execution.finding.id, "resolves": execution.finding.stage == "closed"}
        # A pager has no recipients. One thread for all findings remembers which alert each of them is in.
        return replace(effect, payload=effect.payload | alert, thread="" if letter["to"] else "alerts")

    def fold(self, payloads: Sequence[dict[str, Any]]) -> dict[str, Any]:
        letter = fold_letters(cast(Sequence[Letter], payloads))
        return {
            **letter,
            "title": clip(_defused(headline(letter["notice"])), _LONGEST_TITLE),
            "findings": [payload["key"] for payload in payloads],
            "key": payloads[0]["key"],
            "resolves": payloads[0]["resolves"],
        }

    async def send(self, letter: Letter, attempt: Attempt) -> Reply:
        client: NotifyClient = attempt.client
        payload = attempt.payload
        body = as_text(letter["notice"], links=True, escape=_defused)
        email = letter["to"]["email"] if letter["to"] else None
        send = partial(client.send, payload["title"], body, self.level, email)
        if "key" not in payload or not await client.pairs_alerts():
            return await send(attempt.id)

        # A summary is one alert, under the id of its first finding. It is resolved with the last of them.
        alert_of = dict((attempt.earlier or {}).get("alerts", {}))
        findings = payload.get("findings", [payload["key"]])
        if not payload["resolves"]:
            key = alert_of.get(payload["key"], payload["key"])
            return Performed(await send(key), {"alerts": dict.fromkeys(findings, key) | alert_of})
        theirs = {alert_of.pop(finding, finding) for finding in findings}
        over = sorted(theirs.difference(alert_of.values()))
        for keys in chunks(over, _RESOLVED_AT_ONCE):
            await asyncio.gather(*(send(key, resolves=True) for key in keys))
        return Performed("sent" if over else "other findings keep the alert open", {"alerts": alert_of})
