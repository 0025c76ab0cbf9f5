"""Ids, lanes and queues. An event's derive from it and the pipeline, so reading it again adds nothing.

An execution's id is its event's key, a dash and its stream. The key starts with the event's time, which
keeps inserts at the end of the indexes however long history grows.
"""

import uuid
from functools import lru_cache
from hashlib import blake2b

from mcl_actions.store.states import Purpose

LIVE = "live"
DRY_RUN = "dry run"
BACKFILL = "backfill"
FILE = "file"
LOOKUPS = "datahub look-ups"
"""The destination of executions that wait to be planned."""


def file_scope(live: str) -> str:
    return FILE if live == LIVE else f"{FILE} {live}"


def live_scope(scope: str) -> str | None:
    """The live scope whose pipelines can finish this one's work. None for a dry run."""
    if scope.startswith(DRY_RUN):
        return None
    return LIVE if scope == FILE or scope.startswith(BACKFILL) else scope.removeprefix(f"{FILE} ")


def new_dry_run() -> str:
    """Each dry run has a scope of its own, so that it can be repeated on the same events."""
    return f"{DRY_RUN} {uuid.uuid4().hex[:8]}"


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and both databases refuse half a surrogate pair."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def digest_of(*parts: str, size: int = 8) -> bytes:
    return blake2b("\x1f".join(parts).encode(errors="replace"), digest_size=size).digest()


def event_key(time_ms: int, fingerprint: str) -> str:
    return f"{time_ms % 16**11:011x}{digest_of(fingerprint).hex()}"


def time_ms_of(execution_id: str) -> int:
    return int(execution_id[:11], 16)


@lru_cache(maxsize=4096)
def stream(scope: str, pipeline: str, dry_run: bool) -> str:
    """Keeps a pipeline's ids, lanes and counters apart from every other's, and from its own dry run's."""
    return digest_of(scope, pipeline, str(dry_run), size=6).hex()


def number_of(*parts: str) -> int:
    """A lane or a lock. Two that collide merely take turns."""
    return int.from_bytes(digest_of(*parts), signed=True)


def channel_lane(queue: str, channel: str) -> int:
    return number_of(queue, channel)


def effect_id(execution_id: str, step: int, purpose: str, number: int) -> str:
    """Receivers drop repeats by it, so its spelling is a stored format."""
    if purpose == Purpose.APPROVAL_REQUEST:
        return f"{execution_id}-s{2 * step + 1}-{number + 1}"
    if purpose == Purpose.APPROVAL_LAPSE:
        return f"{execution_id}-s{2 * step + 2}-{number + 1}"
    return f"{execution_id}-{step + 1}-{number + 1}"


@lru_cache(maxsize=4096)
def queue_name(scope: str, destination: str, pipeline: str) -> str:
    """A pipeline's work for one destination. Queues take turns, so one's backlog delays no other."""
    return storable(f"{scope}\t{destination}\t{pipeline}")


def queues_of(scope: str) -> tuple[str, str]:
    """Their names lie between these two."""
    return f"{scope}\t", f"{scope}\n"


def destination_in(queue: str) -> str:
    return queue.split("\t")[1]


def pipeline_in(queue: str) -> str:
    return queue.split("\t", 2)[2]
