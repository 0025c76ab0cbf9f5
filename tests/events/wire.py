"""Kafka messages, and a schema registry that serves whatever a test puts in it."""

import io
import json
from dataclasses import dataclass

import fastavro
from aiohttp import web

from mcl_actions.sandbox.server import Server


@dataclass
class Message:
    body: bytes | None
    header_list: list | None = None

    def value(self):
        return self.body

    def headers(self):
        return self.header_list


def avro(schema, record):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return body.getvalue()


def numbered(schema_id, body):
    return Message(b"\0" + schema_id.to_bytes(4, "big") + body)


def everything(*_):
    return True


class SchemaServer(Server):
    """Like the registry in an old DataHub: schemas by id or GUID, and an empty 404 for all else."""

    def __init__(self, schemas, **options):
        super().__init__(**options)
        self.schemas = schemas

    @property
    def url(self):
        return f"{self.origin}/api/"

    def _application(self, app):
        app.router.add_get("/api/schemas/{kind}/{id}", self._schema)

    async def _schema(self, request):
        for schema_id, schema in self.schemas.items():
            if str(schema_id) == request.match_info["id"]:
                return web.json_response(
                    {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
                )
        return web.Response(status=404)
