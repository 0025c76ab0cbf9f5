"""Every HTTP request that we make: TLS, proxies, time and size limits, and what each failure means.

Requests are httpx's, and go straight to its aiohttp transport: httpx's own transport takes over ten times
the CPU, and its client, which only redirects need, nearly twice.

Both libraries are slow to import, so modules that `validate` loads import this one as they open a connection.
"""

import asyncio
import html
import os
import re
import ssl
from collections.abc import AsyncIterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
import orjson
from httpx_aiohttp import AiohttpTransport

from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable, http_failure
from mcl_actions.secrets import Secret, redact
from mcl_actions.setting_types import NOT_A_URL, is_web_url

_LONGEST_QUOTED = 4096
_PAGE = re.compile(r"[\s\ufeff]*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_TITLE = re.compile(r"<title>\s*([^<\s][^<]*)</title>", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^>]*(?:>|$)", re.IGNORECASE | re.DOTALL)
_KEPT_OF_SUCCESS = 200
_WAIT_FOR_UNUSED_BODY = 1.0
# Delivery cancels an attempt at the same timeout, and would then repeat a request that was accepted.
_BODY_SHARE_OF_TIME_LEFT = 0.8
_USUAL_HEADERS = {"user-agent": "mcl-actions", "accept": "*/*", "accept-encoding": "gzip"}
_NETWORK_ERRORS = (httpx.RequestError, aiohttp.ClientError, OSError)
"""The transport translates only some of aiohttp's. TimeoutError is an OSError."""


class TlsFailure(Misconfigured):
    """The handshake failed, or a certificate is not trusted."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    reason: str
    headers: Mapping[str, str]
    """Names match in any case."""
    body: bytes
    is_whole: bool
    """False if the body was too large, too slow or broken off, and `body` is only its start."""

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_redirect(self) -> bool:
        return 300 <= self.status < 400

    @property
    def excerpt(self) -> str:
        """The start of the body as one line, with secrets masked, for messages and history."""
        text = self.body[: 2 * _LONGEST_QUOTED].decode(errors="replace").replace("\0", "")
        if _PAGE.match(text):  # A proxy's error page. Its title says what went wrong, if it has one.
            title = _TITLE.search(text)
            text = html.unescape(title[1] if title else _MARKUP.sub(" ", text))
        return redact(" ".join(text.split()))[:_LONGEST_QUOTED]  # Cutting first could halve a secret.

    @property
    def summary(self) -> str:
        """What history keeps of a success."""
        return f"{self.status} {self.excerpt[:_KEPT_OF_SUCCESS]}".strip()

    def json(self) -> Any:
        """None if the body is not JSON."""
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls:
    """PEM files. `ca_file` takes the place of the system's authorities, unless `trusts_system_too`."""

    ca_file: Path | None = None
    trusts_system_too: bool = False
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: str = ""
    """Never None, at which OpenSSL would prompt for one."""

    def context(self, service: str) -> ssl.SSLContext:
        files = [self.ca_file]
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.trusts_system_too:
                context.load_default_certs()
            if self.cert_file:
                files = [self.cert_file, self.key_file]
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password)
        except OSError as error:
            names = " and ".join(str(file) for file in files if file)
            reason = error.strerror
            if isinstance(error, ssl.SSLError):
                reason = "it must be PEM, not a Java key store, and an encrypted key needs its password"
            raise TlsFailure(f"cannot read certificates from {names} for {service}: {reason}") from error
        return context


class HttpClient:
    """Calls one service, which errors name as `service` because its URL may be a secret.

    Create it inside the event loop. It opens as many connections as there are calls, so the caller bounds
    those, and no time in a queue is taken for the service's.
    """

    def __init__(self, service: str, timeout: float, tls: Tls | None = None) -> None:
        self.service = service
        self._timeout = timeout
        self._trust = tls.context(service) if tls and (tls.ca_file or tls.cert_file) else _system_trust()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._trust),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_USUAL_HEADERS,
            middlewares=(_with_readable_reason,),
        )
        self._transport_to = lru_cache(maxsize=16)(self._new_transport)
        self.address = lru_cache(maxsize=16)(self._address)

    async def request(
        self,
        method: str,
        url: str,
        *,
        params: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        json: Any = None,
        max_bytes: int = 2**20,
        timeout: float | None = None,
        body_timeout: float | None = None,
        follow_redirects: bool = False,
    ) -> Response:
        """One attempt. It raises only if no status arrives: pass any that is unwelcome to `failure`."""
        timeout = timeout or self._timeout
        if json is not None:
            body = orjson.dumps(json)
            headers = {"content-type": "application/json", **(headers or {})}
        address = self.address(_with_params(url, params) if params else url)
        request = _new_request(method, address, headers, body or b"")
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            async with asyncio.timeout_at(deadline):
                response = await self._send(request, follow_redirects=follow_redirects)
        except TimeoutError:
            raise Unavailable(f"{self.service} did not answer within {timeout:g} s") from None
        except _NETWORK_ERRORS as error:
            raise _network_failure(self.service, error) from None
        return await _read(response, max_bytes, min(_time_for_body(deadline), body_timeout or timeout))

    def failure(self, response: Response, reason: str | None = None) -> DeliveryError:
        """`reason` is quoted in place of the body."""
        if reason is None:
            redirect = "a redirect, which is not followed; set the final URL"
            reason = redirect if response.is_redirect else response.excerpt
        return http_failure(self.service, response.status, reason, response.headers.get("Retry-After"))

    async def post_json(self, url: Secret, message: object) -> str:
        """For a service whose URL is its only credential. Returns what history keeps of the success."""
        try:
            response = await self.request(
                "POST",
                await url.reveal(),
                json=message,
                max_bytes=2 * _LONGEST_QUOTED,
                body_timeout=_WAIT_FOR_UNUSED_BODY,
            )
            if not response.is_success:
                raise self.failure(response)
        except Misconfigured:
            url.expire()
            raise
        return response.summary

    async def close(self) -> None:
        await self._session.close()

    def _address(self, url: str) -> httpx.URL:
        """Escapes stay as they were written, because a signed URL breaks if they are respelled."""
        with suppress(httpx.InvalidURL):
            if is_web_url(url):
                return httpx.URL(url)
        raise Misconfigured(f"the address of {self.service} {NOT_A_URL}")

    def _new_transport(self, scheme: str, host: str) -> AiohttpTransport:
        """A transport has one proxy, and `NO_PROXY` goes by the host. All share one pool."""
        proxy = proxy_for(scheme, host)
        try:
            via = httpx.Proxy(proxy) if proxy else None
        except (ValueError, httpx.InvalidURL):
            raise Misconfigured(f"the address of the proxy before {self.service} {NOT_A_URL}") from None
        return AiohttpTransport(client=self._session, verify=self._trust, proxy=via)

    async def _send(self, request: httpx.Request, *, follow_redirects: bool) -> httpx.Response:
        transport = self._transport_to(request.url.scheme, request.url.host)
        if not follow_redirects:
            return await transport.handle_async_request(request)
        # The transport would send a redirected request in chunks, even a GET, unless its body is read first.
        hooks = {"request": [httpx.Request.aread]}
        client = httpx.AsyncClient(transport=transport, timeout=None, trust_env=False, event_hooks=hooks)
        return await client.send(request, stream=True, follow_redirects=True)


