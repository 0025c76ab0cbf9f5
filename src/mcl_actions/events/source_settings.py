"""The settings of the sources: `source.kafka` and `source.events_api`."""

import os
from typing import Any, Literal

from pydantic import BaseModel, Field

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.events.registries.registry import RegistrySettings

Start = Literal["latest", "earliest"]


def from_variable(name: str, default: str) -> Any:
    return Field(default_factory=lambda: os.environ.get(name) or default, validate_default=True)


class _Settings(BaseModel):
    model_config = YAML_MAP


class Topics(_Settings):
    versioned: str = from_variable(
        "METADATA_CHANGE_LOG_VERSIONED_TOPIC_NAME", "MetadataChangeLog_Versioned_v1"
    )
    """The change log."""
    timeseries: str = from_variable(
        "METADATA_CHANGE_LOG_TIMESERIES_TOPIC_NAME", "MetadataChangeLog_Timeseries_v1"
    )
    """Runs and assertion results. Read only if a pipeline needs it."""
    failed: str = from_variable(
        "FAILED_METADATA_CHANGE_PROPOSAL_TOPIC_NAME", "FailedMetadataChangeProposal_v1"
    )
    """Proposals that DataHub refused. Read only if a pipeline or `datahub.write: kafka` needs it."""
    proposals: str = from_variable("METADATA_CHANGE_PROPOSAL_TOPIC_NAME", "MetadataChangeProposal_v1")
    """Where `datahub.write: kafka` sends write-backs."""


class KafkaSettings(_Settings):
    bootstrap: str = from_variable("KAFKA_BOOTSTRAP_SERVER", "localhost:9092")
    """The brokers, separated by commas."""
    schema_registry: RegistrySettings = from_variable(
        "SCHEMA_REGISTRY_URL", "http://localhost:8080/schema-registry/api/"
    )
    """The registry's URL, or a map with its credentials too."""
    group: str = "mcl-actions"
    """The consumer group."""
    start: Start = "latest"
    """Where to begin on a topic that this group has never read."""
    topics: Topics = Field(default_factory=Topics)
    """DataHub's topics, if they were renamed."""
    properties: dict[str, str | int | float | bool] = Field(default_factory=dict, repr=False)
    """Handed to librdkafka. They win over our defaults and over `KAFKA_PROPERTIES_*` variables."""


class EventsApiSettings(_Settings):
    start: Start = "latest"
    """Where to begin on a topic that was never read."""
