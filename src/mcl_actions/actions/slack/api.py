"""One call of Slack's Web API, with its errors classified."""

from dataclasses import dataclass
from typing import Any

from mcl_actions.errors import DeliveryError, Misconfigured, Refused, Unavailable, Unreachable, http_failure
from mcl_actions.http_client import HttpClient, Response
from mcl_actions.secrets import Secret

_BUSY = {"ratelimited", "rate_limited"}
_TRANSIENT = {
    "service_unavailable",
    "request_timeout",
    "team_added_to_org",
    "org_login_required",
    "message_limit_exceeded",
}
_FAULTS = {"internal_error", "fatal_error"}
_BROKEN_SET_UP = {
    "invalid_auth",
    "not_authed",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "missing_scope",
    "not_allowed_token_type",
    "accesslimited",
    "team_access_not_granted",
    "enterprise_is_restricted",
    "two_factor_setup_required",
}
_UNREACHABLE = {
    "channel_not_found": "there is no such channel or person, or the app cannot see it",
    "not_in_channel": "invite the app to the channel",
    "is_archived": "the channel is archived",
    "messages_tab_disabled": "turn on the app's Messages tab",
    "cannot_dm_bot": "it is a bot",
    "user_not_found": "there is no such person",
    "user_disabled": "the account is deactivated",
    "restricted_action": "the app may not post there",
    "access_denied": "the app may not post there",
    "no_permission": "the app may not post there; is it a member?",
    "ekm_access_denied": "administrators have suspended posting there",
    "app_access_restricted": "administrators have restricted who may use the app",
}
_LARGEST_ANSWER = 32 * 2**20


class UnfinishedReply(Unavailable):
    """The status was a success, but the body was too slow or broke off."""


class ChannelIdNeeded(Refused):
    """An app that is installed for a whole organisation cannot post to a channel by its name."""


@dataclass(frozen=True, slots=True)
class Answer:
    fields: dict[str, Any]
    scopes: list[str] | None
    """The token's. Slack lists them in a header, which a proxy may drop."""


class WebApi:
    def __init__(self, http: HttpClient, url: str, token: Secret) -> None:
        self.service = http.service
        self._http = http
        self._url = url
        self._token = token

    async def read(self, method: str, **arguments: str | int) -> Answer:
        """Slack's methods that only read take no JSON."""
        response = await self._http.request(
            "GET",
            self._url + method,
            params=arguments,
            headers=await self._headers(),
            max_bytes=_LARGEST_ANSWER,
        )
        return self._answer(response, about="")

    async def write(self, method: str, arguments: dict[str, Any], about: str = "") -> Answer:
        """`about` is the recipient, for an error's message."""
        headers = await self._headers() | {"content-type": "application/json; charset=utf-8"}
        response = await self._http.request("POST", self._url + method, headers=headers, json=arguments)
        return self._answer(response, about)

    async def _headers(self) -> dict[str, str]:
        token = await self._token.reveal()
        if not token.isprintable():
            raise Misconfigured(f"the token of {self.service} must be one line")
        return {"authorization": f"Bearer {token}"}

    def _answer(self, response: Response, about: str) -> Answer:
        if response.is_success and not response.is_whole:
            raise UnfinishedReply(f"{self.service} answered {response.status}, but did not finish its reply")
        parsed = response.json()
        fields = parsed if isinstance(parsed, dict) else {}
        if response.is_success and fields.get("ok"):
            scopes = response.headers.get("x-oauth-scopes")
            return Answer(fields, None if scopes is None else [each.strip() for each in scopes.split(",")])
        failure = self._failure(response, fields, about)
        if isinstance(failure, Misconfigured):
            self._token.expire()
        raise failure

    def _failure(self, response: Response, fields: dict[str, Any], about: str) -> DeliveryError:
        code = str(fields.get("error") or "")
        if code in _BUSY:
            return http_failure(self.service, 429, code, response.headers.get("Retry-After"))
        if not response.is_success:
            return self._http.failure(response, code or None)
        if not code:
            return Misconfigured(f"{self.service} did not answer as Slack's Web API does; check `api_url`")
        message = f"{self.service} answered {code}" + (f" for {about}" if about else "")
        if code in _TRANSIENT | _FAULTS:
            return Unavailable(message, ambiguous=code in _FAULTS)
        if code in _BROKEN_SET_UP:
            return Misconfigured(
                f"{message}: add the scope {fields['needed']}" if "needed" in fields else message
            )
        if code == "team_not_found":
            return ChannelIdNeeded(message)
        advice = _UNREACHABLE.get("restricted_action" if code.startswith("restricted_action") else code)
        return Unreachable(f"{message}: {advice}") if advice else Refused(message)
