"""A schema registry that speaks Confluent's protocol, as the one inside DataHub does."""

from base64 import b64encode
from http import HTTPStatus
from typing import Any
from uuid import UUID

from yarl import URL

from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable, http_failure
from mcl_actions.events.registries.registry import QUICKSTART_URL, RegistrySettings
from mcl_actions.http_client import HttpClient, Response, Tls, TlsFailure

_TIMEOUT = 10.0
_LARGEST_ANSWER = 16 * 2**20
_NOT_FOUND_CODES = (40401, 40402, 40403)
# No one route is on every registry: DataHub's own long had no list of subjects.
_PROBES = ("schemas/ids/2", "subjects/MetadataChangeLog_Versioned_v1-value/versions/latest", "subjects")
_WHERE_IT_IS = (
    f"DataHub's built-in registry is inside GMS: in the quickstart, {QUICKSTART_URL}, not port 8081"
)


class HttpRegistry:
    is_glue = False

    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._url = URL(settings.url or "")
        self._name = f"the schema registry at {self._url.with_user(None).with_query(None)}"
        self._http: HttpClient | None = None
        self._last_found: tuple[str, ...] = ()

    async def schema(self, schema_id: int | UUID) -> str | None:
        route = f"schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}"
        answer = await self._schema_at(route)
        if answer is None:
            return None
        self._last_found = (route,)
        return str(answer["schema"])

    async def latest_id(self, topic: str) -> int | None:
        answer = await self._schema_at(f"subjects/{topic}-value/versions/latest")
        return None if answer is None else answer.get("id")

    async def check(self) -> None:
        failures = []
        for route in (*self._last_found, *_PROBES):
            response = await self._get(route)
            if _is_from_a_registry(response):
                return
            if response.status >= 400 and response.status not in (400, 404, 405, 501):
                failures.append(self._failure(response))
        raise failures[0] if failures else self._no_registry()

    async def close(self) -> None:
        http, self._http = self._http, None
        if http is not None:
            await http.close()

    async def _schema_at(self, route: str) -> dict[str, Any] | None:
        response = await self._get(route)
        if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST):
            return None
        if not response.is_success:
            raise self._failure(response)
        answer = response.json()
        if not isinstance(answer, dict) or not isinstance(answer.get("schema"), str):
            raise self._no_registry()
        return answer

    async def _get(self, route: str) -> Response:
        settings, headers = self._settings, {}
        if settings.username:
            password = await settings.password.reveal() if settings.password else ""
            headers["Authorization"] = _basic(settings.username, password)
        elif self._url.user:
            headers["Authorization"] = _basic(self._url.user, self._url.password or "")
        url = self._url.with_user(None).with_path(f"{self._url.path.rstrip('/')}/{route}", keep_query=True)
        tls = await self._tls()
        http = self._http = self._http or HttpClient(self._name, _TIMEOUT, tls)
        try:
            response = await http.request(
                "GET", str(url), headers=headers, max_bytes=_LARGEST_ANSWER, follow_redirects=True
            )
        except DeliveryError as error:
            await self.close()  # The next attempt reads the certificates again, in case they were renewed.
            raise type(error)(f"{error}. {self._advice(error)}") from error
        if not response.is_whole:
            raise Unavailable(f"{self._name} did not finish its answer")
        return response

    def _advice(self, error: DeliveryError) -> str:
        if isinstance(error, TlsFailure):
            return "Check the URL's scheme, `ca_file` and `cert_file`"
        if self._url.scheme == "https" and not self._settings.cert_file:
            # Under TLS 1.3, a server that misses a client certificate may just close the connection.
            return f"It may want a client certificate, `cert_file`. {_WHERE_IT_IS}"
        return _WHERE_IT_IS

    async def _tls(self) -> Tls | None:
        settings = self._settings
        if self._url.scheme != "https":
            return None
        return Tls(
            ca_file=settings.ca_file,
            cert_file=settings.cert_file,
            key_file=settings.key_file,
            key_password=await settings.key_password.reveal() if settings.key_password else "",
        )

    def _failure(self, response: Response) -> DeliveryError:
        failure = http_failure(
            self._name, response.status, response.reason, response.headers.get("Retry-After")
        )
        if isinstance(failure, Unavailable):
            return failure
        if self._settings.password:
            self._settings.password.expire()
        return Misconfigured(f"{failure}. Check its `url`, `username` and `password`. {_WHERE_IT_IS}")

    def _no_registry(self) -> Misconfigured:
        return Misconfigured(f"{self._name} answers, but not as a schema registry. {_WHERE_IT_IS}")


def _is_from_a_registry(response: Response) -> bool:
    answer = response.json()
    if isinstance(answer, dict):
        return "schema" in answer if response.is_success else answer.get("error_code") in _NOT_FOUND_CODES
    return response.is_success and isinstance(answer, list)


def _basic(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
