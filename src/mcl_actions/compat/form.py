"""The keys of an official pipeline file."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from mcl_actions.documents.mistakes import Mistakes, Place
from mcl_actions.documents.validation import validated

Model = TypeVar("Model", bound=BaseModel)
_NULL_IS_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
_NULL_IS_NO_ITEM = BeforeValidator(lambda value: [] if value is None else value)
Map = Annotated[dict[str, Any], _NULL_IS_EMPTY]
Names = Annotated[list[str], _NULL_IS_NO_ITEM]


def validated_at(place: Place, model: type[Model], written: Any) -> Model:
    try:
        return validated(model, written)
    except Mistakes as error:
        raise Mistakes([each.moved(place + each.place) for each in error.mistakes]) from None


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Lenient(BaseModel):
    """Where the official framework lets unknown keys pass."""

    model_config = ConfigDict(extra="allow", frozen=True)


class Part(Strict):
    """A source, filter, transformer or action."""

    type: str = Field(min_length=1)
    config: Map = Field({}, repr=False)


class LegacyFilter(Strict):
    event_type: str | list[str]
    event: Map = {}


class Bodies(Strict):
    event: list[dict[str, Any]] | None = None


class EventTypeFilter(Strict):
    filter: dict[str, Annotated[Bodies, _NULL_IS_EMPTY]]


class Options(Lenient):
    retry_count: int | None = Field(None, ge=0)
    failure_mode: Literal["CONTINUE", "THROW"] | None = None
    failed_events_dir: str | None = None


class Client(Lenient):
    """The `datahub` section. Plugins get all of it; these are the keys that our own client heeds."""

    server: str
    token: str | None = Field(None, repr=False)
    auth: Any = Field(None, repr=False)
    extra_headers: dict[str, str] | None = Field(None, repr=False)
    timeout_sec: float | None = None
    ca_certificate_path: str | None = None
    client_certificate_path: str | None = None
    client_key_path: str | None = None
    disable_ssl_verification: bool = False


class Switch(BaseModel):
    enabled: bool = True


class Form(Strict):
    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")
    enabled: bool = True
    source: Part
    action: Part
    filters: Annotated[list[Part], _NULL_IS_NO_ITEM] = []
    filter: LegacyFilter | None = None
    transform: Annotated[list[Part], _NULL_IS_NO_ITEM] = []
    options: Annotated[Options, _NULL_IS_EMPTY] = Options()
    datahub: Client | None = None


class KafkaConnection(Strict):
    bootstrap: str = "localhost:9092"
    schema_registry_url: str | None = None
    schema_registry_config: Map = Field({}, repr=False)
    consumer_config: Map = Field({}, repr=False)
    client_timeout_seconds: float | None = None


class KafkaSourceForm(Strict):
    connection: Annotated[KafkaConnection, _NULL_IS_EMPTY] = KafkaConnection()
    topic_routes: Annotated[dict[str, str], _NULL_IS_EMPTY] = {}
    # These tune what our intake always does: commit in the background, and filter before decoding.
    async_commit_enabled: bool = True
    async_commit_interval: int = 0
    commit_retry_count: int = 0
    commit_retry_backoff: float = 0.0
    enable_mcl_pre_deserialization_filter: bool = True


class CloudSourceForm(Strict):
    topics: list[str] = Field(["PlatformEvent_v1"], min_length=1)
    lookback_days: int | None = Field(None, ge=0)
    reset_offsets: bool | None = False
    kill_after_idle_timeout: bool = False
    idle_timeout_duration_seconds: int = 30
    consumer_id: str | None = None
    infinite_retry: bool | None = False
    event_processing_time_max_duration_seconds: int = 60
