"""Compiles what is written after a field's name into a test of its values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import regex

from mcl_actions.documents.mistakes import Mistake, Mistakes, Place, quoted, unknown
from mcl_actions.documents.text import MOST_WORDS_IN_A_PHRASE, as_text, words
from mcl_actions.documents.validation import validated
from mcl_actions.durations import parse_duration
from mcl_actions.filters.predicates import (
    Age,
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
from mcl_actions.filters.vocabulary import near_miss

TESTS = {
    "word": "A word or phrase, in text that is split at `_ . -`, digits and changes of case.",
    "regex": "A regular expression, found anywhere in the text, in any letter case.",
    "not": "The test inside does not match. For a list, no item does.",
    "all": "Every test in the list matches; for a list, each may match another item.",
    "gt": "A greater number, or a later time.",
    "lt": "A smaller number, or an earlier time.",
    "exists": '`true` or `false`. An absent field, `""` and `[]` do not exist.',
    "under": "This domain, container, term or term group, or anything beneath it.",
    "within": "A time that is no further from now than this, either way, such as `24h`.",
    "older_than": "A time that is longer ago than this, such as `90d`.",
}

LONGEST_PATTERN = 2000
_MOST_REPEATS = 100_000
_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_PLATFORM_PREFIX = "urn:li:dataplatform:"
_NEVER = AnyPredicate(())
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
        "before after": "write {lt: 2026-03-01} or {gt: 2026-03-01}",
    }.items()
    for name in names.split()
}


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


class PredicateParser:
    __test__ = False

    def __init__(self, matchers: Mapping[str, type[Matcher]], mistakes: list[Mistake]) -> None:
        self._matchers = matchers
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
            tests = [self._keyed(key, value, target, (*place, key)) for key, value in written.items()]
            return tests[0] if len(tests) == 1 else AllPredicates(tests)
        return self._glob(as_text(written), target, place)

    def at_key(self, key: str, written: Any, target: Target, place: Place) -> Predicate:
        inner = target if target.is_nested else replace(target, key_prefix=None, spelling="reference")
        first, _, rest = (
            key.partition(".") if target.is_nested and not key.startswith("com.") else (key, "", "")
        )
        test = self.at_key(rest, written, inner, place) if rest else self.read(written, inner, place)
        return AtKey(
            Glob(first, "reference" if target.key_prefix else "plain"), test, target.key_prefix or ""
        )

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
        if key in ("within", "older_than") and not is_key:
            return self._age(key, written, target, place)
        if key in ("all", "word", "regex"):
            items = list(enumerate(written)) if isinstance(written, list) else [(None, written)]
            read = {"all": self.read, "word": self._word, "regex": self._regex}[key]
            tests = [read(item, target, place if n is None else (*place, n)) for n, item in items]
            if not tests:
                return self._refuse(place, "this list is empty")
            return AllPredicates(tests) if key == "all" else AnyPredicate(tests)
        if key in self._matchers:
            return self._custom(key, written, place)
        if target.key_prefix is not None:
            return self.at_key(key, written, target, place)
        if advice := _INSTEAD_OF.get(key.lower().replace("_", "")):
            return self._refuse(place, f"{quoted(key)} is not a test; {advice}", on_key=True)
        return self._refuse(place, unknown(key, "a test", [*TESTS, *self._matchers]), on_key=True)

    def _under(self, written: Any, target: Target, place: Place) -> Predicate:
        if not target.may_have_parents:
            message = f"`under` is for a domain, a container or a term, and '{target.name}' holds none"
            return self._refuse(place, message, on_key=True)
        return Under(self.read(written, replace(target, spelling="reference"), place))

    def _age(self, key: str, written: Any, target: Target, place: Place) -> Predicate:
        if not target.may_be_time:
            return self._refuse(place, f"`{key}` is for a time, and '{target.name}' holds none", on_key=True)
        try:
            length = timedelta(seconds=parse_duration(written))
        except ValueError as error:
            return self._refuse(
                place, f"{error}{'; for a date, use `gt` or `lt`' if as_time(written) else ''}"
            )
        return Age.within(length) if key == "within" else Age.older_than(length)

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
