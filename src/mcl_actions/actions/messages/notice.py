"""What a message says, in plain text and of bounded size, before any service's markup."""

from collections.abc import Callable, Iterable, Sequence
from typing import NotRequired, TypedDict, TypeVar

from mcl_actions.documents.phrases import LONGEST_NAME, and_more, clip, some_of

Item = TypeVar("Item")

MOST_LINES = 15
_LONGEST_LINE = 500
_LONGEST_URL = 1000


class Line(TypedDict):
    name: str
    """The entity that the line is about. Empty under a heading that names it."""
    url: str | None
    text: str


class Listing(TypedDict):
    lines: list[Line]
    total: int
    """How many there are, shown or not."""


class Notice(TypedDict):
    heading: Line
    changes: Listing
    custom: str | None
    """The step's own text, already in the service's markup. It replaces all but `affected` and `notes`."""
    affected: Listing
    """What the recipient owns downstream, or among the assets."""
    about_assets: NotRequired[bool]
    notes: list[str]
    footer: str
    severity: NotRequired[str]
    run_ids: NotRequired[list[str]]
    """The ingestion runs that led to it, which a summary names."""


def line(text: str, name: str = "", url: str | None = None) -> Line:
    url = url if url and len(url) <= _LONGEST_URL else None
    return Line(name=clip(name, LONGEST_NAME), url=url, text=clip(text, _LONGEST_LINE))


def runs_in_words(run_ids: Sequence[str]) -> list[str]:
    """No sentence, or one."""
    noun = "run" if len(run_ids) == 1 else "runs"
    return [line(f"This came with the ingestion {noun} {some_of(run_ids)}.")["text"]] if run_ids else []


def plain(item: Line) -> str:
    return ": ".join(filter(None, (item["name"], item["text"])))


def headline(notice: Notice) -> str:
    """For a subject or a title: the heading, with the first change if it only names the entity."""
    heading, changes = notice["heading"], notice["changes"]["lines"]
    text = plain({**heading, "text": heading["text"] or (changes[0]["text"] if changes else "")})
    return f"[{notice['severity']}] {text}" if "severity" in notice else text


def affected_title(notice: Notice) -> str:
    return "Affected assets:" if notice.get("about_assets") else "Affected downstream:"


def within(items: Iterable[Item], budget: int, size: Callable[[Item], int]) -> list[Item]:
    """As many of the first items as fit."""
    kept = []
    for item in items:
        budget -= size(item)
        if budget < 0:
            break
        kept.append(item)
    return kept


def fitted(texts: Iterable[str], total: int, budget: int, separator: str = "\n") -> str:
    """As many as fit in the budget, and then how many of the total did not."""
    kept = within(texts, budget, lambda text: len(text) + len(separator))
    return separator.join([*kept, and_more(total - len(kept))] if total > len(kept) else kept)


def shortened(text: str, budget: int) -> str:
    """An author's text, cut between lines where it has them."""
    if len(text) <= budget:
        return text
    lines = text.splitlines()
    if len(lines[0]) >= budget:
        return f"{text[:budget]}… {and_more(len(text) - budget)} characters"
    return fitted(lines, len(lines), budget) + " lines"


def as_text(notice: Notice, *, links: bool = False, escape: Callable[[str], str] = str) -> str:
    """The whole notice without markup. `escape` is applied to all but the step's own text."""

    def listed(listing: Listing) -> str:
        texts = (
            f"- {plain(item)}" + (f" ({item['url']})" if links and item["url"] else "")
            for item in listing["lines"]
        )
        return fitted(texts, listing["total"], 20_000)

    is_default = notice["custom"] is None
    parts: list[str | None] = [plain(notice["heading"]), listed(notice["changes"])] if is_default else []
    if notice["affected"]["total"]:
        parts += [affected_title(notice), listed(notice["affected"])]
    parts += notice["notes"]
    if is_default:
        parts += [notice["footer"], notice["heading"]["url"] if links else None]
    return "\n".join(filter(None, [notice["custom"], *map(escape, filter(None, parts))]))
