"""`doctor --send`: one message through each connection, marked as a test, and one ticket for each tracker."""

import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import orjson

from mcl_actions.actions.kafka.client import KafkaClient
from mcl_actions.actions.kafka.step import Kafka, KafkaConnection
from mcl_actions.actions.messages.notice import Listing, Notice, as_text, line
from mcl_actions.actions.notify import NotifyClient
from mcl_actions.actions.slack.blocks import slack_message
from mcl_actions.actions.slack.client import SlackClient
from mcl_actions.actions.teams.card import teams_message
from mcl_actions.actions.tickets.step import Ticket
from mcl_actions.actions.tickets.tracker import Draft, Tracker
from mcl_actions.errors import DeliveryError
from mcl_actions.workspace.checks import Check, Failed, Skipped
from mcl_actions.workspace.online import Services, channels_of

_TITLE = "A test by mcl-actions doctor"
_NOTICE = Notice(
    heading=line(_TITLE),
    changes=Listing(lines=[line("This connection works. There is nothing to do.")], total=1),
    custom=None,
    affected=Listing(lines=[], total=0),
    notes=[],
    footer="",
)
_CLOCKS_DIFFER_BY = 3600.0


def sending_checks(services: Services) -> Iterator[Check]:
    for name, reached in services.connections.items():
        yield Check(f"send through {name}", _Sender(services, name).send, reached)


class _Sender:
    def __init__(self, services: Services, name: str) -> None:
        self._services = services
        self._name = name
        self._id = uuid.uuid4().hex
        self._pipelines = [each for each in services.workspace.pipelines if each.mode != "disabled"]
        self._actions = [
            step.action for each in self._pipelines for step in each.steps if step.connection == name
        ]

    async def send(self) -> str:
        client = self._services.clients[self._name]
        match self._services.workspace.settings.connections[self._name].key:
            case "slack":
                return await self._slack(client)
            case "teams":
                status = await client.post(teams_message(_NOTICE, []))
                return f"the workflow answered {status}; see that it posted"
            case "webhook":
                return str((await client.send(self._id, self._json(), "application/json")).reply)
            case "kafka":
                return await self._kafka(client)
            case "notify":
                return await self._notify(client)
        return await self._ticket(client)

    def _json(self) -> bytes:
        data = {"id": self._id, "message": _TITLE}
        envelope = {"type": "doctor.test", "timestamp": datetime.now(UTC), "data": data}
        return orjson.dumps(envelope, option=orjson.OPT_UTC_Z | orjson.OPT_OMIT_MICROSECONDS)

    async def _slack(self, client: SlackClient) -> str:
        """To the first channel that a step names, or else to the app itself."""
        named = (
            channel
            for each in self._pipelines
            for name, channel, _ in channels_of(each)
            if name == self._name
        )
        channel = "" if client.is_webhook else next(named, None) or (await client.installation.home()).bot
        return (await client.post(channel, slack_message(_NOTICE, []))).reply

    async def _kafka(self, client: KafkaClient) -> str:
        connection = self._services.workspace.settings.connection[self._name]
        assert isinstance(connection, KafkaConnection)
        templates = (each.topic for each in self._actions if isinstance(each, Kafka) and each.topic)
        topic = connection.topic or next((each.source for each in templates if each.is_constant), None)
        if topic is None:
            raise Skipped("neither the connection nor a step names a topic outright")
        return await client.produce(
            topic, "doctor", self._json(), {"id": self._id, "content-type": "application/json"}
        )

    async def _notify(self, client: NotifyClient) -> str:
        send = partial(client.send, _TITLE, as_text(_NOTICE), "info", None, self._id)
        reply = await send()
        if await client.pairs_alerts():
            await send(resolves=True)
            return "raised an alert, and resolved it"
        return reply

    async def _ticket(self, tracker: Tracker) -> str:
        """As the first step that names its project would, since the project may require its fields."""
        step = next((each for each in self._actions if isinstance(each, Ticket) and each.fixed_project), None)
        if step is None or step.fixed_project is None:
            raise Skipped("no step names a project outright")
        labels = [each.source for each in step.labels if each.is_constant]
        draft = Draft(
            title=_TITLE, notice=_NOTICE, markdown=None, labels=labels, type=step.type, fields=step.fields
        )
        issue = await tracker.create(step.fixed_project, draft, self._id)
        try:
            await tracker.comment(issue.key, draft, self._id)
            await tracker.resolve(issue.key)
            found = await tracker.find(step.fixed_project, self._id, time.time() - _CLOCKS_DIFFER_BY)
        except DeliveryError as error:
            raise Failed(f"opened {issue.url}, but then: {error}") from None
        if found is None:
            raise Failed(
                f"{issue.url} cannot be found again by our mark, so a retry could open a second ticket"
            )
        if found.is_open:
            raise Failed(f"{issue.url} still counts as open after it was resolved")
        return f"opened and resolved {issue.url}"
