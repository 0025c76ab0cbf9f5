"""One HTTP POST, with its failure classified. Plain aiohttp, because httpx over it costs far more CPU."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from yarl import URL

from mcl_actions.actions.connection import Connection
from mcl_actions.actions.messages.addresses import NOT_A_URL, is_web_url
from mcl_actions.errors import Misconfigured, Unavailable, http_failure
from mcl_actions.secrets import Secret, redact

_LONGEST_REPLY = 4096
_KEPT_OF_SUCCESS = 200
_JSON = {"content-type": "application/json"}


def _open_session(service: str, connection: Connection, ca_file: Path | None) -> aiohttp.ClientSession:
    async def refuse_redirects(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """On the session, so that it holds for slack_sdk's requests too."""
        response = await send(request)
        if 300 <= response.status < 400:
            response.close()
            raise http_failure(
                service, response.status, "a redirect, which is not followed; set the final URL"
            )
        return response

    try:
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise Misconfigured(f"cannot read certificates from {ca_file}: {error.strerror}") from error
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=connection.concurrency, ssl=trust),
        timeout=aiohttp.ClientTimeout(total=connection.timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "mcl-actions"},
        middlewares=(refuse_redirects,),
    )


def proxy_for(url: str) -> str | None:
    """By `HTTPS_PROXY` and `NO_PROXY`. aiohttp's `trust_env` would use a thread for each request."""
    parts = urlsplit(url)
    return None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)


@contextmanager
def classifying_transport_errors(service: str) -> Iterator[None]:
    """aiohttp's messages can hold the URL, which may be secret, so they are neither quoted nor chained."""
    try:
        yield
    except TimeoutError:
        raise Unavailable(f"{service} did not answer in time") from None
    except aiohttp.ClientConnectorCertificateError as error:
        reason = getattr(error.certificate_error, "verify_message", "it is not valid")
        raise Misconfigured(f"the certificate of {service} is not trusted: {reason}") from None
    except aiohttp.ClientSSLError:
        raise Misconfigured(f"no TLS connection could be made to {service}") from None
    except aiohttp.ClientHttpProxyError as error:
        raise http_failure(f"the proxy before {service}", error.status, "") from None
    except aiohttp.InvalidURL:
        raise Misconfigured(f"the address of {service} {NOT_A_URL}") from None
    except aiohttp.ClientConnectorDNSError:
        raise Unavailable(f"cannot reach {service}: its host name does not resolve") from None
    except (aiohttp.ClientError, OSError) as error:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number else type(error).__name__
        raise Unavailable(f"cannot reach {service}: {reason}") from None


class Poster:
    """Posts to one service, which errors call by the name `service`."""

    def __init__(self, service: str, connection: Connection, ca_file: Path | None = None) -> None:
        self.service = service
        self.session = _open_session(service, connection, ca_file)
        self.route = lru_cache(maxsize=1)(self._route)

    async def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> str:
        """The status and the start of the reply, if it is a success."""
        address, proxy = self.route(url)
        with classifying_transport_errors(self.service):
            async with self.session.post(address, data=body, headers=headers, proxy=proxy) as response:
                reply = redact(await _start_of(response))  # Before it is cut, which could halve a secret.
        if 200 <= response.status < 300:
            return f"{response.status} {reply[:_KEPT_OF_SUCCESS]}".strip()
        raise http_failure(self.service, response.status, reply, response.headers.get("Retry-After"))

    async def post_json(self, url: Secret, message: object) -> str:
        """For a service whose URL is its only credential."""
        try:
            return await self.post(await url.reveal(), orjson.dumps(message), _JSON)
        except Misconfigured:
            url.expire()
            raise

    async def close(self) -> None:
        await self.session.close()

    def _route(self, url: str) -> tuple[URL, str | None]:
        if not is_web_url(url):
            raise Misconfigured(f"the address of {self.service} {NOT_A_URL}")
        # Escapes stay as they were written, because a signed URL breaks if they are respelled.
        return URL(url, encoded=url.isascii() and " " not in url), proxy_for(url)


async def _start_of(response: aiohttp.ClientResponse) -> str:
    """The status has decided the outcome already, so a body that breaks off changes nothing."""
    reply = b""
    try:
        while len(reply) < _LONGEST_REPLY and not response.content.at_eof():
            reply += await response.content.read(_LONGEST_REPLY - len(reply))
    except (aiohttp.ClientError, TimeoutError):
        pass
    return " ".join(reply.decode(errors="replace").replace("\0", "").split())
