"""The stand-in DataHub as its users see it: a server, and methods that play a person or a maintenance job."""

import json
import ssl
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from mcl_actions.errors import InputError
from mcl_actions.sandbox.gms import graphql, openapi, restli, streams
from mcl_actions.sandbox.gms.backend import BACKEND, Backend
from mcl_actions.sandbox.gms.change_log import PROPOSAL_TOPIC, ChangeLog, Topics
from mcl_actions.sandbox.gms.model import Json, Rejection
from mcl_actions.sandbox.gms.proposal import Proposal, from_file_record
from mcl_actions.sandbox.gms.proposal_consumer import ProposalConsumer
from mcl_actions.sandbox.gms.rules import without_unknown_fields
from mcl_actions.sandbox.server import Server

EDITOR = "urn:li:corpuser:editor"


class DataHub(Server, Backend):
    """Without a `bootstrap` the topics stay in memory. With a `partition`, every message goes there."""

    def __init__(
        self,
        *,
        bootstrap: str | None = None,
        partition: int | None = None,
        topics: Topics | None = None,
        layout: str = "1.6",
        token: str | None = None,
        required_headers: Mapping[str, str] | None = None,
        base_path: str = "",
        tls: ssl.SSLContext | None = None,
        port: int = 0,
    ) -> None:
        Server.__init__(self, port=port, tls=tls)
        self.topics = topics or Topics()
        Backend.__init__(self, ChangeLog(self.topics, layout))
        self.bootstrap = bootstrap
        self.token = token
        self.required_headers = dict(required_headers or {})
        """What a proxy in front of DataHub would ask of every request."""
        self._partition = partition
        self._consumer: ProposalConsumer | None = None
        self._base_path = base_path.rstrip("/")

    def __enter__(self) -> Self:
        if self.bootstrap:
            self.log.connect(self.bootstrap, self._partition)
        return super().__enter__()

    def __exit__(self, *details: object) -> None:
        if self._consumer:
            self._consumer.close()
        super().__exit__(*details)
        self.log.close()

    @property
    def url(self) -> str:
        return self.origin + self._base_path

    @property
    def registry_url(self) -> str:
        return f"{self.url}{streams.REGISTRY}/"

    @property
    def records(self) -> list[Json]:
        """The versioned change log so far. `log.records` has all four topics."""
        return self.log.records["versioned"]

    def consume_proposals(self, topic: str = PROPOSAL_TOPIC) -> ProposalConsumer:
        """Take proposals from a topic too, which must exist."""
        assert self.bootstrap is not None
        self.log.proposal_topic = topic
        self._consumer = ProposalConsumer(self, self.bootstrap)
        return self._consumer

    def get(self, urn: str, aspect: str) -> Json | None:
        return deepcopy(self.store.value(urn, aspect))

    def exists(self, urn: str) -> bool:
        return bool(self.store.rows(urn))

    def put(self, urn: str, aspect: str, value: Json, *, actor: str = EDITOR, **system: Any) -> None:
        """Write an aspect, unchecked. Other keywords are its system metadata, such as `runId`."""
        self.store.write([Proposal(urn, aspect, value, system=system)], actor, checked=False)
        self.log.flush()

    def delete(self, urn: str, aspect: str | None = None, *, actor: str = EDITOR) -> None:
        """Delete one aspect, or the entity and then every reference to it."""
        self.remove(urn, aspect, actor)

    def load(self, path: Path) -> list[str]:
        """Ingest a file that `datahub ingest` wrote, as the quickstart would. Returns what was refused."""
        try:
            proposals = [
                each for record in json.loads(path.read_bytes()) for each in from_file_record(record)
            ]
        except (OSError, ValueError, LookupError, TypeError, AttributeError, Rejection) as error:
            raise InputError(f"{path} cannot be read as the output of `datahub ingest`: {error!r}") from error
        trimmed = [
            each
            if each.change_type == "PATCH"
            else replace(each, value=without_unknown_fields(each.aspect, each.value))
            for each in proposals
        ]
        rejections = self.store.queue(trimmed, self.caller)
        self.log.flush()
        return [str(rejection) for rejection in rejections]

    def restore_indices(self) -> None:
        """Restate every aspect, as DataHub's restoreIndices job does."""
        self.store.replay("RESTATE", None, {"properties": {"forceIndexing": "true"}})
        self.log.flush()

    def replay_upgrade(self, aspect: str = "status", step: str = "edge-status-reindex-v1") -> None:
        """Log one aspect of every entity as if it were new, as some upgrade steps do."""
        self.store.replay("UPSERT", aspect, {"runId": step})
        self.log.flush()

    def publish_platform_event(self, name: str, payload: Json) -> None:
        self.log.platform_event(name, payload, int(self.store.clock() * 1000))
        self.log.flush()

    def expire_cursors(self) -> None:
        self.cursor_generation += 1

    def fail_registry(self, status: int, *, times: int | None = None, retry_after: int | None = None) -> None:
        """`fail` leaves the schema registry alone."""
        self.fail(status, times=times, retry_after=retry_after, path=streams.REGISTRY)

    def _covers(self, path: str, target: str) -> bool:
        return path in target and (streams.REGISTRY in path) == (streams.REGISTRY in target)

    def _application(self, app: web.Application) -> None:
        app[BACKEND] = self
        app.middlewares.append(self._guard)
        for route in (*restli.routes, *openapi.routes, *graphql.routes, *streams.routes):
            assert isinstance(route, web.RouteDef)
            app.add_routes(
                [web.route(route.method, self._base_path + route.path, route.handler, **route.kwargs)]
            )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        path = request.path.removeprefix(self._base_path)
        if any(request.headers.get(name) != value for name, value in self.required_headers.items()):
            return web.Response(status=401, text="The proxy does not know you")
        if request.method == "PATCH" and self._base_path.startswith("/api/"):
            return web.Response(status=404, text="The frontend has no route for PATCH under /api")
        is_open = path == "/config" or path.startswith(streams.REGISTRY)
        is_known = request.headers.get("Authorization") == f"Bearer {self.token}" or self.holder_of(request)
        if self.token and not (is_open or is_known):
            return web.Response(status=401, text="Unauthorized to perform this action.")
        try:
            return await handler(request)
        except Rejection as error:
            rejection = error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            rejection = Rejection(f"Malformed request: {error!r}")
        if path.startswith("/openapi/"):
            return web.json_response({"error": str(rejection)}, status=rejection.openapi)
        failure = "com.linkedin.restli.server.RestLiServiceException"
        body = {"exceptionClass": failure, "message": str(rejection), "status": rejection.restli}
        return web.json_response(body, status=rejection.restli)
