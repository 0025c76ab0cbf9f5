"""The score as a table."""

from collections.abc import Sequence

from mcl_actions.changes.wording import short_name
from mcl_actions.cli.terminal import plain, say
from mcl_actions.store.findings.scores import Score

_BARS = "▁▂▃▄▅▆▇█"


def print_table(rows: Sequence[Score], names: dict[str, str], field: str | None) -> None:
    def group_of(row: Score) -> str:
        if row.group is None:
            return "(none)" if field else ""
        return names.get(row.group) or (
            short_name(row.group) if row.group.startswith("urn:li:") else row.group
        )

    has_trend = any(len(row.trend) > 1 for row in rows)
    lines = [("rule", field or "", "score", "passing", "failing", "waived", "trend" * has_trend)]
    for row in rows:
        days = [each.percent or 0 for each in row.trend.values()]
        trend = "".join(_BARS[int(each * (len(_BARS) - 1) / 100)] for each in days) if len(days) > 1 else ""
        passing, failing, waived = (f"{count:,}" for count in row.counts)
        lines.append((row.pipeline, plain(group_of(row)), row.counts.share, passing, failing, waived, trend))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, "<<>>>><", widths, strict=True)
        text = "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells if width).rstrip()
        say((text, "bold") if line is lines[0] else text)
