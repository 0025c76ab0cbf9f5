"""What the HTTP routes share: the store, and the one door through which their writes pass."""

from collections.abc import Callable

from aiohttp import web

from mcl_actions.sandbox.gms.change_log import ChangeLog
from mcl_actions.sandbox.gms.model import SYSTEM_ACTOR, Forbidden, entity_type, key_aspect
from mcl_actions.sandbox.gms.proposal import Proposal
from mcl_actions.sandbox.gms.store import Store


class Backend:
    def __init__(self, log: ChangeLog) -> None:
        self.log = log
        self.store = Store(log)
        self.caller = "urn:li:corpuser:datahub"
        """Who makes every write that arrives over HTTP."""
        self.personal_tokens: dict[str, str] = {}
        """People's own access tokens, each with its user."""
        self.before_write: Callable[[list[Proposal]], None] | None = None
        """Runs before each write that arrives over HTTP. It may write first, or raise a `Rejection`."""
        self.proposals: list[Proposal] = []
        """Every proposal that arrived over HTTP and could be parsed, whatever became of it."""
        self.privileges: dict[str, set[str]] = {}
        """By entity type, all that the caller may do. For a type that is not listed, anything."""
        self.cursor_generation = 0
        self.secret_series: set[str] = set()
        """The entities whose time series the caller may not view."""
        self.stale_hits: set[str] = set()
        """URNs that the search index has and the database lacks. They leave gaps in the pages of a scroll."""

    def holder_of(self, request: web.Request) -> str | None:
        return self.personal_tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))

    def privileges_on(self, urn: str) -> set[str]:
        return self.privileges.get(
            entity_type(urn), {"EDIT_ENTITY", "DELETE_ENTITY", "MANAGE_USERS_AND_GROUPS"}
        )

    def require(self, privilege: str, urn: str) -> None:
        """The system user is let through before any policy is read."""
        if self.caller != SYSTEM_ACTOR and privilege not in self.privileges_on(urn):
            raise Forbidden(f"User {self.caller} is unauthorized to modify entity {urn}")

    def submit(self, proposals: list[Proposal], *, queued: bool) -> None:
        self.proposals += proposals
        for proposal in proposals:
            self.require("EDIT_ENTITY", proposal.urn)
        if self.before_write:
            self.before_write(proposals)
        if queued:
            self.store.queue(proposals, self.caller)
        else:
            self.store.write(proposals, self.caller)
        self.log.flush()

    def remove(self, urn: str, aspect: str | None, actor: str) -> int:
        """Delete one aspect, or the entity and then every reference to it. Returns how many aspects went."""
        if aspect in (None, key_aspect(urn)):
            if rows := self.store.delete(urn, actor):
                self.store.delete_references(urn)
        else:
            rows = int(aspect in self.store.rows(urn))
            self.store.delete_aspect(urn, str(aspect))
        self.log.flush()
        return rows


BACKEND = web.AppKey("backend", Backend)
