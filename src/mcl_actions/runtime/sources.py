"""Opens the source that the settings name."""

import math
import time

from mcl_actions.datahub.gms import Gms
from mcl_actions.events.api import EARLIEST, ApiSource
from mcl_actions.events.kafka.source import KafkaSource, group_of
from mcl_actions.events.source import Source
from mcl_actions.runtime.engine import Engine
from mcl_actions.runtime.intake import StoredPositions
from mcl_actions.workspace.settings import Settings

EVENTS_API = "events api"


def open_source(engine: Engine) -> Source:
    """The source for a worker. It resumes where the last worker stopped, unless this is a dry run."""
    settings = engine.program.settings.source
    if engine.dry_run:
        start = (settings.events_api or settings.kafka).start
        return read_only_source(
            engine.program.settings, engine.gms, since=0.0 if start == "earliest" else None
        )
    if api := settings.events_api:
        lookback = EARLIEST if api.start == "earliest" else None
        return ApiSource(engine.gms, EVENTS_API, StoredPositions(engine, EVENTS_API), lookback_days=lookback)
    return KafkaSource(settings.kafka, StoredPositions(engine, group_of(settings.kafka)))


def read_only_source(
    settings: Settings, gms: Gms, *, since: float | None, stop_at_end: bool = False
) -> Source:
    """A source that joins no group and saves no position. With no `since` it starts at the log's end."""
    if settings.source.events_api:
        days = None if since is None else min(EARLIEST, math.ceil((time.time() - since) / 86400))
        return ApiSource(gms, EVENTS_API, None, lookback_days=days, stop_at_end=stop_at_end)
    return KafkaSource(settings.source.kafka, None, since=since, stop_at_end=stop_at_end)
