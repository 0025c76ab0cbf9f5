"""Draws events a second, ours beside the official framework's, as an SVG that reads on light and dark."""

from html import escape

_WIDTH, _LEFT, _LONGEST, _ROW = 810, 16, 520, 68
_STYLE = """text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
.back { fill: #fff } .ours { fill: #2f6feb } .official { fill: #9aa4b2 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .back { fill: #0d1117 } }"""


def draw(rows):
    """`rows` are (title, our rate, their rate). Each has a scale of its own."""
    height = _ROW * len(rows) + 16
    parts = [f'<rect class="back" width="{_WIDTH}" height="{height}" rx="8"/>']
    for number, (title, ours, official) in enumerate(rows):
        top = 24 + number * _ROW
        parts.append(f'<text class="title" x="{_LEFT}" y="{top}">{escape(title)}</text>')
        labels = (f"mcl-actions {ours:,.0f}/s ({ours / official:.1f} times)", f"official {official:,.0f}/s")
        for y, kind, rate, label in zip(
            (top + 7, top + 26), ("ours", "official"), (ours, official), labels, strict=True
        ):
            length = _LONGEST * rate / max(ours, official)
            parts.append(
                f'<rect class="{kind}" x="{_LEFT}" y="{y}" width="{length:.0f}" height="15" rx="2"/>'
            )
            parts.append(f'<text x="{_LEFT + length + 8:.0f}" y="{y + 12}">{label}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}">'
    return "\n".join([opening, f"<style>{_STYLE}</style>", *parts, "</svg>\n"])
