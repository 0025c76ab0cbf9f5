"""The default wording for a finding: what fails, with the actual values, and since when."""

from collections.abc import Callable
from datetime import UTC

from mcl_actions.documents.phrases import some_of
from mcl_actions.documents.text import as_text
from mcl_actions.filters.entity import FailingCondition, Finding
from mcl_actions.filters.predicates import as_values

_REASONS = {
    "deleted": "the entity was deleted",
    "out_of_scope": "the rule no longer covers it",
    "rule_changed": "the rule was changed",
    "rule_removed": "the rule was removed",
}


def state_of(finding: Finding) -> str:
    """Such as `still needs attention`."""
    if finding.stage != "closed":
        return "needs attention" if finding.stage == "opened" else "still needs attention"
    if finding.reason == "fixed":
        return "fixed"
    return f"closed, as {_REASONS[finding.reason]}" if finding.reason in _REASONS else "closed"


def facts_of(finding: Finding, name: Callable[[str], str]) -> list[str]:
    since = f"{finding.opened_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    if finding.stage == "closed":
        return [f"It had been open since {since}."]
    return [*(failure_in_words(each, name) for each in finding.failing), f"Open since {since}."]


def gist_of(finding: Finding, name: Callable[[str], str]) -> str:
    """For one line of a list."""
    failures = [failure_in_words(each, name).removesuffix(".") for each in finding.failing]
    return "; ".join([*failures, f"open since {finding.opened_at.astimezone(UTC):%Y-%m-%d}"])


def failure_in_words(failing: FailingCondition, name: Callable[[str], str]) -> str:
    if failing.message:
        return f"Or: {failing.message}" if failing.begins_alternative else failing.message
    texts = [_plain(value) for value in as_values(failing.actual)]
    found = some_of([name(text) if text.startswith("urn:li:") else text for text in texts])
    return f"Expected {failing.condition}, but found {found or 'nothing'}."


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_plain(item)}" for key, item in value.items())
    return as_text(value)
