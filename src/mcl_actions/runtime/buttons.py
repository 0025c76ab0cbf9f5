"""Takes clicks on Approve and Reject from each Slack connection that has an app token.

Slack hands a click to any one of the workers, so all that it takes to judge one is in the store.
"""

import asyncio
import logging
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mcl_actions.actions.connection import Connection
from mcl_actions.actions.messages.approvers import STANDING_ASPECTS, standing_in
from mcl_actions.actions.messages.people import USER
from mcl_actions.actions.slack.approval import Click, click_in
from mcl_actions.actions.slack.connection import SlackConnection
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.gms import Gms
from mcl_actions.errors import DeliveryError
from mcl_actions.retry import backoff
from mcl_actions.store import approvals, deciding
from mcl_actions.store.approvals import ApprovalStatus, Request
from mcl_actions.store.database import Database, StoreUnavailable
from mcl_actions.store.deciding import Answer, Decided, Decider
from mcl_actions.store.sql import Transaction

if TYPE_CHECKING:
    from mcl_actions.actions.slack.client import SlackClient
    from mcl_actions.actions.slack.socket_mode import Acknowledge

_LONGEST_DELAY = 60.0
_TIME_TO_IDENTIFY = 1.2
"""For each of two questions in a row. Slack waits three seconds for the acknowledgement."""

log = logging.getLogger(__name__)


class _Clicker(NamedTuple):
    decider: Decider
    doubt: str
    """Why they may not have been recognised."""
    objection: str | None = None
    """Why their click cannot count at all."""


class Buttons:
    def __init__(self, database: Database, gms: Gms, notices: MutableMapping[str, str]) -> None:
        self._reader = EntityReader(gms)
        self._database = database
        self._notices = notices
        self._connections: Mapping[str, Connection] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def follow(self, connections: Mapping[str, Connection]) -> None:
        """Listen on these from now on. It raises what ended a listener, which only a bug does."""
        for task in self._tasks:
            if task.done():
                task.result()
        if connections is not self._connections:
            await self.close()
            self._connections = connections
            self._tasks = [
                asyncio.create_task(self._keep_listening(name, each))
                for name, each in connections.items()
                if isinstance(each, SlackConnection) and each.takes_clicks
            ]

    async def close(self) -> None:
        tasks = self._tasks
        self._tasks = []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_listening(self, name: str, connection: SlackConnection) -> None:
        from mcl_actions.actions.slack.socket_mode import listen

        client = connection.open(name)
        subject = f"buttons of {name}"
        failures = 0
        try:
            while True:
                try:
                    await listen(
                        client, partial(self._handle, client), lambda: self._notices.pop(subject, None)
                    )
                    failures = 0
                except DeliveryError as error:
                    if subject not in self._notices:
                        log.warning("%s: clicks on Approve and Reject cannot arrive: %s", name, error)
                    self._notices[subject] = f"{name}: clicks on Approve and Reject cannot arrive: {error}"
                    failures += 1
                    await asyncio.sleep(error.retry_after or backoff(failures, _LONGEST_DELAY))
        finally:
            self._notices.pop(subject, None)
            await client.close()

    async def _handle(
        self, client: "SlackClient", payload: dict[str, Any], acknowledge: "Acknowledge"
    ) -> None:
        click = click_in(payload)
        if click is None:
            await acknowledge()
            return
        try:
            objection, clicker = await asyncio.gather(
                _objection_to(click, client), self._identify(click, client)
            )
            if objection := objection or clicker.objection:
                await acknowledge()
                with suppress(DeliveryError):
                    await client.tell_privately(click.channel, click.member, objection)
                return
            decided = await self._database.write(partial(_decide, click, clicker.decider))
        except StoreUnavailable as error:  # Left unacknowledged, so Slack shows that the click failed.
            log.error("a click in Slack was not taken: %s", error)
            return
        await acknowledge()
        with suppress(DeliveryError):  # The decision stands, and another click would show it.
            if decided.not_theirs or decided.left_waiting or not (decided.counted or decided.too_late):
                await client.tell_privately(
                    click.channel, click.member, f"{decided.sentence}.{clicker.doubt}"
                )
            else:
                await client.update(click.channel, click.ts, click.answered(decided.sentence))

    async def _identify(self, click: Click, client: "SlackClient") -> _Clicker:
        """A DataHub user decides by their groups as they are now, and only while they are active."""
        asked = await self._database.read(partial(_requests_in, click))
        email = None
        doubt = ""
        try:
            email = await asyncio.wait_for(client.email_of(click.member), _TIME_TO_IDENTIFY)
        except (DeliveryError, TimeoutError) as error:
            doubt = f" Your e-mail address could not be read: {str(error) or 'Slack was too slow'}."
        addresses = [click.member, email] if email else [click.member]
        known = _known_as(asked, addresses)
        who = f"{known or email or click.member_name} in Slack ({click.member})"
        clicker = _Clicker(Decider(who, [*addresses, click.asked_channel]), doubt)
        if doubt and not known and click.approves and any(request.authors for request in asked):
            return clicker._replace(
                objection=f"Your yes did not count, as it must be a second person's.{doubt}"
            )
        if known is None:
            return clicker

        try:
            found = await asyncio.wait_for(self._reader.read(known, STANDING_ASPECTS), _TIME_TO_IDENTIFY)
        except (DeliveryError, TimeoutError):
            return clicker._replace(
                objection="Your click did not count: DataHub cannot say who you are just now."
            )
        standing = standing_in(known, found.aspects if found else {})
        if not standing:
            return clicker._replace(
                objection="Your click did not count: DataHub says that you are no longer active."
            )
        return _Clicker(Decider(who, [*addresses, click.asked_channel, *standing]), doubt)


async def _objection_to(click: Click, client: "SlackClient") -> str | None:
    """In a Slack Connect channel, people of other organisations can press the buttons too."""
    try:
        async with asyncio.timeout(_TIME_TO_IDENTIFY):
            is_ours = await client.installation.includes(click.member, click.team_id)
    except (DeliveryError, TimeoutError) as error:
        reason = str(error) or "Slack was too slow"
        return f"Your click did not count, because your organisation could not be read: {reason}."
    return (
        None
        if is_ours
        else "Your click did not count: only people of the organisation that asked can decide."
    )


def _requests_in(click: Click, tx: Transaction) -> list[Request]:
    search = approvals.Search(ids=approvals.in_message(tx, click.message_key))
    return [each.request for each in approvals.find(tx, search)]


def _decide(click: Click, decider: Decider, tx: Transaction) -> Decided:
    answer = Answer(ApprovalStatus.APPROVED if click.approves else ApprovalStatus.REJECTED)
    return deciding.decide(tx, dict.fromkeys(approvals.in_message(tx, click.message_key), answer), decider)


def _known_as(asked: Sequence[Request], addresses: Sequence[str]) -> str | None:
    """The DataHub user whom a request took to be behind one of the addresses."""
    names = [each.approvers[address] for each in asked for address in addresses if address in each.approvers]
    return next((name for name in names if name.startswith(USER)), None)
