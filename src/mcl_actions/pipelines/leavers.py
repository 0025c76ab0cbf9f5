"""Tells a person who has left from an account that was only switched off for a while."""

from mcl_actions.filters.entity import Match

DEACTIVATED = "user.deactivated"
LEAVER_LOOK_UPS = frozenset({"active", "aspects.origin"})

_REVERSIBLE = ("deactivated", "suspended")


def why_nobody_left(match: Match, *, has_waited: bool) -> str | None:
    """For a match on `user.deactivated`, with `LEAVER_LOOK_UPS`. None if it stands."""
    user = match.entity
    if has_waited:
        return "the account is active again" if user.active else None
    is_from_okta = user.aspects.get("origin", {}).get("externalType") == "OKTA"
    if is_from_okta and match.changes[0].reason in _REVERSIBLE:
        return "Okta reports a lock-out as a suspension, so one counts only if it outlasts a `wait`"
    return None
