"""Every error that this package raises on purpose.

Error
├── InputError       a file, flag or setting that its author must mend
└── DeliveryError    one attempt at a service did not succeed
    ├── Unavailable      transient: tried again, for a day by default
    ├── Misconfigured    broken set-up: kept, reported, and tried until it is mended
    └── Refused          this one request will never succeed
        ├── Unreachable      because of its recipient, so a fallback may take it
        └── Unknowable       DataHub holds nothing that would tell, and nothing is broken
"""

import time
from email.utils import parsedate_to_datetime
from http import HTTPStatus

_BROKEN_SET_UP = frozenset({401, 403, 404, 405, 407, 410})


class Error(Exception):
    """Its message is written for the user, and is shown without a traceback."""


class InputError(Error):
    """A file, flag or setting is wrong. The message names the cause and the place."""


class DeliveryError(Error):
    """One attempt failed.

    `ambiguous` marks an answer that may be about this one request rather than about the service,
    as a 403 or a 500 can be. If it persists while other requests succeed, this one alone fails.
    """

    def __init__(self, message: str, *, ambiguous: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.ambiguous = ambiguous
        self.retry_after = retry_after


class Unavailable(DeliveryError):
    """The service is away or busy. `retry_after` is the wait that it asked for, in seconds."""


class Misconfigured(DeliveryError):
    """A token, address or right is wrong. Nothing succeeds until an operator mends it."""


class Refused(DeliveryError):
    """The service will never accept this request."""


class Unreachable(Refused):
    """This recipient cannot be posted to, though others may be."""


class Unknowable(Refused):
    """A condition asks what DataHub was never told, such as the usage on a platform that reports none."""


def http_failure(service: str, status: int, reply: str, retry_after: str | None = None) -> DeliveryError:
    """Classify an HTTP status that is not a success. `service` is a name: a URL may be secret."""
    message = f"{service} answered {status}: {reply.strip()}".removesuffix(": ")
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
        return Unavailable(message, ambiguous=status == 500, retry_after=_seconds(retry_after))
    if status in _BROKEN_SET_UP or status < 400:
        return Misconfigured(message, ambiguous=status == 403)
    return Refused(message)


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
