"""DataHub's OpenAPI v3 entity routes, and the Platform API."""

from collections.abc import Collection
from typing import Any

from aiohttp import web

from mcl_actions.datahub.metadata_model import is_timeseries
from mcl_actions.sandbox.gms.backend import BACKEND
from mcl_actions.sandbox.gms.model import Json, Missing, Rejection, class_of, entity_type, key_of, total_of
from mcl_actions.sandbox.gms.proposal import Proposal, from_fields

routes = web.RouteTableDef()

_ENTITY = "/openapi/v3/entity/{type}"
_RELATIONSHIPS_A_PAGE = 10


@routes.post(f"{_ENTITY}/batchGet")
async def get_entities(request: web.Request) -> web.Response:
    """Of a time series it gives the point that was reported last, and is silent if it may not."""
    backend, entities = request.app[BACKEND], []
    for wanted in await request.json():
        urn = wanted.pop("urn")
        entities.append(_entity(request, urn, wanted))
        if backend.log.layout != "0.13" and urn not in backend.secret_series:
            for name in filter(is_timeseries, wanted):
                for point in backend.store.series.points(urn, name, limit=1):
                    entities[-1][name] = {"value": point}
    return web.json_response([entity for entity in entities if len(entity) > 1])


@routes.get(f"{_ENTITY}/{{urn}}", allow_head=False)
async def get_entity(request: web.Request) -> web.Response:
    return web.json_response(_entity(request, _existing(request), request.query.getall("aspects", [])))


@routes.head(f"{_ENTITY}/{{urn}}")
async def entity_exists(request: web.Request) -> web.Response:
    hidden = request.app[BACKEND].store.is_removed(_existing(request)) and not _includes_removed(request)
    return web.Response(status=404 if hidden else 204)


@routes.get(f"{_ENTITY}/{{urn}}/{{aspect}}")
async def get_aspect(request: web.Request) -> web.Response:
    aspect = request.match_info["aspect"]
    entity = _entity(request, _existing(request), [aspect])
    if len(entity) == 1:
        raise Missing(f"{entity['urn']} has no {aspect}")
    return web.json_response(list(entity.values())[1])


@routes.post(_ENTITY)
@routes.patch(_ENTITY)
async def write_entities(request: web.Request) -> web.Response:
    entities = await request.json()
    change_type = "PATCH" if request.method == "PATCH" else "UPSERT"
    proposals = [
        _proposal(request, entity["urn"], aspect, content, change_type)
        for entity in entities
        for aspect, content in entity.items()
        if aspect != "urn"
    ]
    return _write(request, proposals, queued=_flag(request, "async", default=True), single=False)


@routes.post(f"{_ENTITY}/{{urn}}/{{aspect}}")
@routes.patch(f"{_ENTITY}/{{urn}}/{{aspect}}")
async def write_aspect(request: web.Request) -> web.Response:
    content = await request.json()
    if request.method == "PATCH":
        change_type, content = "PATCH", {"value": content}
    else:
        change_type = "CREATE" if _flag(request, "createIfNotExists", default=True) else "UPSERT"
    proposal = _proposal(
        request, request.match_info["urn"], request.match_info["aspect"], content, change_type
    )
    return _write(request, [proposal], queued=_flag(request, "async", default=False), single=True)


@routes.delete(f"{_ENTITY}/{{urn}}")
@routes.delete(f"{_ENTITY}/{{urn}}/{{aspect}}")
async def delete(request: web.Request) -> web.Response:
    backend, urn = request.app[BACKEND], request.match_info["urn"]
    key_of(urn)
    backend.require("DELETE_ENTITY", urn)
    backend.remove(urn, request.match_info.get("aspect"), backend.caller)
    return web.Response()


@routes.get("/openapi/v3/relationship/{type}/{urn}")
async def get_relationships(request: web.Request) -> web.Response:
    urn, direction = request.match_info["urn"], request.query.get("direction", "OUTGOING")
    types, with_removed = request.query.getall("relationshipType[]"), _includes_removed(request)
    edges = request.app[BACKEND].store.related(urn, direction, types, with_removed=with_removed)
    start = int(request.query.get("scrollId") or 0)
    end = start + int(request.query.get("count", _RELATIONSHIPS_A_PAGE))
    near, far = ("source", "destination") if direction == "OUTGOING" else ("destination", "source")
    results = [
        {"relationshipType": kind, near: _node(urn), far: _node(other)} for kind, other in edges[start:end]
    ]
    return web.json_response({"results": results} | ({"scrollId": str(end)} if end < len(edges) else {}))


