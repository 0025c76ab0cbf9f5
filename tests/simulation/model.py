"""What the world and people did, and the judgement of what the outside world received.

It imports nothing from the product, and never looks into the store.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tests.simulation.plans import CONDITIONS, HOURS, ONCE_PER


@dataclass
class Table:
    name: str
    platform: str
    failing: set[str] = field(default_factory=set)
    """The rules that it would fail, if it were there."""
    is_there: bool = True
    has_check: bool = True
    is_unsure: bool = False
    """Whether its check's finding depends on what a worker happened to see."""

    @property
    def urn(self):
        return f"urn:li:dataset:(urn:li:dataPlatform:{self.platform},{self.name},PROD)"

    def fails(self, rule):
        return self.is_there and rule in self.failing and (rule != "checks" or self.has_check)


class Word(NamedTuple):
    at: float
    is_open: bool
    doubts: int
    """How often by then a request may have arrived without its sender knowing."""


class Model:
    def __init__(self, clock, tables, rules, ordinary):
        self.clock, self.tables, self.rules, self.ordinary = clock, tables, rules, ordinary
        self.began = clock()
        self.mutes, self.waivers = {}, {}
        self.doubts = 0
        self.upsets = Counter()
        """By rule, what may have opened or closed a finding."""
        self.refused = set()
        """The rules of which a request for approval was rejected, or lapsed."""
        self.yeses = Counter()
        """By pipeline and table, the approvals that were given."""
        self.false_closings = 0
        """Those of a table that fails at that moment."""
        self.retried = set()
        """The pipelines of which a person retried failed work, which then goes after later work."""
        self.words = defaultdict(list)
        """By place and table, all that was said."""
        self.events = {}
        """By number, the table and tag of each event for the ordinary pipelines."""
        self.maybe_muted = defaultdict(set)
        self.arrivals = defaultdict(list)
        self.suggestions = None
        """What was answered about columns, in the histories that have that pipeline."""
        self.faults = []

    def require(self, holds, fault):
        if not holds:
            self.faults.append(f"at {self.clock() - self.began:.0f} s: {fault}")

    def is_muted(self, pipeline, table):
        return any(
            until > self.clock() and of in (None, pipeline) and on in (None, table)
            for of, on, until in self.mutes.values()
        )

    def _owner_of(self, place):
        rule = next(each for each in self.rules if place.startswith(each.name))
        return rule, next((each for each in (*rule.steps, *rule.dropped) if each.place == place), None)

    def _is_within(self, hours):
        start, end = HOURS[hours]
        return start <= self.clock() % 86400 / 3600 < end

    # What arrives.

    def hear(self, place, table, is_open):
        rule, step = self._owner_of(place)
        words = self.words[place, table]
        self.require(
            not (is_open and self.is_muted(rule.name, table)), f"{place} heard of {table} under a mute"
        )
        if step:
            self.require(
                not step.hours or self._is_within(step.hours), f"{place} heard of {table} outside its hours"
            )
        if is_open and step in rule.steps and not step.always:
            self._require_its_turn(rule, step, table)
        if not is_open and any(each.name == table and each.fails(rule.name) for each in self.tables):
            self.false_closings += 1
        words.append(Word(self.clock(), is_open, self.doubts))

    def _require_its_turn(self, rule, step, table):
        """Nothing follows a step that still lacks its yes. One that has `after` may not have been due."""
        for earlier in rule.steps[: rule.steps.index(step)]:
            needs_a_yes = earlier.asks and earlier.action != "add_tag" and not (earlier.after or rule.edits)
            self.require(
                not needs_a_yes or self.yeses[rule.name, table], f"{step.place} went on without a yes"
            )

    def hear_in_slack(self, channel, text):
        if channel == "stewards":
            return
        if channel == "approvers":
            self.refused.update(name for name in CONDITIONS if "lapsed" in text and name in text)
            return
        is_open = "attention" in text or "to attend to" in text
        for table in set(re.findall(r"db\.t\d+", text)):
            self.hear(channel.partition("-")[0], table, is_open)

    def hear_by_webhook(self, path, body):
        if path == "suggested":
            self.suggestions.hear_of([change["column"] for change in body["data"]["changes"]])
            return
        if body["type"].startswith("finding."):
            self.hear(path, body["data"]["entity"]["name"], body["type"] != "finding.closed")
            return
        self.require(path != "office" or self._is_within("10:00-13:00"), "an event went outside its hours")
        for event in body["data"].get("events", [body["data"]]):
            number = int(event["run_id"])
            self.arrivals[path].append((number, self.clock(), self.doubts))
            yeses = self.yeses["gated", self.events[number][0]]
            arrived = {
                each for each, _, _ in self.arrivals[path] if self.events[each][0] == self.events[number][0]
            }
            self.require(path != "gated" or len(arrived) <= yeses, f"event {number} went on without a yes")
            is_muted = path != "digest" and self.is_muted(path, self.events[number][0])
            self.require(not is_muted, f"{path} got event {number} under a mute")

    def hear_in_ticket(self, project, text):
        is_open = "attention" in text
        for table in set(re.findall(r"db\.t\d+", text)) if is_open or "had been open" in text else ():
            self.hear(project.lower(), table, is_open)

    def hear_of_write(self, table):
        writers = [rule for rule in self.rules if rule.tags]
        self.require(
            not all(self.is_muted(rule.name, table) for rule in writers), f"{table} was written under a mute"
        )

    # The judgement.

    def says_open(self, place, table):
        words = self.words[place, table.name]
        return bool(words) and words[-1].is_open

    def judge_promptness(self):
        """A few minutes after the last fault, a step with nothing to wait for has told of what is open."""
        for rule in self.rules:
            step = rule.steps[0]
            waits = step.after or step.hours or step.asks or rule.wait or rule.state != "live"
            if waits or rule.name == "checks" or step.action not in ("slack", "webhook"):
                continue
            for table in self.tables:
                is_waived = self.waivers.get((rule.name, table.name), 0) > self.clock() - 300
                was_muted = any(until > self.clock() - 300 for _, _, until in self.mutes.values())
                if table.fails(rule.name) and not (is_waived or was_muted):
                    self.require(
                        self.says_open(step.place, table), f"{step.place} is not yet told of {table.name}"
                    )

    def judge_the_end(self, *, open_tickets, active_incidents, tagged):
        """`open_tickets` are pairs of project and title, and `active_incidents` of title and table."""
        for rule in self.rules:
            for step in (*rule.steps, *rule.dropped):
                must_tell = step in rule.steps and rule.name not in self.refused
                for table in self.tables:
                    if step.action == "raise_incident":
                        says_open = (step.place, table.name) in active_incidents
                    elif step.action == "ticket":
                        says_open = self._has_ticket(step, table, open_tickets)
                    elif step.action != "add_tag":
                        says_open = self.says_open(step.place, table)
                        self._judge_words(rule, step, table)
                    else:
                        continue
                    if not table.fails(rule.name):
                        self.require(not says_open, f"{step.place} still has {table.name} as open")
                    elif must_tell:
                        self.require(says_open, f"{step.place} does not have {table.name} as open")
        self._judge_tags(tagged)
        for name in self.ordinary:
            self._judge_events(name)

    def _has_ticket(self, step, table, open_tickets):
        titles = [title for project, title in open_tickets if project == step.place.upper()]
        if not step.is_by_team:
            self.require(
                sum(table.name in title for title in titles) <= 1, f"{table.name} has two open tickets"
            )
            return any(table.name in title for title in titles)
        is_open = any(table.platform in title for title in titles)
        rule, _ = self._owner_of(step.place)
        teammates = [
            each for each in self.tables if each.platform == table.platform and each.fails(rule.name)
        ]
        return is_open and (table.fails(rule.name) or not teammates)

    def _judge_words(self, rule, step, table):
        words = self.words[step.place, table.name]
        subject = f"{step.place} about {table.name}"
        self.require(not words or words[0].is_open, f"{subject}: a closing came without its opening")
        for earlier, later in pairwise(words):
            if earlier.is_open == later.is_open and earlier.doubts == later.doubts:
                self.require(later.is_open and step.every, f"{subject}: the same was said twice")
        for first, second, third in zip(words, words[1:], words[2:], strict=False):
            if first.is_open and second.is_open and third.is_open and first.doubts == third.doubts:
                self.require(third.at - first.at >= step.every - 1, f"{subject}: reminders piled up")
        periods = (self.clock() - self.began) // step.every if step.every else 0
        most = 2 * (1 + self.upsets[rule.name]) + periods + self.doubts
        self.require(len(words) <= most, f"{subject}: {len(words)} messages, where {most} would do")

    def _judge_tags(self, tagged):
        for table in self.tables:
            wanting = [rule for rule in self.rules if rule.tags and table.fails(rule.name)]
            if not wanting:
                self.require(table.name not in tagged, f"{table.name} is still tagged")
            elif any(rule.name not in self.refused for rule in wanting) and not self.refused:
                self.require(table.name in tagged, f"{table.name} is not tagged")

    def _judge_events(self, name):
        first = {}
        for number, at, doubts in self.arrivals[name]:
            is_repeat = number in first
            self.require(not is_repeat or doubts > first[number][1], f"{name} got event {number} twice")
            first.setdefault(number, (at, doubts))
        by_table = defaultdict(list)
        for number in first:
            by_table[self.events[number][0]].append(number)
        for numbers in by_table.values():
            self.require(
                numbers == sorted(numbers) or name in (*self.retried, "gated"),
                f"{name} got events out of order: {numbers}",
            )

        due = set(self.events) - self.maybe_muted[name]
        if name == "gated":
            return  # A request may be rejected, or expire, and holds up no later one.
        if name != "once":
            self.require(due <= first.keys(), f"{name} never got events {sorted(due - first.keys())}")
            return
        delivered = Counter(self.events[number] for number in first)
        periods = 1 + (self.clock() - self.began) // ONCE_PER
        for number in due:
            self.require(
                delivered[self.events[number]], f"once never got {self.events[number]}, though repeated"
            )
        self.require(all(count <= periods for count in delivered.values()), "once got too many repeats")
