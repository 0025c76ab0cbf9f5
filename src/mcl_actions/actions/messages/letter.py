"""The stored form of one message to one recipient."""

from typing import TypedDict

from mcl_actions.actions.messages.notice import Notice
from mcl_actions.actions.messages.people import Contact


class Letter(TypedDict):
    pipeline: str
    to: Contact | None
    """None where the connection itself says where messages go."""
    notice: Notice
    mentions: list[Contact]
    fallback: list[Contact]
    """Who gets it if `to` turns out to be unreachable."""
    told: list[str]
    """The fallbacks that get the same news anyway, and are not sent it twice."""
    count: int
    """How many messages it stands for."""
