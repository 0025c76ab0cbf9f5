"""What an exception stands for, whoever raised it: one of our errors, or a bug."""

import asyncio
from typing import Any

from mcl_actions.errors import DeliveryError, Error, Refused, Unavailable, http_failure
from mcl_actions.secrets import redact

FAILURES = (Exception, SystemExit, asyncio.CancelledError)
"""All that a plugin may raise."""

_REASON_LENGTH = 1000
_OF_FILES = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def classified(error: BaseException) -> DeliveryError | None:
    """None for a bug. A plugin's HTTP and network errors are judged as ours, without its author's help."""
    if isinstance(error, DeliveryError):
        return error
    if isinstance(error, Error):
        return Refused(str(error))
    response: Any = getattr(error, "response", None)  # As httpx and requests have it.
    status = getattr(response, "status_code", None)
    if isinstance(status, int):
        return http_failure("the service", status, "", getattr(response, "headers", {}).get("Retry-After"))
    is_of_network = isinstance(error, OSError) and not isinstance(error, _OF_FILES)
    if is_of_network or any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
        return Unavailable(reason_of(error), ambiguous=True)
    return None


def reason_of(error: BaseException) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return redact(text)[:_REASON_LENGTH]
