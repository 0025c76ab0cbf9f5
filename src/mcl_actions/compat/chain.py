"""Plugins and their events as objects of the official package, which is imported only through here."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import orjson
from datahub.ingestion.graph.client import DataHubGraph
from datahub.ingestion.graph.config import DatahubClientConfig
from datahub_actions.action.action_registry import action_registry
from datahub_actions.api.action_graph import AcrylDataHubGraph
from datahub_actions.event import event_registry as events
from datahub_actions.event.event_envelope import EventEnvelope
from datahub_actions.filter.filter_registry import filter_registry
from datahub_actions.pipeline.pipeline_context import PipelineContext
from datahub_actions.source.event_source import EventSource
from datahub_actions.transform.transformer_registry import transformer_registry

from mcl_actions.compat.envelopes import CHANGE_LOG, Envelope
from mcl_actions.compat.form import Form, Part
from mcl_actions.delivery.failures import reason_of
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, unknown

_REGISTRIES: dict[str | int, Any] = {
    "filters": filter_registry,
    "transform": transformer_registry,
    "action": action_registry,
}
# Plugins compare an envelope's type with `is`, so it must be the package's own string.
_TYPES = {
    name: name
    for name in (
        events.METADATA_CHANGE_LOG_EVENT_V1_TYPE,
        events.ENTITY_CHANGE_EVENT_V1_TYPE,
        events.RELATIONSHIP_CHANGE_EVENT_V1_TYPE,
    )
}

Builder = Callable[[Any], Any]


def find_classes(plugins: Mapping[Place, Part]) -> dict[Place, Any]:
    """Imports them, and creates nothing. Raises `Mistakes`."""
    classes, mistakes = {}, []
    for place, part in plugins.items():
        registry = _REGISTRIES[place[0]]
        try:
            classes[place] = registry.get(part.type)
        except (Exception, SystemExit) as error:
            message = f"cannot load {part.type}: {reason_of(error.__cause__ or error)}"
            if part.type not in registry.mapping and not {".", ":"} & set(part.type):
                message = unknown(part.type, "an installed plugin", registry.mapping)
            mistakes.append(Mistake((*place, "type"), message))
    if mistakes:
        raise Mistakes(mistakes)
    return classes


def _builder(schema: Any) -> Builder | None:
    """None where the JSON is the value already. The change log's only unions are with null."""
    # Not at the top, where a missing official package would be reported by this dependency's name.
    from avrogen.avrojson import get_global_json_converter

    match schema.type:
        case "union":
            return _builder(next(each for each in schema.schemas if each.type != "null"))
        case "record":
            return _record_builder(get_global_json_converter().schema_types[schema.fullname])
        case "bytes":
            return str.encode
        case "map":
            return dict  # A copy, since a plugin may change it.
    return None


def _record_builder(record_class: Any) -> Builder:
    builders = {field.name: _builder(field.type) for field in record_class.RECORD_SCHEMA.fields}
    defaults = dict(record_class._construct({}).items())
    new = partial(record_class.__new__, record_class)

    def build(fields: dict[str, Any]) -> Any:
        record = new()
        record._inner_dict = values = defaults.copy()
        for name, value in fields.items():
            if name in builders:
                values[name] = builder(value) if (builder := builders[name]) else value
        return record

    return build


change_log_event = _record_builder(events.MetadataChangeLogEvent)
"""A change-log event as an object of the official SDK, in a twentieth of the time that its own reader takes.

That reader checks each value against each branch of each union. Ours have been through Avro already.
"""


class _AcknowledgingSource(EventSource):  # type: ignore[misc]
    """`ctx.event_source`, through which a plugin acknowledges what it deferred."""

    def __init__(self, acknowledge: Callable[[Any], None]) -> None:
        self._acknowledge = acknowledge

    @classmethod
    def create(cls, config_dict: dict[str, Any], ctx: PipelineContext) -> EventSource:
        raise NotImplementedError("the worker makes it")

    def events(self) -> Iterable[EventEnvelope]:
        raise NotImplementedError("the worker reads the events")

    def ack(self, event: EventEnvelope, processed: bool = True) -> None:
        if processed:
            self._acknowledge(event.meta)

    def close(self) -> None:
        """The worker closes the real source."""


class Chain:
    """Every method, the constructor included, runs on the file's plugin thread."""

    def __init__(self, form: Form, plugins: Mapping[Place, Part], acknowledge: Callable[[Any], None]) -> None:
        self._plugins: dict[str | int, list[Any]] = {kind: [] for kind in _REGISTRIES}
        place: Place = ("datahub",)
        classes = find_classes(plugins)
        try:
            client = form.datahub and DatahubClientConfig(**form.datahub.model_dump(exclude_unset=True))
            graph = AcrylDataHubGraph(DataHubGraph(client)) if client else None
            context = PipelineContext(form.name, graph, _AcknowledgingSource(acknowledge))
            for place, plugin_class in classes.items():
                if (plugin := plugin_class.create(plugins[place].config, context)) is None:
                    raise TypeError("its `create` returned None")
                self._plugins[place[0]].append(plugin)
        except (Exception, SystemExit) as error:
            raise Mistakes(
                [Mistake(place, f"this cannot be created: {reason_of(error)}", on_key=True)]
            ) from None

    def wrap(self, envelope: Envelope) -> EventEnvelope:
        event_type = _TYPES[envelope["event_type"]]
        if event_type == CHANGE_LOG:
            event = change_log_event(envelope["event"])
        else:
            event = events.event_registry.get(event_type).from_json(json.dumps(envelope["event"]))
        return EventEnvelope(event_type, event, orjson.loads(orjson.dumps(envelope["meta"])))

    def prepare(self, wrapped: EventEnvelope) -> Envelope | None:
        """Through the filters and transformers. None if one of them drops it."""
        prepared = self._through_stages(wrapped)
        return None if prepared is None else json.loads(prepared.as_json())

    def act(self, wrapped: EventEnvelope) -> bool | None:
        """Whether the action acknowledged it. None if it was dropped on the way there."""
        if (prepared := self._through_stages(wrapped)) is None:
            return None
        answer = self._plugins["action"][0].act(prepared)
        return answer is None or bool(answer)

    def close(self) -> None:
        for action in self._plugins["action"]:
            action.close()

    def _through_stages(self, wrapped: EventEnvelope) -> EventEnvelope | None:
        if not all(each.matches(wrapped) for each in self._plugins["filters"]):
            return None
        for transformer in self._plugins["transform"]:
            if (wrapped := transformer.transform(wrapped)) is None:
                return None
        return wrapped
