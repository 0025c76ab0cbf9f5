"""The schema registry's settings, and what the decoder asks of one."""

from typing import Any, Protocol
from urllib.parse import urlsplit
from uuid import UUID

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    field_validator,
    model_validator,
)
from pydantic_core import CoreSchema

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.secrets import Secret, conceal_password
from mcl_actions.setting_types import WorkspacePath

QUICKSTART_URL = "http://localhost:8080/schema-registry/api/"

_CONFIG = YAML_MAP | ConfigDict(coerce_numbers_to_str=True)


class GlueSettings(BaseModel):
    """AWS Glue's schema registry. Credentials come from AWS's usual places."""

    model_config = _CONFIG

    region: str | None = None
    """By default, the one that AWS's own settings name."""
    endpoint_url: str | None = None
    """For a VPC endpoint."""
    registry: str = "default-registry"
    """The registry's name, which only `datahub.write: kafka` needs."""


class RegistrySettings(BaseModel):
    """A bare URL, or a map."""

    model_config = _CONFIG

    url: str | None = Field(None, repr=False)
    """DataHub's built-in registry, or any that speaks Confluent's protocol."""
    username: str | None = None
    """For basic authentication."""
    password: Secret | None = None
    """For basic authentication."""
    ca_file: WorkspacePath | None = None
    """The authorities to trust, as PEM, in place of the system's."""
    cert_file: WorkspacePath | None = None
    """Our certificate, as PEM, for mutual TLS."""
    key_file: WorkspacePath | None = None
    """Its private key, as PEM, if `cert_file` does not hold it."""
    key_password: Secret | None = None
    """The private key's password."""
    glue: GlueSettings | None = None
    """Use AWS Glue's registry in place of `url`. Needs the `glue` extra."""

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        conceal_password(url)
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError(f"should be a URL such as {QUICKSTART_URL}")
        return url.strip()

    @model_validator(mode="after")
    def _complete(self) -> "RegistrySettings":
        if (self.url is None) == (self.glue is None):
            raise ValueError("a schema registry needs either `url` or `glue`")
        if self.password and not self.username:
            raise ValueError("`password` needs a `username`")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs a `cert_file`")
        return self

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        # A map's keywords do not apply to text, so naming both types is enough.
        described = handler(schema)
        handler.resolve_ref_schema(described)["type"] = ["string", "object"]
        return described


class SchemaRegistry(Protocol):
    """An outage raises Unavailable, and a wrong address or credential Misconfigured."""

    is_glue: bool

    async def schema(self, schema_id: int | UUID) -> str | None:
        """The schema's text, fetched afresh. None if not found, as at a wrong address: `check` tells."""

    async def latest_id(self, topic: str) -> int | UUID | None:
        """The id of the newest schema of a topic's values, if it has any."""

    async def check(self) -> None:
        """Raise unless a working registry answers."""

    async def close(self) -> None: ...
