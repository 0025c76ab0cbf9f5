"""Makes one attempt at planning one execution, in the way that its kind calls for."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from mcl_actions.changes.subject import NotIngestedYet
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.delivery.breaker import CircuitBreaker, GuardedCatalogue, NotAsked
from mcl_actions.delivery.failures import FAILURES
from mcl_actions.delivery.following import WithFollowers
from mcl_actions.delivery.retrying import after_failure
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.store import followers, ids
from mcl_actions.store.mutes import Mute
from mcl_actions.store.plans import Decision
from mcl_actions.store.states import EffectState, ExecutionState
from mcl_actions.store.work import ClaimedExecution

Decide = Callable[[ClaimedExecution, Sequence[Mute], Catalogue], Awaitable[Decision]]

_SHORTEST_WAIT_FOR_INGESTION = 2.0


class Planner:
    def __init__(self, revisions: Revisions, catalogue: LiveCatalogue, by_kind: Mapping[str, Decide]) -> None:
        self.database = revisions.database
        self.destinations = revisions.destinations
        self._revisions = revisions
        self._catalogue = catalogue
        self._by_kind = by_kind
        self._followers = self.database.batched(followers.of_entities)
        # The claim whose look-ups later ones may share: its time in the store, and on the monotonic clock.
        self._shared_claimed_at = 0.0
        self._shared_fresh_since = 0.0

    async def attempt(self, claimed: ClaimedExecution, mutes: Sequence[Mute], fresh_since: float) -> Decision:
        """`fresh_since` is the time of the claim on the monotonic clock, by which look-ups are cached."""
        now = claimed.claimed_at
        breaker = self.destinations.breaker(ids.LOOKUPS)
        answers = self._catalogue.since(self._oldest_usable(claimed, fresh_since))
        catalogue = GuardedCatalogue(answers, breaker, now, claimed.state == ExecutionState.REPLANNING)
        try:
            return await self._by_kind[claimed.kind](
                claimed, mutes, WithFollowers(catalogue, self._followers.submit)
            )
        except NotIngestedYet as error:
            wait = max(_SHORTEST_WAIT_FOR_INGESTION, (now - claimed.not_before) / 4)
            return Decision(claimed, ExecutionState.READY, str(error), now + wait)
        except NotAsked as error:
            return Decision(claimed, ExecutionState.REPLANNING, str(error), now, claimed.streak)
        except FAILURES as error:
            if not catalogue.has_failed:  # It says nothing about DataHub.
                breaker = CircuitBreaker(claimed.pipeline)
            ended_at = self.database.now()
            outcome = after_failure(claimed, error, breaker, ended_at, self.destinations.delivery.retry_for)
            state = (
                ExecutionState.FAILED if outcome.state is EffectState.FAILED else ExecutionState.REPLANNING
            )
            return Decision(claimed, state, outcome.reply, ended_at + outcome.delay, outcome.streak)
        finally:
            claimed.event = b""  # It may be megabytes.

    def _oldest_usable(self, claimed: ClaimedExecution, fresh_since: float) -> float:
        """Answers must be newer than the moment when it came due, so a busy entity's backlog shares them."""
        if not claimed.due_at < self._shared_claimed_at <= claimed.claimed_at:
            self._shared_claimed_at = claimed.claimed_at
            self._shared_fresh_since = fresh_since
        pipeline = self._revisions.known.get(claimed.revision)
        if pipeline is None or pipeline.may_write:  # A writer must see earlier writes.
            return fresh_since
        return self._shared_fresh_since
