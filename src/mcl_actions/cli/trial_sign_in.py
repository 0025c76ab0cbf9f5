"""A workspace's `console.sign_in`, as the sandbox stands in for it, so that roles can be tried."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mcl_actions.datahub.names import urn_for
from mcl_actions.datahub.urn import Urn
from mcl_actions.sandbox import shop
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.server import HOST, Received, Reply
from mcl_actions.workspace.settings import EVERYONE, ProxySignIn
from mcl_actions.workspace.settings_file import read_settings


@dataclass(frozen=True, slots=True)
class TrialSignIn:
    settings: dict[str, Any]
    """The `console` section. It has neither the workspace's token nor its addresses."""
    advice: str


def stand_in_for_sign_in(root: Path, datahub: DataHub) -> TrialSignIn | None:
    """Gives the shop's people, and all who have a role, a way in."""
    console = read_settings(root, [], need_secrets=False).settings.console
    if console.sign_in is None:
        return None
    listed = [each.removeprefix("@") for each in (*console.operators, *console.viewers) if each != EVERYONE]
    users = list(dict.fromkeys([*(_user_for(each, datahub) for each in listed), *shop.PEOPLE]))
    roles = {"viewers": console.viewers, "operators": console.operators}
    if isinstance(console.sign_in, ProxySignIn):
        header = console.sign_in.header
        sign_in = {"header": header, "trusted_proxies": [HOST]}
        advice = f"To sign in, send the header {header} with one of: {', '.join(users)}"
        return TrialSignIn({"sign_in": sign_in, **roles}, advice)
    tokens = {f"sandbox-{user}": urn_for("corpuser", user) for user in users}
    datahub.personal_tokens = tokens
    datahub.respond = partial(_refuse_a_stranger, tokens)
    return TrialSignIn(
        {"sign_in": "datahub", **roles}, f"To sign in, use one of these tokens: {', '.join(tokens)}"
    )


def _refuse_a_stranger(tokens: Collection[str], request: Received) -> Reply | None:
    """Everything else stays open, so that ingesting into the sandbox needs no token."""
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    asks_who_it_is = request.path.endswith("/graphql") and b"corpUser" in request.body
    return Reply(401) if asks_who_it_is and token and token not in tokens else None


def _user_for(listed: str, datahub: DataHub) -> str:
    """The id of a user who has this entry's role. A group gets a member."""
    urn = Urn.lenient(listed)
    if urn.type != "corpGroup":
        return urn.name if urn.type == "corpuser" else listed
    member = f"member-of-{urn.name}"
    datahub.put(urn_for("corpuser", member), "groupMembership", {"groups": [listed]})
    return member
