"""Pipelines made up from a seed. Each step has a destination of its own, so the model knows who sent what."""

from dataclasses import dataclass, field

import yaml

MINUTE, HOUR, DAY = 60, 3600, 86400
EVERY = 20 * MINUTE
ONCE_PER = 30 * MINUTE
TAG = "urn:li:tag:flagged"
HOURS = {"10:00-13:00": (10, 13), "12:00-22:00": (12, 22)}
"""In UTC. Noon lies within them all."""
CONDITIONS = {
    "owned": {"must": {"owners": {"exists": True}}},
    "described": {"must": {"description": {"exists": True}}},
    "checks": {"when": "assertion.failed", "until": "assertion.passed"},
}
ORDINARY = {
    "plain": {"do": [{"webhook": {"path": "/plain"}}]},
    "office": {"do": [{"webhook": {"path": "/office"}, "hours": "10:00-13:00"}]},
    "once": {"once_per": f"{ONCE_PER}s", "do": [{"webhook": {"path": "/once"}}]},
    "gated": {"do": [{"log": "asks", "approve": "#approvers"}, {"webhook": {"path": "/gated"}}]},
    "digest": {"digest": {"every": "10m"}, "do": [{"webhook": {"path": "/digest"}}]},
}


@dataclass
class Step:
    action: str
    place: str
    after: int = 0
    every: int = 0
    hours: str | None = None
    asks: bool = False
    is_by_team: bool = False
    always: bool = False

    def written(self):
        bodies = {
            "slack": {"to": f"#{self.place}" + ("-{{ entity.platform }}" if self.is_by_team else "")},
            "webhook": {"path": f"/{self.place}"},
            "ticket": {"project": self.place.upper()} | ({"by": "platform"} if self.is_by_team else {}),
            "raise_incident": {"title": self.place},
            "add_tag": TAG,
        }
        beside = {
            "after": self.after and f"{self.after}s",
            "every": self.every and f"{self.every}s",
            "hours": self.hours,
            "approve": self.asks and "#approvers",
            "always": self.always,
        }
        return {self.action: bodies[self.action], **{key: value for key, value in beside.items() if value}}


@dataclass
class Rule:
    name: str
    steps: list[Step]
    wait: int
    limit: int | None
    tells_of_closing: bool
    dropped: list[Step] = field(default_factory=list)
    state: str = "live"
    """Or `typo`, `disabled` or `deleted`, which is missing until it is retired."""
    edits: int = 0
    renames: int = 0
    is_narrowed: bool = False
    """An edit to its conditions that changes no verdict."""

    @property
    def current_name(self):
        return f"{self.name}-{self.renames}" if self.renames else self.name

    @property
    def tags(self):
        return any(step.action == "add_tag" for step in self.steps)

    def written(self):
        rule = {
            "name": self.current_name,
            "formerly": self.renames and self.name,
            "description": f"edit {self.edits}",
            "where": {"type": "dataset", "env": "DEV" if self.state == "typo" else "PROD", "name": "db.*"},
            **CONDITIONS[self.name],
            "unless": self.is_narrowed and {"name": "db.tmp*"},
            "do": [step.written() for step in self.steps],
            "on_close": [{"remove_tag": TAG}] * self.tags
            + [{"slack": f"#{self.name}done"}] * self.tells_of_closing,
            "wait": self.wait and f"{self.wait}s",
            "limit": self.limit and {"entities": self.limit},
            "mode": "disabled" if self.state == "disabled" else "live",
        }
        return yaml.safe_dump({key: value for key, value in rule.items() if value}, sort_keys=False)


def made_up_step(random, rule, action, number):
    return Step(
        action,
        f"{rule}{number}",
        after=random.choice((0, 0, 0, 15 * MINUTE)),
        every=random.choice((0, EVERY)) if action in ("slack", "webhook", "ticket") else 0,
        hours=random.choice((None, None, None, *HOURS)) if action != "add_tag" else None,
        asks=random.random() < 0.08,
        is_by_team=random.random() < 0.4,
        always=random.random() < 0.15,
    )


def made_up_rule(random, name):
    actions = random.sample(
        ("slack", "slack", "webhook", "ticket", "raise_incident", "add_tag"), random.randint(1, 3)
    )
    return Rule(
        name,
        [made_up_step(random, name, action, number) for number, action in enumerate(actions)],
        wait=random.choice((0, 0, 0, 5 * MINUTE)),
        limit=random.choice((None, None, 1)),
        tells_of_closing=random.random() < 0.2,
    )


def ordinary_pipeline(name):
    return yaml.safe_dump({"name": name, "when": "tag.added", "where": {"name": "log.*"}, **ORDINARY[name]})
