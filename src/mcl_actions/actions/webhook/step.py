"""The `webhook` action."""

import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import quote, unquote

import orjson
from pydantic import Field, PlainValidator, field_validator, model_validator

from mcl_actions.actions.action import Action, Attempt, Effect, Execution, Performed
from mcl_actions.actions.messages.envelope import envelope, subject, with_id
from mcl_actions.actions.webhook.connection import WebhookClient
from mcl_actions.documents.mistakes import Mistake, Mistakes, Place
from mcl_actions.errors import Refused
from mcl_actions.templates.template import Template

_ONE_JSON_VALUE = re.compile(r"\s*\{\{(?:(?!\}\}).)*\|\s*tojson\s*\}\}\s*", re.DOTALL)
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_EMPTY = "\0"
"""Marks where a value in a path came out empty."""


def _compile_body(body: object) -> object:
    mistakes: list[Mistake] = []

    def compiled(value: object, place: Place) -> object:
        if isinstance(value, dict):
            return {str(key): compiled(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [compiled(item, (*place, number)) for number, item in enumerate(value)]
        if value is None or isinstance(value, int | float):
            return value
        try:
            return Template(str(value))
        except Mistakes as error:
            mistakes.extend(replace(mistake, place=place) for mistake in error.mistakes)
            return None

    if not isinstance(body, dict | list):
        raise ValueError('write the body as a map or a list, such as {text: "{{ entity.name }} changed"}')
    result = compiled(body, ())
    if mistakes:
        raise Mistakes(mistakes)
    return result


def _render(value: Any, execution: Execution) -> Any:
    """Templates only ever fill values, and the JSON is written afterwards, so no text can break it."""
    if isinstance(value, dict):
        return {key: _render(item, execution) for key, item in value.items()}
    if isinstance(value, list):
        return [_render(item, execution) for item in value]
    if not isinstance(value, Template):
        return value
    text = value.render(execution)
    return orjson.loads(text) if _ONE_JSON_VALUE.fullmatch(value.source) else text


def _render_path(path: Template, execution: Execution) -> str:
    encoded = path.render(execution, escape=lambda value: quote(value, safe="") or _EMPTY).strip()
    return quote(encoded, safe=f"/%:@!$&'()*+,;={_EMPTY}")


def _fault_in(path: str) -> str | None:
    """Encoding cannot make these harmless: servers read `%2E%2E` as `..`, and an empty name as the list."""
    for segment in filter(None, path.split("/")):
        if (name := unquote(segment.replace(_EMPTY, ""))) in ("", ".", ".."):
            return (
                f"a part of `path` is {f'`{name}`' if name else 'empty'}, which would lead to another address"
            )
    return None


class Webhook(Action):
    """Send the changes as JSON, signed as Standard Webhooks."""

    connection_kind: ClassVar[str] = "webhook"
    follows_up: ClassVar[bool] = True
    result_fields: ClassVar[tuple[str, ...]] = ("status", "json", "text")

    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = "POST"
    """`GET` sends no body, and `DELETE` only your own `body`."""
    path: Template | None = None
    """Appended to the connection's URL, as a template. Each value in it is percent-encoded whole."""
    query: dict[str, Template] = Field(default_factory=dict)
    """Parameters to add to the URL. Their values are templates, and are percent-encoded whole."""
    format: Literal["standard", "cloudevents"] = "standard"
    """`cloudevents` sends a CloudEvent in structured mode, with the same `data`."""
    body: Annotated[Any, PlainValidator(_compile_body, json_schema_input_type=dict[str, Any] | list[Any])] = (
        None
    )
    """Your own JSON, as a map or a list whose texts are templates. One that is a single `{{ ... | tojson }}`
    keeps its type. With `cloudevents` it becomes the event's `data`."""

    @field_validator("path")
    @classmethod
    def _only_a_path(cls, path: Template | None) -> Template | None:
        written = _JINJA.sub("x", path.source) if path else ""
        if re.search(r"[?#]|^\s*\w+://", written):
            raise ValueError(
                "write only a path here: the host is the connection's, and parameters go in `query`"
            )
        if fault := _fault_in(written):
            raise ValueError(fault)
        return path

    @model_validator(mode="after")
    def _get_has_no_body(self) -> "Webhook":
        if self.method == "GET" and self.body is not None:
            raise ValueError("a GET has no `body`; put the values in `query`, or choose another `method`")
        return self

    async def plan(self, execution: Execution) -> list[Effect]:
        payload = envelope(execution)
        summary = {"type": payload["type"], "format": self.format}
        if self.body is not None:
            payload["body"] = summary["body"] = _render(self.body, execution)
        request: dict[str, Any] = {}
        if self.path:
            path = _render_path(self.path, execution)
            request["path"] = path.replace(_EMPTY, "")
            if fault := _fault_in(path):
                request["fault"] = fault
        if self.query:
            request["query"] = {name: value.render(execution) for name, value in self.query.items()}
        if request:
            payload["request"] = request
        return [
            Effect(payload, summary | request | ({} if self.method == "POST" else {"method": self.method}))
        ]

    async def perform(self, attempt: Attempt) -> Performed:
        client: WebhookClient = attempt.client
        payload = dict(attempt.payload)
        request = payload.pop("request", {})
        if fault := request.get("fault"):
            raise Refused(fault)
        has_body = self.method not in ("GET", "DELETE") or "body" in payload
        return await client.send(
            attempt.id,
            orjson.dumps(self._message(with_id(payload, attempt.id), attempt)) if has_body else b"",
            "application/json" if self.format == "standard" else "application/cloudevents+json",
            method=self.method,
            path=request.get("path", ""),
            query=request.get("query", {}),
        )

    def _message(self, message: dict[str, Any], attempt: Attempt) -> Any:
        if self.format == "standard":
            return message.get("body", message)
        event = {
            "specversion": "1.0",
            "id": attempt.id,
            "source": f"/mcl-actions/{quote(attempt.pipeline, safe='')}",
            "type": message["type"],
            "time": message["timestamp"],
            "datacontenttype": "application/json",
            "data": message.get("body", message["data"]),
        }
        if urn := subject(message):
            event["subject"] = urn
        return event
