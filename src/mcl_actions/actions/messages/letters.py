"""The stored form of one message to one recipient, and one summary for those that piled up."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NotRequired, TypedDict

from mcl_actions.actions.messages.notice import MOST_LINES, Line, Listing, Notice, line, plain, runs_in_words
from mcl_actions.actions.messages.people import Contact
from mcl_actions.documents.phrases import and_more, counted


class AboutFinding(TypedDict):
    """What a summary needs of one finding."""

    line: Line
    closed_as: str | None
    """The reason, if the letter tells of its closing."""
    list_url: str | None


class Letter(TypedDict):
    pipeline: str
    to: Contact | None
    """None where the connection itself says where messages go."""
    notice: Notice
    mentions: list[Contact]
    fallback: list[Contact]
    """Who gets it if `to` turns out to be unreachable."""
    told: list[str]
    """The fallbacks that get the same news anyway, and are not sent it twice."""
    count: int
    """How many messages it stands for."""
    finding: NotRequired[AboutFinding]


_MOST_NOTES = 5


def fold_letters(letters: Sequence[Letter], without_markup: Callable[[str], str] = str) -> Letter:
    """A letter that was itself folded counts for all that it stands for."""
    if len(letters) == 1:
        return letters[0]
    notices = [letter["notice"] for letter in letters]
    count = sum(letter["count"] for letter in letters)
    lines = [item for letter in letters[:MOST_LINES] for item in _gist(letter, without_markup)]
    affected = {plain(item): item for notice in notices for item in notice["affected"]["lines"]}
    notice = Notice(
        heading=line(f"{count:,} messages in one", letters[0]["pipeline"]),
        changes=Listing(lines=lines[:MOST_LINES], total=count),
        custom=None,
        affected=Listing(
            lines=list(affected.values())[:MOST_LINES],
            total=max(len(affected), *(notice["affected"]["total"] for notice in notices)),
        ),
        about_assets=any(notice.get("about_assets") for notice in notices),
        notes=list(dict.fromkeys(note for notice in notices for note in notice["notes"]))[:_MOST_NOTES],
        footer="They came faster than they could be posted. Each one is in the history of executions.",
    )
    findings = [letter["finding"] for letter in letters if "finding" in letter]
    if len(findings) == len(letters):
        notice["heading"] = line(_in_sum(findings), letters[0]["pipeline"], findings[0]["list_url"])
        notice["changes"]["lines"] = [finding["line"] for finding in findings[:MOST_LINES]]
        notice["footer"] = ""
    run_ids = list(dict.fromkeys(run_id for each in notices for run_id in each.get("run_ids", ())))
    own_notes = {note for each in notices for note in runs_in_words(each.get("run_ids", ()))}
    notice["notes"] = [*runs_in_words(run_ids), *(note for note in notice["notes"] if note not in own_notes)]
    if severity := notices[0].get("severity"):
        notice["severity"] = severity
        notice["footer"] = " · ".join(filter(None, (severity, notice["footer"])))
    return Letter(
        pipeline=letters[0]["pipeline"],
        to=letters[0]["to"],
        notice=notice,
        mentions=_each_once(letter["mentions"] for letter in letters),
        fallback=_each_once(letter["fallback"] for letter in letters),
        told=[told for told in letters[0]["told"] if all(told in letter["told"] for letter in letters)],
        count=count,
    )


def _in_sum(findings: Sequence[AboutFinding]) -> str:
    reasons = {finding["closed_as"] for finding in findings}
    number = counted(len(findings), "finding")
    if reasons == {None}:
        return f"{number} to attend to"
    return f"{number} fixed" if reasons == {"fixed"} else f"{number} closed"


def _gist(letter: Letter, without_markup: Callable[[str], str]) -> list[Line]:
    notice = letter["notice"]
    heading, changes = notice["heading"], notice["changes"]
    if letter["count"] > 1:
        return changes["lines"]
    if notice["custom"] is not None:
        text = without_markup(notice["custom"])
    elif heading["text"] or not changes["lines"]:
        text = heading["text"]
    else:
        more = changes["total"] - 1
        text = changes["lines"][0]["text"] + (f" ({and_more(more)})" if more else "")
    return [line(text, heading["name"], heading["url"])]


def _each_once(lists: Iterable[list[Contact]]) -> list[Contact]:
    return list({contact["id"]: contact for contact in chain.from_iterable(lists)}.values())
