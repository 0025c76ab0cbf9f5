"""Plugins for the official framework, written against its own classes as a user would."""

import json
import threading
from pathlib import Path

from datahub.metadata.schema_classes import MetadataChangeLogClass
from datahub_actions.action.action import Action
from datahub_actions.event.event_registry import METADATA_CHANGE_LOG_EVENT_V1_TYPE
from datahub_actions.filter.filter import Filter
from datahub_actions.transform.transformer import Transformer

from tests.rig.waiting import eventually


class _Configured:
    def __init__(self, config, context):
        self.config, self.context = config, context

    @classmethod
    def create(cls, config, context):
        return cls(config, context)


class Recorder(_Configured, Action):
    """Writes a line for each call to `to`.

    Events whose JSON holds the text in `defer`, `fail` or `hang` get that treatment. A hang lasts until the
    file `until` exists. With `flush`, closing acknowledges the last event that was deferred.
    """

    deferred = None

    def __init__(self, config, context):
        super().__init__(config, context)
        self.note(
            "create",
            pipeline=context.pipeline_name,
            server=context.graph and context.graph.graph.config.server,
        )

    def note(self, call, **details):
        with Path(self.config["to"]).open("a") as file:
            file.write(json.dumps({"call": call, "thread": threading.get_ident(), **details}) + "\n")

    def act(self, event):
        text, body = event.as_json(), event.event
        seen = {"class": type(body).__name__, "is_log": event.event_type is METADATA_CHANGE_LOG_EVENT_V1_TYPE}
        if isinstance(body, MetadataChangeLogClass):
            seen["value"] = repr(body.aspect and body.aspect.value)
        else:
            seen["parameters"] = [body.get("parameters"), getattr(body, "safe_parameters", None)]
        self.note("act", envelope=json.loads(text), seen=seen)
        asked = {key for key in ("defer", "fail", "hang") if key in self.config and self.config[key] in text}
        if "hang" in asked:
            eventually(Path(self.config["until"]).exists)
        if "fail" in asked:
            raise ConnectionError(f"the ticket system refused {self.config.get('api_token')}")
        if "defer" in asked:
            self.deferred = event
            return False
        return None

    def close(self):
        if self.config.get("flush") and self.deferred:
            self.context.event_source.ack(self.deferred)
        self.note("close")


class Without(_Configured, Filter):
    def matches(self, event):
        return self.config["text"] not in event.as_json()


class Rename(_Configured, Transformer):
    def transform(self, event):
        event.event.entityUrn = event.event.entityUrn.replace(self.config["old"], self.config["new"])
        return event
