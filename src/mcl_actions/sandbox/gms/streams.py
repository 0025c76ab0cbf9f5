"""The routes that serve the change log's readers: the schema registry and the events API."""

import asyncio
import base64
import io
import json
import time

import fastavro
from aiohttp import web

from mcl_actions.events.avro.layouts import Schema
from mcl_actions.sandbox.gms.backend import BACKEND
from mcl_actions.sandbox.gms.change_log import Stream, Topics
from mcl_actions.sandbox.gms.model import Forbidden, Json

routes = web.RouteTableDef()

REGISTRY = "/schema-registry/api"

_POLLED: dict[str, Stream] = {
    Topics().versioned: "versioned",
    Topics().timeseries: "timeseries",
    Topics().platform: "platform",
}
_MOST_EVENTS = 5000
_LONGEST_WAIT = 10


@routes.get(REGISTRY + r"/schemas/ids/{id:\d+}")
async def get_schema(request: web.Request) -> web.Response:
    schema = request.app[BACKEND].log.schemas().get(int(request.match_info["id"]))
    return web.json_response({"schema": json.dumps(schema)}) if schema else web.Response(status=404)


@routes.get(REGISTRY + "/subjects/{topic}-value/versions")
@routes.get(REGISTRY + "/subjects/{topic}-value/versions/{version:latest|1}")
async def get_subject(request: web.Request) -> web.Response:
    log, topic = request.app[BACKEND].log, request.match_info["topic"]
    schema_id = log.schema_id_of(topic)
    if schema_id is None:
        return web.Response(status=404)
    if "version" not in request.match_info:
        return web.json_response([1])
    schema = json.dumps(log.schemas()[schema_id])
    return web.json_response({"subject": f"{topic}-value", "version": 1, "id": schema_id, "schema": schema})


@routes.get("/openapi/v1/events/poll")
async def poll(request: web.Request) -> web.Response:
    log, query = request.app[BACKEND].log, request.query
    if (stream := _POLLED.get(query["topic"])) is None:
        raise Forbidden(f"Unauthorized to get events for topic {query['topic']}")
    records, partition = log.records[stream], f"{query['topic']}-0"
    if query.get("offsetId"):
        start = json.loads(base64.b64decode(query["offsetId"]))[partition]
    elif "lookbackWindowDays" in query:
        oldest = (request.app[BACKEND].store.clock() - int(query["lookbackWindowDays"]) * 86400) * 1000
        start = next((index for index, record in enumerate(records) if _time(record) >= oldest), len(records))
    else:
        start = len(records)
    deadline = time.monotonic() + min(int(query.get("pollTimeoutSeconds", 5)), _LONGEST_WAIT)
    while len(records) <= start and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    page = records[start : start + min(int(query.get("limit", 100)), _MOST_EVENTS)]
    schema = log.schemas()[log.schema_id(stream)]
    return web.json_response(
        {
            "offsetId": base64.b64encode(json.dumps({partition: start + len(page)}).encode()).decode(),
            "count": len(page),
            "events": [
                {"contentType": "application/json", "value": text} for text in _avro_json(schema, page)
            ],
        }
    )


def _time(record: Json) -> int:
    return int(record["header"]["timestampMillis"] if "header" in record else record["created"]["time"])


def _avro_json(schema: Schema, records: list[Json]) -> list[str]:
    if not records:
        return []
    text = io.StringIO()
    fastavro.json_writer(text, schema, records)
    return text.getvalue().split("\n")
