"""DataHub's Rest.li API."""

import json
import math
import re
from contextlib import suppress
from urllib.parse import quote, unquote

from aiohttp import web

from mcl_actions.sandbox.gms.backend import BACKEND, Backend
from mcl_actions.sandbox.gms.model import (
    RESULT_WINDOW,
    Forbidden,
    Json,
    Missing,
    Rejection,
    Unparsable,
    class_of,
    entity_type,
    key_aspect,
    key_of,
    total_of,
)
from mcl_actions.sandbox.gms.patches import operations_of
from mcl_actions.sandbox.gms.proposal import from_restli, from_snapshot
from mcl_actions.sandbox.gms.store import Row

routes = web.RouteTableDef()

_SYNTAX = re.compile(r"[(),:']")
_RELATIONSHIPS_A_PAGE = 100


@routes.get("/config")
async def config(request: web.Request) -> web.Response:
    return web.json_response(
        {
            "noCode": "true",
            "patchCapable": True,
            "statefulIngestionCapable": False,
            "telemetry": {"enabledCli": False, "enabledIngestion": False},
            "versions": {"acryldata/datahub": {"version": f"v{request.app[BACKEND].log.layout}.0"}},
            "datahub": {"serverType": "sandbox"},
        }
    )


@routes.post("/aspects")
async def ingest_proposals(request: web.Request) -> web.Response:
    backend, body = request.app[BACKEND], await request.json()
    match request.query.get("action"):
        case "getTimeseriesAspectValues":
            return web.json_response({"value": {"values": _points(backend, body)}})
        case "ingestProposal":
            sent = [body["proposal"]]
        case "ingestProposalBatch":
            sent = body["proposals"]
        case action:
            raise Rejection(f"The sandbox has no action {action} on /aspects")
    if body.get("async", "") not in ("true", "false", "unset", ""):
        raise Rejection("Parameter 'async' must be a string")
    proposals = []
    for mcp in sent:
        if "headers" in mcp and backend.log.layout == "0.13":
            raise Rejection("ERROR :: /headers :: unrecognized field found but not allowed")
        with suppress(Unparsable):
            proposal = from_restli(mcp)
            if proposal.change_type == "PATCH":
                operations_of(proposal.value)
            proposals.append(proposal)
    backend.submit(proposals, queued=body.get("async") == "true")
    return web.json_response({"value": "success"})


@routes.post("/entities")
async def act_on_entity(request: web.Request) -> web.Response:
    backend, body = request.app[BACKEND], await request.json()
    match request.query.get("action"):
        case "ingest":
            backend.submit(from_snapshot(body["entity"]["value"], body.get("systemMetadata")), queued=False)
            return web.json_response({})
        case "delete":
            key_of(body["urn"])
            backend.require("DELETE_ENTITY", body["urn"])
            rows = backend.remove(body["urn"], body.get("aspectName"), backend.caller)
            return web.json_response({"value": {"urn": body["urn"], "rows": rows, "timeseriesRows": 0}})
        case action:
            raise Rejection(f"The sandbox has no action {action} on /entities")


@routes.get("/entitiesV2/{urn}")
async def get_entity(request: web.Request) -> web.Response:
    return web.json_response(_entity(request.app[BACKEND], _path_key(request), _list(request, "aspects")))


@routes.get("/entitiesV2")
async def get_entities(request: web.Request) -> web.Response:
    aspects = _list(request, "aspects")
    entities = [_entity(request.app[BACKEND], urn, aspects) for urn in _list(request, "ids")]
    if len({entity["entityName"] for entity in entities}) != 1:
        raise Rejection("ids must name entities of exactly one type")
    results = {quote(entity["urn"], safe=""): entity for entity in entities}
    return web.json_response({"results": results, "statuses": {}, "errors": {}})


@routes.get("/aspects/{urn}")
async def get_aspect(request: web.Request) -> web.Response:
    urn, aspect = _path_key(request), request.query["aspect"]
    value = request.app[BACKEND].store.value(urn, aspect)
    if value is None or request.query["version"] != "0":
        raise Missing(f"Did not find urn: {urn} aspect: {aspect} version: {request.query['version']}")
    return web.json_response({"version": 0, "aspect": {class_of(aspect): value}})


@routes.get("/relationships")
async def get_relationships(request: web.Request) -> web.Response:
    urn, direction = _decoded(request, _raw_query(request)["urn"]), request.query["direction"]
    edges = request.app[BACKEND].store.related(urn, direction, _list(request, "types"))
    start = int(request.query.get("start", 0))
    end = start + int(request.query.get("count", _RELATIONSHIPS_A_PAGE))
    if end > RESULT_WINDOW:
        raise Rejection(f"Result window is too large: from + size must be at most {RESULT_WINDOW}")
    page = edges[start:end]
    relationships = [{"type": relationship, "entity": other} for relationship, other in page]
    return web.json_response(
        {"start": start, "count": len(page), "total": total_of(edges), "relationships": relationships}
    )


def _points(backend: Backend, asked: Json) -> list[Json]:
    if asked["urn"] in backend.secret_series:
        raise Forbidden(f"User {backend.caller} is unauthorized to get timeseries aspects of {asked['urn']}")
    sort = asked.get("sort") or {"field": "timestampMillis", "order": "DESCENDING"}
    points = backend.store.series.points(
        asked["urn"],
        asked["aspect"],
        limit=asked.get("limit", RESULT_WINDOW),
        by=sort["field"],
        descending=sort["order"] == "DESCENDING",
        choices=(asked.get("filter") or {}).get("or", ()),
        between=(asked.get("startTimeMillis", -math.inf), asked.get("endTimeMillis", math.inf)),
    )
    return [{"aspect": {"value": json.dumps(point), "contentType": "application/json"}} for point in points]


def _entity(backend: Backend, urn: str, wanted: list[str]) -> Json:
    """The key aspect is made up from the URN, so an entity that does not exist looks like one that does."""
    key = Row(key_of(urn), {}, {"time": 0, "actor": backend.caller})
    rows = {name: row for name, row in backend.store.rows(urn).items() if not wanted or name in wanted}
    aspects = {
        name: {"name": name, "type": "VERSIONED", "version": 0, "value": row.value, "created": row.created}
        | ({"systemMetadata": row.system} if row.system else {})
        for name, row in ({key_aspect(urn): key} | rows).items()
    }
    return {"entityName": entity_type(urn), "urn": urn, "aspects": aspects}


def _raw_query(request: web.Request) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in request.raw_path.partition("?")[2].split("&"))
    return {name: value for name, _, value in pairs}


def _path_key(request: web.Request) -> str:
    return _decoded(request, request.raw_path.partition("?")[0].rpartition("/")[2])


def _list(request: web.Request, name: str) -> list[str]:
    raw = _raw_query(request).get(name, "List()")
    if not (raw.startswith("List(") and raw.endswith(")")):
        raise Rejection(f"Parameter '{name}' must be written as List(a,b)")
    return [_decoded(request, item) for item in raw[len("List(") : -1].split(",") if item]


def _decoded(request: web.Request, raw: str) -> str:
    if request.headers.get("X-RestLi-Protocol-Version") == "2.0.0" and _SYNTAX.search(raw):
        raise Rejection(f"Invalid Rest.li 2.0.0 syntax in {raw}: percent-encode the whole value")
    return unquote(raw)
