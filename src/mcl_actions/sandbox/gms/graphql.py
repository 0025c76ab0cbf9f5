"""The few GraphQL queries that clients need. It recognises each by its words, and parses no selection."""

import json
import re
from typing import Any

from aiohttp import web

from mcl_actions.sandbox.gms import search
from mcl_actions.sandbox.gms.backend import BACKEND, Backend
from mcl_actions.sandbox.gms.criteria import CONDITIONS
from mcl_actions.sandbox.gms.model import Json, Rejection, key_of, total_of

routes = web.RouteTableDef()

_SCROLL = re.compile(r"\bscrollAcrossEntities\s*\(\s*input\s*:")
_ME = re.compile(r"\bme\s*\{")
_TOKEN = re.compile(r'#.*|("(?:[^"\\]|\\.)*"|[$\w.-]+|[{}\[\]])')
_LISTING = re.compile(r"(?P<field>operations|datasetProfiles)\(limit: (?P<limit>\d+)\)")
_SERIES = {
    "operations": ("operation", "lastUpdatedTimestamp"),
    "datasetProfiles": ("datasetProfile", "timestampMillis"),
}
"""By a dataset's field, the aspect that it lists and what orders it."""


@routes.post("/api/graphql")
async def graphql(request: web.Request) -> web.Response:
    backend, body = request.app[BACKEND], await request.json()
    try:
        if scroll := _SCROLL.search(body["query"]):
            tokens = [token for token in _TOKEN.findall(body["query"], scroll.end()) if token]
            arguments = _literal(tokens, body.get("variables") or {})
            data: Json = {"scrollAcrossEntities": search.scroll(backend, arguments)}
        elif "entities(urns:" in body["query"]:
            data = {"entities": _entities(backend, body["query"], body["variables"])}
        elif "__type(" in body["query"]:
            data = _enums(backend)
        elif "getGrantedPrivileges" in body["query"]:
            urn = body["variables"]["input"]["resourceSpec"]["resourceUrn"]
            data = {"getGrantedPrivileges": {"privileges": sorted(backend.privileges_on(urn))}}
        elif _ME.search(body["query"]):
            user = backend.holder_of(request) or backend.caller
            data = {"me": {"corpUser": {"urn": user, **key_of(user)}}}
        else:
            raise Rejection(
                "The sandbox answers only `me`, `getGrantedPrivileges`, `entities` and `scrollAcrossEntities`"
            )
    except Rejection as rejection:
        return web.json_response({"data": None, "errors": [{"message": str(rejection)}]})
    return web.json_response({"data": data})


def _literal(tokens: list[str], variables: Json) -> Any:
    """Take one GraphQL value off the front of `tokens`."""
    token = tokens.pop(0)
    if token in ("{", "["):
        items = []
        while tokens[0] not in ("}", "]"):
            items.append(_literal(tokens, variables))
        tokens.pop(0)
        return items if token == "[" else dict(zip(items[::2], items[1::2], strict=True))
    if token.startswith("$"):
        return variables.get(token[1:])
    try:
        return json.loads(token)
    except ValueError:
        return token


def _enums(backend: Backend) -> Json:
    conditions = [name for name in CONDITIONS if name != "IEQUAL" or backend.log.layout != "0.13"]
    return {
        alias: {"enumValues": [{"name": name} for name in names]}
        for alias, names in (("types", search.ENTITY_TYPES), ("conditions", conditions))
    }


def _entities(backend: Backend, query: str, variables: Json) -> list[Json]:
    if "canViewDataset" in query and backend.log.layout < "1":
        raise Rejection("Validation error: a field of EntityPrivileges is undefined")
    return [{"urn": urn, **_selected(backend, urn, query, variables)} for urn in variables["urns"]]


def _selected(backend: Backend, urn: str, query: str, variables: Json) -> Json:
    """A caller who may not view a series is shown an empty one, with no error."""
    if "relationships(" in query:
        asked = variables["edges"]
        edges = backend.store.related(urn, asked["direction"], asked["types"])
        page = [{"entity": {"urn": other}} for _, other in edges[asked["start"] :][: asked["count"]]]
        return {"relationships": {"total": total_of(edges), "relationships": page}}
    series, is_granted = backend.store.series, urn not in backend.secret_series
    if "usageStats(" in query:
        return {
            "usageStats": {"buckets": series.daily_usage(urn, variables["since"])} if is_granted else None
        }
    listing = _LISTING.search(query)
    if listing is None:
        raise Rejection("Of `entities`, the sandbox answers only relationships and time series")
    aspect, order = _SERIES[listing["field"]]
    points = series.points(urn, aspect, limit=int(listing["limit"]), by=order) if is_granted else []
    selected = [{name: value for name, value in point.items() if name in query} for point in points]
    return {"privileges": {"granted": is_granted}, "points": selected}
