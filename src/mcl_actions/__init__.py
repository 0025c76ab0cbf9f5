"""Act on DataHub's change log.

These names are the whole public API: enough to write an action or a matcher, and to diff an event.
Each is imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcl_actions.actions.action import Action, Attempt, Effect, Execution
    from mcl_actions.actions.writes.write import Write
    from mcl_actions.actions.writes.write_action import WriteAction
    from mcl_actions.changes.change import Change
    from mcl_actions.changes.diff import diff
    from mcl_actions.datahub.catalogue import Catalogue
    from mcl_actions.errors import Error, Misconfigured, Refused, Unavailable
    from mcl_actions.events.event import Event
    from mcl_actions.events.files.json_events import event_from_json
    from mcl_actions.filters.predicates import Matcher
    from mcl_actions.templates.template import Template

__all__ = [
    "Action",
    "Attempt",
    "Catalogue",
    "Change",
    "Effect",
    "Error",
    "Event",
    "Execution",
    "Matcher",
    "Misconfigured",
    "Refused",
    "Template",
    "Unavailable",
    "Write",
    "WriteAction",
    "diff",
    "event_from_json",
]

_HOMES = {
    "actions.action": ("Action", "Attempt", "Effect", "Execution"),
    "actions.writes.write": ("Write",),
    "actions.writes.write_action": ("WriteAction",),
    "changes.change": ("Change",),
    "changes.diff": ("diff",),
    "datahub.catalogue": ("Catalogue",),
    "errors": ("Error", "Misconfigured", "Refused", "Unavailable"),
    "events.event": ("Event",),
    "events.files.json_events": ("event_from_json",),
    "filters.predicates": ("Matcher",),
    "templates.template": ("Template",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
