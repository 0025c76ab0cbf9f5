"""Compiles what is written after a field's name into a test of its values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import regex

from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, quoted, unknown
from mcl_actions.documents.text import MOST_WORDS_IN_A_PHRASE, as_text, words
from mcl_actions.documents.validation import validated
from mcl_actions.filters.aspect_paths import fault_in_path
from mcl_actions.filters.conditions import AnyOf
from mcl_actions.filters.exactly import FIELDS_WITH_EXACTLY, Exactly
from mcl_actions.filters.lists import Each, Further, parse_at_least
from mcl_actions.filters.predicates import (
    AllPredicates,
    AnyPredicate,
    AtKey,
    Compare,
    Custom,
    Exists,
    Glob,
    Matcher,
    Not,
    Predicate,
    Regex,
    Spelling,
    Under,
    Word,
    as_time,
)
from mcl_actions.filters.times import EntityTemplate, Templated, time_test
from mcl_actions.filters.vocabulary import LINEAGE_FIELDS, look_up_of_hops, near_miss

TESTS = {
    "word": "A word or phrase, in text that is split at `_ . -`, digits and changes of case.",
    "regex": "A regular expression, found anywhere in the text, in any letter case.",
    "not": "The test inside does not match. For a list, no item does.",
    "all": "Every test in the list matches; for a list, each may match another item.",
    "exactly": "These owners, tags or terms and no others: a list, or a template that gives them.",
    "gt": "A greater number, or a later time.",
    "lt": "A smaller number, or an earlier time.",
    "exists": '`true` or `false`. An absent field, `""` and `[]` do not exist.',
    "under": "This domain, container, term or term group, or anything beneath it.",
    "within": "A time that is no further from now than this, either way, such as `24h`.",
    "older_than": "A time that is longer ago than this, such as `90d`.",
    "by": "After a deadline such as `Mon-Fri 07:00 Europe/Berlin`, a time later than the deadline before.",
}
LIST_KEYS = {
    "must": "What each column, or each entity in a list of references, must meet, written like `where`.",
    "where": "Beside `must` or `at_least`: which of the items count.",
    "at_least": "How many of the items are enough, or what share of them, such as `80%`.",
    "hops": "How far `upstream` or `downstream` reaches. By default one hop.",
}

LONGEST_PATTERN = 2000
_MOST_REPEATS = 100_000
_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_PLATFORM_PREFIX = "urn:li:dataplatform:"
_NEVER = AnyPredicate(())
_MOST_HOPS = 100
_NEVER_PROSE = frozenset(
    {"type", "name", "platform", "env", "origin", "column", "tag", "tags", "owner", "owners", "actor"}
)
_HABITS = {
    r"^%|%$": "the wildcard is *, not %",
    r"^(!|<>)": "for the opposite, write {not: ...}",
    r"\w, \w| (or|OR) ": "write several values as a list: [a, b]",
}
"""From SQL and search boxes. They are looked for only in fields whose real values never look like them."""
_INSTEAD_OF = {
    name: advice
    for names, advice in {
        "in any oneof anyof": "a list matches any of its items, as in [a, b]",
        "eq equals is": "write the value alone",
        "contains like": 'write a glob such as "*text*"',
        "startswith prefix": 'write a glob such as "text*"',
        "endswith suffix": 'write a glob such as "*text"',
        "ne notin": "write {not: ...}",
        "newerthan youngerthan since": "write {within: 24h}, or {gt: 2026-03-01}",
        "every each foreach": "write {must: ...}",
        "min atleast": "write `at_least`, beside `must`",
        "before after": "write {lt: 2026-03-01} or {gt: 2026-03-01}",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True, slots=True)
class Extensions:
    """What conditions take from the packages above them."""

    matchers: Mapping[str, type[Matcher]] = field(default_factory=dict)
    template: Callable[[str], EntityTemplate] | None = None
    """Compiles one, or raises `Mistakes`."""


@dataclass(frozen=True, slots=True)
class Target:
    """What a test must know of its field. `key_prefix` is not None for a map, whose keys a test may name."""

    name: str
    spelling: Spelling = "plain"
    is_flag: bool = False
    choices: tuple[str, ...] = ()
    key_prefix: str | None = None
    is_nested: bool = False
    may_have_parents: bool = True
    may_be_time: bool = True
    items: Literal["columns", "references"] | None = None
    """What `must` would go through."""
    is_of_change: bool = False
    path: tuple[str, ...] = ()
    """The keys that lead here from `aspects`."""


ReadItems = Callable[[Any, Target, Place], AnyOf]
"""Compiles the `where` or the `must` of a list."""


class PredicateParser:
    __test__ = False

    def __init__(self, extensions: Extensions, mistakes: list[Mistake], read_items: ReadItems) -> None:
        self._matchers = extensions.matchers
        self._template = extensions.template
        self._read_items = read_items
        self._mistakes = mistakes

    def read(self, written: Any, target: Target, place: Place) -> Predicate:
        if written is None:
            return self._refuse(
                place, f"'{target.name}' has no value; for an absent one write {{exists: false}}"
            )
        if written in ([], {}, ""):
            return self._refuse(place, "this is empty; for an empty field write {exists: false}")
        if isinstance(written, list):
            return AnyPredicate([self.read(item, target, (*place, n)) for n, item in enumerate(written)])
        if isinstance(written, dict):
            return self._map(written, target, place)
        return self._glob(as_text(written), target, place)

    def at_key(self, key: str, written: Any, target: Target, place: Place) -> Predicate:
        first, _, rest = (
            key.partition(".") if target.is_nested and not key.startswith("com.") else (key, "", "")
        )
        inner = replace(target, key_prefix=None, spelling="reference", items="references")
        if target.is_nested:
            inner = replace(target, path=(*target.path, first), items="references")
            if (fault := fault_in_path(inner.path)) and not (target.path and fault_in_path(target.path)):
                self._mistakes.append(Mistake(place, fault, on_key=True, spares_stored=True))
        test = self.at_key(rest, written, inner, place) if rest else self.read(written, inner, place)
        spelling: Spelling = "reference" if target.key_prefix else "plain"
        return AtKey(Glob(first, spelling), test, target.key_prefix or "", written)

    def _map(self, written: dict[str, Any], target: Target, place: Place) -> Predicate:
        # In a map or an aspect these words may be keys too.
        is_list = target.key_prefix is None or (target.is_nested and target.items and "must" in written)
        of_list = {key: written[key] for key in LIST_KEYS if key in written and is_list}
        of_list = {key: value for key, value in of_list.items() if key not in self._matchers}
        parts = [{key: value} for key, value in written.items() if key not in of_list]
        tests = [
            self._keyed(key, value, target, (*place, key)) for part in parts for key, value in part.items()
        ]
        if of_items := {key: value for key, value in of_list.items() if key != "hops"}:
            parts.append(of_items)
            tests.append(self._each(of_items, target, place))
        if not tests:
            return self._refuse(place, "`hops` needs a test beside it, such as `must`")
        test = tests[0] if len(tests) == 1 else AllPredicates(tests, parts)
        return self._further(of_list["hops"], test, target, (*place, "hops")) if "hops" in of_list else test

    def _each(self, written: dict[str, Any], target: Target, place: Place) -> Predicate:
        if target.items is None:
            message = f"this goes through columns or references, and '{target.name}' holds neither"
            return self._refuse((*place, next(iter(written))), message, on_key=True)
        where, must = (
            self._read_items(written[key], target, (*place, key)) if key in written else None
            for key in ("where", "must")
        )
        try:
            at_least = parse_at_least(written["at_least"]) if "at_least" in written else Fraction(1)
        except ValueError as error:
            return self._refuse((*place, "at_least"), str(error))
        if must is None and isinstance(at_least, Fraction):
            return self._refuse(place, "the key 'must' is missing; without it, `at_least` must be a count")
        is_of_columns = target.items == "columns" and not target.is_of_change
        of_columns = (each.look_ups for each in (where, must) if each and is_of_columns)
        return Each(where, must, at_least, frozenset[str]().union(*of_columns))

    def _further(self, written: Any, test: Predicate, target: Target, place: Place) -> Predicate:
        if target.name not in LINEAGE_FIELDS or target.is_of_change:
            return self._refuse(place, "`hops` is for the entity's `upstream` and `downstream`", on_key=True)
        if not re.fullmatch(r"[0-9]{1,3}", as_text(written)) or not 1 <= int(written) <= _MOST_HOPS:
            return self._refuse(place, f"write a whole number from 1 to {_MOST_HOPS}")
        return Further(look_up_of_hops(target.name, int(written)), test) if int(written) > 1 else test

    def _refuse(self, place: Place, message: str, *, on_key: bool = False) -> Predicate:
        self._mistakes.append(Mistake(place, message, on_key=on_key))
        return _NEVER

    def _glob(self, text: str, target: Target, place: Place) -> Predicate:
        if target.key_prefix is not None and not target.is_nested:
            return self._refuse(place, f"'{target.name}' is a map; name a key, as in {{team: {text}}}")
        if len(text) > LONGEST_PATTERN:
            return self._refuse(place, f"a pattern has at most {LONGEST_PATTERN:,} characters")
        if "{{" in text:
            return self._refuse(place, "a condition is no template; for an expression use `if`")
        if target.is_flag:
            flag = _FLAGS.get(text.lower())
            return self._refuse(place, "write true or false here") if flag is None else Glob(as_text(flag))
        if target.name == "platform" and text.lower().startswith(_PLATFORM_PREFIX):
            text = text[len(_PLATFORM_PREFIX) :]
        glob = Glob(text, target.spelling)
        if warning := _warning(glob, target):
            self._mistakes.append(Mistake(place, warning, is_warning=True))
        return glob

    def _keyed(self, key: str, written: Any, target: Target, place: Place) -> Predicate:
        if key == "not":
            return Not(self.read(written, target, place))
        if key == "exists":
            flag = _FLAGS.get(as_text(written).lower())
            return self._refuse(place, "write true or false here") if flag is None else Exists(flag)
        if key in ("gt", "lt"):
            return self._compare(written, key == "gt", place)
        is_key = target.key_prefix is not None and not target.is_nested  # A whole map has no parent or age.
        if key == "under" and not is_key:
            return self._under(written, target, place)
        if key in ("within", "older_than", "by") and not is_key and key not in self._matchers:
            return self._on_time(key, written, target, place)
        if key == "exactly" and target.key_prefix is None and key not in self._matchers:
            return self._exactly(written, target, place)
        if key in ("all", "word", "regex"):
            items = list(enumerate(written)) if isinstance(written, list) else [(None, written)]
            read = {"all": self.read, "word": self._word, "regex": self._regex}[key]
            tests = [read(item, target, place if n is None else (*place, n)) for n, item in items]
            if not tests:
                return self._refuse(place, "this list is empty")
            return AllPredicates(tests, [item for _, item in items]) if key == "all" else AnyPredicate(tests)
        if key in self._matchers:
            return self._custom(key, written, place)
        if target.key_prefix is not None:
            return self.at_key(key, written, target, place)
        if advice := _INSTEAD_OF.get(key.lower().replace("_", "")):
            return self._refuse(place, f"{quoted(key)} is not a test; {advice}", on_key=True)
        return self._refuse(place, unknown(key, "a test", [*TESTS, *LIST_KEYS, *self._matchers]), on_key=True)

    def _under(self, written: Any, target: Target, place: Place) -> Predicate:
        if not target.may_have_parents:
            message = f"`under` is for a domain, a container or a term, and '{target.name}' holds none"
            return self._refuse(place, message, on_key=True)
        return Under(self.read(written, replace(target, spelling="reference"), place))

    def _on_time(self, key: str, written: Any, target: Target, place: Place) -> Predicate:
        if not target.may_be_time:
            return self._refuse(place, f"`{key}` is for a time, and '{target.name}' holds none", on_key=True)
        try:
            if isinstance(written, str) and re.search(r"\{[{%]", written) and self._template:
                return Templated(self._template(written), partial(time_test, key))
            return time_test(key, as_text(written))
        except Mistakes as error:
            self._mistakes += [mistake.moved(place) for mistake in error.mistakes]
            return _NEVER
        except ValueError as error:
            hint = "; for a date, use `gt` or `lt`" if as_time(written) else ""
            return self._refuse(place, f"{error}{hint}")

    def _exactly(self, written: Any, target: Target, place: Place) -> Predicate:
        if target.name not in FIELDS_WITH_EXACTLY:
            return self._refuse(place, "`exactly` is for `owners`, `tags` and `terms`", on_key=True)
        items = written if isinstance(written, list) else [written]
        if not items or not all(isinstance(item, str | int | float) for item in items):
            return self._refuse(place, "write names here, or a template; for none write {exists: false}")
        text = ", ".join(map(as_text, items))
        try:
            if re.search(r"\{[{%]", text) and self._template:
                return Templated(self._template(text), Exactly.of)
        except Mistakes as error:
            self._mistakes += [mistake.moved(place) for mistake in error.mistakes]
            return _NEVER
        return Exactly.of(text)

    def _word(self, written: Any, target: Target, place: Place) -> Predicate:
        text = as_text(written) if isinstance(written, str | int | float) else ""
        if "*" in text or "?" in text:
            return self._refuse(place, "`word` takes no wildcards; it finds the word anywhere in the text")
        if not 0 < len(words(text)) <= MOST_WORDS_IN_A_PHRASE:
            return self._refuse(place, f"write a word here, or a phrase of up to {MOST_WORDS_IN_A_PHRASE}")
        return Word(text, target.spelling)

    def _regex(self, written: Any, target: Target, place: Place) -> Predicate:
        if not isinstance(written, str | int | float):
            return self._refuse(place, "write a regular expression here, in single quotes")
        text, repeats = as_text(written), 1
        for count in regex.findall(r"\{(\d+)[,}]", text[:LONGEST_PATTERN]):
            repeats *= max(1, int(count))
        # The regex package unrolls counted repeats as it compiles, which no time limit covers.
        if len(text) > LONGEST_PATTERN or (repeats > _MOST_REPEATS and regex.search(r"\)\{|\{\d{6}", text)):
            return self._refuse(place, "this regex is too large; shorten it, or lower its {counts}")
        try:
            return Regex(text, target.spelling)
        except (regex.error, RecursionError) as error:
            return self._refuse(place, f"this is not a regular expression: {error}")

    def _compare(self, written: Any, above: bool, place: Place) -> Predicate:
        try:
            return Compare(float(as_text(written)), above)
        except ValueError:
            pass
        if (time := as_time(written)) is None:
            return self._refuse(place, f"{quoted(written)} is neither a number nor a time such as 2026-03-01")
        return Compare(time.timestamp(), above, is_time=True)

    def _custom(self, name: str, written: Any, place: Place) -> Predicate:
        model = self._matchers[name]
        try:
            return Custom(
                name, validated(model, None if written is True and not model.shorthand else written)
            )
        except Mistakes as error:
            self._mistakes += [mistake.moved(place + mistake.place) for mistake in error.mistakes]
            return _NEVER


def _warning(glob: Glob, target: Target) -> str | None:
    """Why a glob is unlikely ever to match."""
    text = glob.written
    if target.name in _NEVER_PROSE:
        for habit, advice in _HABITS.items():
            if regex.search(habit, text) and not text.lower().startswith("urn:"):
                return f"{quoted(text)} is matched just as it is written; {advice}"
    if target.choices and not any(glob.accepts(choice) for choice in target.choices):
        if target.name in ("env", "aspect"):
            return near_miss(text, target.name)
        return f"this can never match: {unknown(text, f'a known {target.name}', target.choices)}"
    if regex.search(r"^\^|\$$|\\[dwsb.]|\.\*\)|\(.+\|.+\)", text):
        return f"{quoted(text)} is a glob, in which only * and ? are special; did you mean {{regex: ...}}?"
    if target.name == "urn" and not text.lower().startswith(("urn:", "*", "?")):
        return "this can never match: a URN starts with urn:li:; did you mean `name`?"
    return None