@routes.get("/openapi/relationships/v1/")
async def get_related_entities(request: web.Request) -> web.Response:
    """The older route, which the official SDK and its plugins use. One page holds everything."""
    query, start = request.query, int(request.query.get("start", 0))
    edges = request.app[BACKEND].store.related(
        query["urn"], query["direction"], query.getall("relationshipTypes")
    )
    entities = [{"relationshipType": kind, "urn": other} for kind, other in edges[start:]]
    return web.json_response(
        {"start": start, "count": len(entities), "total": total_of(edges), "entities": entities}
    )


@routes.post("/openapi/v2/platform/entities/v1/")
async def write_through_platform_api(request: web.Request) -> web.Response:
    """It has no patches, and drops conditions and system metadata."""
    backend, proposals = request.app[BACKEND], []
    for mcp in await request.json():
        value = _untyped(mcp["aspect"]["value"], mcp["aspectName"])
        proposals.append(from_fields(mcp | {"headers": None, "systemMetadata": None}, value))
    before = {proposal.urn: backend.store.rows(proposal.urn) for proposal in proposals}
    backend.submit(proposals, queued=_flag(request, "async", default=False))
    written = [urn for urn, rows in before.items() if rows != backend.store.rows(urn)]
    return web.json_response(written, status=201 if written else 200)


def _untyped(value: Any, aspect: str | None = None) -> Any:
    """Every aspect names its class, even inside another, and a union is not written as Rest.li writes it."""
    if aspect and not (
        isinstance(value, dict) and value.get("__type") == class_of(aspect).rpartition(".")[2]
    ):
        raise Rejection(f"{aspect} must be an object whose __type is that of the aspect")
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) in (["string"], ["double"]):
        raise Rejection("The sandbox's Platform API takes no union of plain values")
    return {
        name: _untyped(item, name if name in ("globalTags", "glossaryTerms") else None)
        for name, item in value.items()
        if name != "__type"
    }


def _flag(request: web.Request, name: str, *, default: bool) -> bool:
    return request.query[name].lower() == "true" if name in request.query else default


def _includes_removed(request: web.Request) -> bool:
    return _flag(request, "includeSoftDelete", default=False)


def _node(urn: str) -> Json:
    return {"urn": urn, "entityType": entity_type(urn)}


def _existing(request: web.Request) -> str:
    urn = request.match_info["urn"]
    key_of(urn)
    if not request.app[BACKEND].store.rows(urn):
        raise Missing(f"{urn} does not exist")
    return urn


def _entity(request: web.Request, urn: str, aspects: Collection[str]) -> Json:
    wanted = {aspect.lower() for aspect in aspects}
    with_system = _flag(request, "systemMetadata", default=False)
    return {"urn": urn} | {
        name: {"value": row.value} | ({"systemMetadata": row.system} if with_system else {})
        for name, row in request.app[BACKEND].store.rows(urn).items()
        if not wanted or name.lower() in wanted
    }


def _proposal(request: web.Request, urn: str, aspect: str, content: Json, change_type: str) -> Proposal:
    if not isinstance(content["value"], dict):
        raise Rejection(f"Cannot deserialize {aspect}: expected an object")
    mcp = {"entityType": request.match_info["type"], "entityUrn": urn, "aspectName": aspect}
    return from_fields(content | mcp | {"changeType": change_type}, content["value"])


def _write(request: web.Request, proposals: list[Proposal], *, queued: bool, single: bool) -> web.Response:
    request.app[BACKEND].submit(proposals, queued=queued)
    written: dict[str, list[str]] = {}
    for proposal in proposals:
        written.setdefault(proposal.urn, []).append(proposal.aspect)
    entities = [
        {"urn": urn} if queued else _entity(request, urn, aspects) for urn, aspects in written.items()
    ]
    return web.json_response(entities[0] if single else entities, status=202 if queued else 200)
