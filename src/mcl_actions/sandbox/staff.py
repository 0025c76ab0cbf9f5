"""Gives each user of the stand-in DataHub an account in the stand-in Slack, however they got there."""

import json
import threading
from urllib.parse import unquote

from mcl_actions.sandbox.gms.model import Json, values_at
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox

_USER = "urn:li:corpuser:"
_NAMES = (
    ("corpUserEditableInfo", "displayName"),
    ("corpUserInfo", "displayName"),
    ("corpUserInfo", "fullName"),
)
_EMAILS = (
    ("corpUserInfo", "email"),
    ("corpUserEditableInfo", "email"),
    ("corpUserSettings", "notificationSettings.emailSettings.email"),
)
_MEMBER_IDS = (
    ("slackUserInfo", "id"),
    ("corpUserEditableInfo", "slack"),
    ("corpUserSettings", "notificationSettings.slackSettings.userHandle"),
)


class Staff:
    def __init__(self, datahub: DataHub, inbox: Inbox) -> None:
        self._datahub = datahub
        self._inbox = inbox
        self._lock = threading.Lock()
        self._records_read = 0
        self._names: dict[str, str] = {}

    def catch_up(self) -> None:
        """Take in the users that the change log has named since the last time."""
        with self._lock:
            records = self._datahub.records[self._records_read :]
            self._records_read += len(records)
            for user in dict.fromkeys(user for record in records for user in _users_in(record)):
                self._enrol(user)

    def name_of(self, member: str) -> str | None:
        self.catch_up()
        return self._names.get(member)

    def _enrol(self, user: str) -> None:
        username = unquote(user.removeprefix(_USER))
        emails = [each for each in (*self._values(user, _EMAILS), username) if "@" in each]
        name = next(iter(self._values(user, _NAMES)), username)
        for member in (*map(self._inbox.add_member, emails), *self._values(user, _MEMBER_IDS)):
            self._names[member] = name

    def _values(self, user: str, places: tuple[tuple[str, str], ...]) -> list[str]:
        store = self._datahub.store
        found = (
            value for aspect, path in places for value in values_at(store.value(user, aspect) or {}, path)
        )
        return [value.strip() for value in found if isinstance(value, str) and value.strip()]


def _users_in(record: Json) -> list[str]:
    """Connectors often name an owner whom they never ingest."""
    if record["entityUrn"].startswith(_USER):
        return [record["entityUrn"]]
    if record["aspectName"] != "ownership" or not record["aspect"]:
        return []
    owners = values_at(json.loads(record["aspect"]["value"]), "owners.owner")
    return [owner for owner in owners if owner.startswith(_USER)]
