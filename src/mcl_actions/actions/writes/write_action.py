"""The base of every action that writes to DataHub."""

from abc import abstractmethod
from collections.abc import AsyncIterable, Awaitable, Iterable
from dataclasses import asdict
from typing import Any, ClassVar

from mcl_actions.actions.action import Action, Attempt, Effect, Execution, Reply
from mcl_actions.actions.calling import call, in_thread
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.writes.hand_over import hand_over
from mcl_actions.actions.writes.places import why_unwritable
from mcl_actions.actions.writes.write import Write
from mcl_actions.actions.writes.writer import Author, Writer
from mcl_actions.errors import Refused

Writes = Iterable[Write] | AsyncIterable[Write]


class WritesToDataHub(Action):
    """Hands each planned write to the `datahub` connection, which decides whether to send it."""

    connection_kind: ClassVar[str | None] = DATAHUB
    result_fields: ClassVar[tuple[str, ...]] = ()

    async def perform(self, attempt: Attempt) -> Reply:
        if "refusal" in attempt.payload:
            raise Refused(attempt.payload["refusal"])
        writer: Writer = attempt.client
        write = Write(**attempt.payload["write"])
        if write.replaces:
            return await hand_over(writer, write, author_of(attempt))
        return await writer.write(write, author_of(attempt))

    def references(self) -> list[tuple[str, str]]:
        """The entity types and short names in the step, which must resolve when it runs."""
        return []

    def writes_columns(self) -> bool:
        """Whether it may write to a column."""
        return True


class WriteAction(WritesToDataHub):
    """An action that says what DataHub should hold. The ledger, the loop cap and `limit` all apply to it.

    `writes` may be plain or `async`, and may return or yield. It only reads, because dry runs call it too.
    """

    @abstractmethod
    def writes(self, execution: Execution) -> Writes | Awaitable[Iterable[Write]]: ...

    async def plan(self, execution: Execution) -> list[Effect]:
        found: Writes = await call(self.writes, execution)
        if isinstance(found, AsyncIterable):
            writes = [write async for write in found]
        else:
            writes = await in_thread(lambda: list(found))
        return [write_effect(execution, write, remove=write.value is None) for write in writes]


def author_of(attempt: Attempt) -> Author:
    copy_of = attempt.payload.get("copy_of", {})
    return Author(
        id=attempt.id,
        pipeline=attempt.pipeline,
        execution_id=attempt.execution_id,
        received_at=attempt.received_at,
        finding=attempt.finding or "",
        is_closing=attempt.stage == "closed",
        is_repeat=attempt.is_repeat,
        checkpoint=attempt.checkpoint,
        only_agrees="only_agrees" in attempt.payload,
        source=copy_of.get("source", ""),
        source_column=copy_of.get("source_column", ""),
    )


def write_effect(
    execution: Execution, write: Write, *, remove: bool = False, copy_of: dict[str, Any] | None = None
) -> Effect:
    """`remove` marks a removal in the summary, for an action whose name does not say so."""
    summary: dict[str, Any] = write.summary()
    if remove:
        summary["remove"] = True
    if execution.digest or write.entity != execution.entity.urn:
        summary["entity"] = write.entity
    payload = {"write": asdict(write), **({"copy_of": copy_of} if copy_of else {})}
    if not write.replaces:  # Requests for approval keep a hash of the payload, and older ones lack this key.
        del payload["write"]["replaces"]
    if reason := why_unwritable(write.slot):
        return Effect(payload, summary, withheld=reason)
    return Effect(payload, summary, writes_to=write.entity)


def refusal(reason: str) -> Effect:
    """An effect that always fails, so that work which was left undone is seen."""
    return Effect({"refusal": reason}, {"refused": reason})
