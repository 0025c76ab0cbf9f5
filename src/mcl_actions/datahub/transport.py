"""HTTP to DataHub: credentials, TLS, and what each kind of failure means."""

import asyncio
import re
import ssl
from collections.abc import Mapping
from typing import Any

import aiohttp
import httpx
import orjson
from httpx_aiohttp import HttpxAiohttpClient

from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable, http_failure
from mcl_actions.secrets import Secret, redact

_HEADERS = {"X-RestLi-Protocol-Version": "2.0.0", "Accept": "application/json", "User-Agent": "mcl-actions"}
_CHECK_THE_URL = "check that `datahub.url` names GMS, with /api/gms if it goes through the frontend"
_TLS_CONTEXT = re.compile(r" ssl:<[^>]*>")  # aiohttp puts this object's address in its messages.


class Transport:
    def __init__(self, settings: DataHubSettings) -> None:
        self._settings = settings
        self._client = HttpxAiohttpClient(verify=self._tls(), timeout=None)

    async def send(
        self, method: str, path: str, params: Mapping[str, str | int] | None, json: Any, timeout: float
    ) -> httpx.Response:
        headers = await self._headers()
        if json is not None:
            headers["Content-Type"] = "application/json"
        try:
            async with asyncio.timeout(timeout):
                return await self._client.request(
                    method,
                    self._settings.url + path,
                    params=params,
                    headers=headers,
                    content=None if json is None else orjson.dumps(json),
                )
        except TimeoutError as error:
            raise Unavailable(f"DataHub did not answer within {timeout:g} s") from error
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            reason = redact(_TLS_CONTEXT.sub("", str(error))) or type(error).__name__
            if isinstance(error.__cause__, aiohttp.ClientSSLError):
                raise Misconfigured(
                    f"TLS with DataHub failed; check `datahub.ca_file` and `client_cert`: {reason}"
                ) from error
            raise Unavailable(f"cannot reach DataHub: {reason}") from error

    def answer(self, response: httpx.Response, expect: str | None, missing_ok: bool) -> Any:
        if response.status_code == 404 and missing_ok and not _is_page(response):
            return None
        if not response.is_success:
            raise self._failure(response)
        try:
            answer = orjson.loads(response.content) if response.content else None
        except orjson.JSONDecodeError:
            raise Misconfigured(
                f"DataHub answered with something other than JSON; {_CHECK_THE_URL}"
            ) from None
        if expect and not (isinstance(answer, dict) and expect in answer):
            raise Misconfigured(f"the answer from DataHub has no `{expect}`; {_CHECK_THE_URL}")
        return answer

    async def close(self) -> None:
        await self._client.aclose()

    async def _headers(self) -> httpx.Headers:
        headers = httpx.Headers(_HEADERS)
        for name, secret in self._settings.headers.items():
            if secret:
                headers[name] = await _header_value(name, secret)
        if self._settings.token:
            token = await _header_value("token", self._settings.token)
            headers["Authorization"] = f"Bearer {token.removeprefix('Bearer ')}"
        return headers

    def _tls(self) -> ssl.SSLContext:
        settings, key = self._settings, "ca_file"
        try:
            # Loading the public authorities is slow, and plain HTTP has no use for them.
            is_plain = settings.url.startswith("http:")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else httpx.create_ssl_context()
            if settings.ca_file:
                context.load_verify_locations(settings.ca_file)
            key = "client_cert"
            if settings.client_cert:
                # The empty password keeps OpenSSL from prompting for an encrypted key's.
                context.load_cert_chain(settings.client_cert, settings.client_key, password="")
        except OSError as error:
            raise Misconfigured(
                f"cannot use `datahub.{key}` ({getattr(settings, key)}): {error.strerror}"
            ) from error
        return context

    def _failure(self, response: httpx.Response) -> DeliveryError:
        status = response.status_code
        if status in (401, 403, 407) or response.is_redirect:
            for secret in (self._settings.token, *self._settings.headers.values()):
                if secret:
                    secret.expire()
        reason = redact(_reason(response))
        if status in (404, 405) or response.is_redirect:
            reason = f"{reason[:200]} ({_CHECK_THE_URL})"
        return http_failure("DataHub", status, reason, response.headers.get("Retry-After"))


async def _header_value(name: str, secret: Secret) -> str:
    value = await secret.reveal()
    if not (value.isascii() and value.isprintable()):
        raise Misconfigured(f"DataHub's `{name}` holds a character that an HTTP header cannot carry")
    return value


def _is_page(response: httpx.Response) -> bool:
    return response.content.lstrip().startswith(b"<")


def _reason(response: httpx.Response) -> str:
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        return response.reason_phrase if _is_page(response) else response.text
    if not isinstance(body, dict):
        return response.text
    return ": ".join(str(body[key]) for key in ("error", "message") if body.get(key)) or response.text
