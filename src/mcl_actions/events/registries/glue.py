"""AWS Glue's schema registry."""

import asyncio
from functools import cached_property
from typing import Any
from uuid import UUID

from mcl_actions.errors import InputError, Misconfigured, Unavailable
from mcl_actions.events.registries.registry import GlueSettings

try:
    import boto3
    from botocore import exceptions
    from botocore.config import Config
except ImportError as error:
    raise InputError("AWS Glue's schema registry needs the `glue` extra of mcl-actions") from error

_NAME = "AWS Glue's schema registry"
_NOT_FOUND = ("EntityNotFoundException", "InvalidInputException")
_BUSY = ("ThrottlingException", "OperationTimeoutException")
_ANY_VERSION = UUID(int=0)


class GlueRegistry:
    is_glue = True

    def __init__(self, settings: GlueSettings) -> None:
        self._settings = settings

    async def schema(self, schema_id: int | UUID) -> str | None:
        version = await asyncio.to_thread(self._fetch, SchemaVersionId=str(schema_id))
        return str(version["SchemaDefinition"]) if version else None

    async def latest_id(self, topic: str) -> UUID | None:
        """AWS's serializer names a schema after its topic."""
        schema = {"RegistryName": self._settings.registry, "SchemaName": topic}
        version = await asyncio.to_thread(
            self._fetch, SchemaId=schema, SchemaVersionNumber={"LatestVersion": True}
        )
        return UUID(version["SchemaVersionId"]) if version else None

    async def check(self) -> None:
        """Being told that a version does not exist proves the address and the credentials."""
        await self.schema(_ANY_VERSION)

    async def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    @cached_property
    def _client(self) -> Any:
        config = Config(connect_timeout=10, read_timeout=10, retries={"total_max_attempts": 1})
        return boto3.Session().client(
            "glue", region_name=self._settings.region, endpoint_url=self._settings.endpoint_url, config=config
        )

    def _fetch(self, **which: object) -> dict[str, Any] | None:
        try:
            return dict(self._client.get_schema_version(**which))
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code in _NOT_FOUND:
                return None
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            failure = Unavailable if code in _BUSY or status == 429 or status >= 500 else Misconfigured
            raise failure(f"{_NAME} refused: {error}") from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise Unavailable(f"cannot reach {_NAME}: {error}") from error
        except (exceptions.BotoCoreError, ValueError) as error:
            raise Misconfigured(f"cannot use {_NAME}: {error}") from error
