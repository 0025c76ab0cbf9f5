"""What one effect does to its ticket: create it, comment on it, resolve it or reopen it.

A thread's result remembers the ticket's `key` and `url`, and which findings are `open` and `closed` in it.
Whether the ticket itself is open is always asked, since people close tickets too.
"""

from typing import Literal, NotRequired, TypedDict

from mcl_actions.actions.action import Attempt, Performed, Withheld
from mcl_actions.actions.tickets.tracker import Draft, Issue, Tracker
from mcl_actions.datahub.ledger import id_from
from mcl_actions.errors import Refused

_LOOK_BACK = 86400.0
"""Covers the tries of a thread's earlier effects, and a clock that differs from the service's."""


class Order(TypedDict):
    """An effect's payload."""

    project: str
    thread: str
    stage: Literal["opened", "reminded", "closed"]
    finding: str | None
    draft: Draft
    is_known: NotRequired[bool]
    """Whether the ticket already says that the finding is open."""


class Upkeep:
    def __init__(self, order: Order, attempt: Attempt) -> None:
        self._order = order
        self._attempt = attempt
        self._tracker: Tracker = attempt.client
        self._finding = order["finding"]
        self._since = attempt.received_at - _LOOK_BACK
        earlier = attempt.earlier or {}
        self._key: str | None = earlier.get("key")
        self._open: list[str] = earlier.get("open", [])
        self._closed: list[str] = earlier.get("closed", [])

    async def perform(self) -> Performed | Withheld:
        stage = self._order["stage"]
        if stage != "opened" and self._finding not in self._open:
            return Withheld("the finding has no ticket that is still open for it")
        issue = await self._tracker.read(self._key) if self._key else None
        if stage == "opened":
            return await self._opened(issue)
        if issue is None:
            return Withheld(f"{self._key} was deleted")
        return await (self._reminded(issue) if stage == "reminded" else self._closing(issue))

    async def _opened(self, issue: Issue | None) -> Performed:
        is_relapse = self._finding in (*self._open, *self._closed)
        if issue is None or not (issue.is_open or is_relapse):
            return await self._start_ticket()
        if issue.is_open and self._order.get("is_known"):
            return self._performed(f"{issue.key} is still open", issue)
        if not issue.is_open:
            await self._tracker.reopen(issue.key)
        await self._comment(issue)
        return self._performed(f"{'commented on' if issue.is_open else 'reopened'} {issue.key}", issue)

    async def _start_ticket(self) -> Performed:
        """All effects of a thread would give its next ticket the same name, so each can find another's."""
        project, thread, attempt = self._order["project"], self._order["thread"], self._attempt
        if fault := self._tracker.connection.fault_in(project):
            raise Refused(fault)
        self._open, self._closed = [], []
        name = id_from(attempt.pipeline, thread or attempt.id, self._key)
        mark = f"{name} {attempt.id}"
        found = await self._tracker.find(project, name, self._since) if thread or attempt.is_repeat else None
        if found and found.mark == mark:
            return self._performed(f"an earlier try had created {found.key}", found)
        if found and found.is_open:
            await self._comment(found)
            return self._performed(f"commented on {found.key}", found)
        issue = await self._tracker.create(project, self._order["draft"], mark)
        return self._performed(f"created {issue.key}", issue)

    async def _reminded(self, issue: Issue) -> Performed | Withheld:
        if not issue.is_open:
            return Withheld(f"a person has closed {issue.key}")
        await self._comment(issue)
        return self._performed(f"commented on {issue.key}", issue)

    async def _closing(self, issue: Issue) -> Performed:
        is_last = self._open == [self._finding]
        if not issue.is_open:
            return self._performed(f"{issue.key} was closed already", issue)
        await self._comment(issue)
        if not is_last:
            return self._performed(f"commented on {issue.key}", issue)
        await self._tracker.resolve(issue.key)
        return self._performed(f"resolved {issue.key}", issue)

    async def _comment(self, issue: Issue) -> None:
        if not await self._has_commented(issue):
            await self._tracker.comment(issue.key, self._order["draft"], self._attempt.id)

    async def _has_commented(self, issue: Issue) -> bool:
        attempt = self._attempt
        return attempt.is_repeat and await self._tracker.has_comment(issue.key, attempt.id, self._since)

    def _performed(self, reply: str, issue: Issue) -> Performed:
        still_open, closed = set(self._open), set(self._closed)
        if self._finding:
            joins, leaves = (closed, still_open) if self._order["stage"] == "closed" else (still_open, closed)
            joins.add(self._finding)
            leaves.discard(self._finding)
        state = {"open": sorted(still_open), "closed": sorted(closed)}
        return Performed(reply, {"key": issue.key, "url": issue.url, **state})