def proxy_for(scheme: str, host: str) -> str | None:
    """By `HTTPS_PROXY` and its kin."""
    proxies = {} if proxy_bypass(host) else getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@cache
def _system_trust() -> ssl.SSLContext:
    """Loading the authorities is slow, and httpx by itself would trust its own bundle instead."""
    return ssl.create_default_context()


async def _with_readable_reason(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """The transport raises on a status line that is not UTF-8, such as `404 Non trouvé` in Latin-1."""
    response = await send(request)
    response.reason = (response.reason or "").encode(errors="replace").decode()
    return response


def _new_request(
    method: str, url: httpx.URL, headers: Mapping[str, str] | None, body: bytes
) -> httpx.Request:
    """Given a stream, httpx leaves `Host` and `Content-Length` to aiohttp, which sets them more cheaply."""
    request = httpx.Request(method, url, stream=httpx.ByteStream(body))
    request.headers = httpx.Headers(headers, encoding="utf-8")
    request.read()
    return request


def _with_params(url: str, params: Mapping[str, str | int]) -> str:
    """httpx's own `params` would respell the query that the URL has already."""
    parts = urlsplit(url)
    query = "&".join(filter(None, (parts.query, urlencode(params, quote_via=quote))))
    return parts._replace(query=query).geturl()


def _network_failure(service: str, error: Exception) -> DeliveryError:
    """The libraries' messages can hold the URL, so they are neither quoted nor chained."""
    cause = error.__cause__ if isinstance(error, httpx.RequestError) and error.__cause__ else error
    match cause:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(cause.certificate_error, "verify_message", "it is not valid")
            return TlsFailure(f"the certificate of {service} is not trusted: {reason}")
        case aiohttp.ClientSSLError():
            return TlsFailure(f"no TLS connection could be made to {service}")
        case aiohttp.ClientHttpProxyError():
            return http_failure(f"the proxy before {service}", cause.status, "")
        case aiohttp.InvalidURL():
            return Misconfigured(f"the address of {service} {NOT_A_URL}")
        case aiohttp.ClientConnectorDNSError():
            reason = "its host name does not resolve"
        case BaseException(__cause__=ssl.SSLError() as inner):  # Its `errno` is OpenSSL's, not the system's.
            reason = inner.reason
        case OSError(errno=int(number)):
            reason = os.strerror(number)
        case _:
            reason = type(cause).__name__
    return Unavailable(f"cannot reach {service}: {reason}")


def _time_for_body(deadline: float) -> float:
    return (deadline - asyncio.get_running_loop().time()) * _BODY_SHARE_OF_TIME_LEFT


def _chunks_of(response: httpx.Response) -> AsyncIterable[bytes]:
    """The bare stream takes half the CPU of httpx's decoders, which only a compressed body needs."""
    if "content-encoding" in response.headers:
        return response.aiter_bytes()
    return cast(httpx.AsyncByteStream, response.stream)


async def _read(response: httpx.Response, max_bytes: int, seconds: float) -> Response:
    if response.headers.get("content-length") == "0":  # It spares many a webhook a timer and a stream.
        await response.aclose()
        return Response(response.status_code, response.reason_phrase, response.headers, b"", is_whole=True)
    body = bytearray()
    is_whole = False
    try:
        with suppress(*_NETWORK_ERRORS):
            async with asyncio.timeout(seconds):
                async for chunk in _chunks_of(response):
                    body += chunk
                    if len(body) > max_bytes:
                        break
                is_whole = len(body) <= max_bytes
    finally:
        await response.aclose()
    del body[max_bytes:]
    return Response(response.status_code, response.reason_phrase, response.headers, bytes(body), is_whole)
