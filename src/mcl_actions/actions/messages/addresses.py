"""The URL of a connection, checked at load if it is given as text and at each attempt otherwise."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from mcl_actions.secrets import Secret

NOT_A_URL = "is not a URL that starts with https:// or http://"


def is_web_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _checked(url: Secret) -> Secret:
    # Empty is let through: `validate` and `test` run where the variables that hold secrets are not set.
    if url.literal and not is_web_url(url.literal):
        raise ValueError(f"this {NOT_A_URL}")
    return url


SecretUrl = Annotated[Secret, AfterValidator(_checked)]
