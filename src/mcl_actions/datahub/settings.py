"""The `datahub` section of `mcl-actions.yaml`."""

import os
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.durations import Duration, RateLimit
from mcl_actions.secrets import Secret
from mcl_actions.setting_types import WorkspacePath, checked_header_name

_GMS_BEHIND_UI = re.compile(r"(/api)?/gms$")
_GMS_PORT = 8080


def _checked_url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.username or url.password:
        raise ValueError("put credentials in `token` or `headers`, not in the URL")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.query or url.fragment:
        raise ValueError("write a URL such as http://localhost:8080 or https://datahub.example.com/api/gms")
    return url.geturl().rstrip("/")


def _default_url() -> str:
    variable = os.environ.get
    protocol, host = variable("DATAHUB_GMS_PROTOCOL") or "http", variable("DATAHUB_GMS_HOST") or "localhost"
    port, path = variable("DATAHUB_GMS_PORT") or "8080", variable("DATAHUB_GMS_BASE_PATH", "").strip("/")
    return variable("DATAHUB_GMS_URL") or f"{protocol}://{host}:{port}/{path}"


def _or_default_ui_url(given: object, info: ValidationInfo) -> object:
    url = urlsplit(frontend := _GMS_BEHIND_UI.sub("", gms := info.data.get("url", "http://localhost:8080")))
    if frontend == gms and url.port == _GMS_PORT:
        # GMS serves no pages. A host with no dot is a container's name, which no browser can resolve.
        frontend = f"http://{url.hostname if '.' in (url.hostname or '') else 'localhost'}:9002"
    return given or frontend


def _default_token() -> Secret | None:
    return Secret(token) if (token := os.environ.get("DATAHUB_GMS_TOKEN")) else None


def _default_headers() -> dict[str, Secret]:
    """The system client that DataHub's own deployments give their actions container."""
    client, secret = (os.environ.get(f"DATAHUB_SYSTEM_CLIENT_{part}") for part in ("ID", "SECRET"))
    return {"Authorization": Secret(f"Basic {client}:{secret}")} if client and secret else {}


_Url = Annotated[str, AfterValidator(_checked_url)]


class DataHubSettings(BaseModel):
    model_config = YAML_MAP

    url: _Url = Field(default_factory=_default_url, validate_default=True)
    """The metadata service (GMS), with its `/gms` or `/api/gms` prefix if it has one."""
    ui_url: Annotated[_Url, BeforeValidator(_or_default_ui_url)] = Field("", validate_default=True)
    """The address that people open DataHub at, for links. By default, `url` without its `/api/gms`, or
    port 9002 if `url` has port 8080, as in DataHub's quickstart."""
    token: Secret | None = Field(default_factory=_default_token)
    """An access token. It wins over an `Authorization` entry in `headers`."""
    headers: dict[Annotated[str, AfterValidator(checked_header_name)], Secret] = Field(
        default_factory=_default_headers
    )
    """Sent with every request, for a proxy in front of DataHub. The values are secrets."""
    ca_file: WorkspacePath | None = None
    """A PEM file with the private certificate authority that signed DataHub's certificate."""
    client_cert: WorkspacePath | None = None
    """A PEM file with our certificate, and its key unless `client_key` is given."""
    client_key: WorkspacePath | None = None
    """A PEM file with the key of `client_cert`, not encrypted."""
    write: Literal["restli", "openapi", "platform", "kafka"] = "restli"
    """How write-backs travel: through one of three APIs, or on the proposal topic of `source.kafka`.
    `platform` has no patches or conditions, so it can race a person's edit."""
    loop_cap: int = Field(5, ge=1)
    """The most writes of one value to one target in an hour. The next one fails."""
    concurrency: int = Field(64, ge=1, le=1000)
    """The most requests in flight from one process, reads included."""
    rate: RateLimit | None = None
    """The most requests from one process, reads included, and write-backs from all, such as `50/s`."""
    timeout: Duration = 30.0
    """How long one request may take, and how long one attempt waits for a proposal sent through Kafka."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> "DataHubSettings":
        if self.client_key and not self.client_cert:
            raise ValueError("`client_key` needs `client_cert`")
        return self
