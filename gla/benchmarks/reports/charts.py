"""Bar charts as SVG that needs no script, font or style from outside."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _MARGIN, _ROW, _TITLE = 760, 14, 21, 30
_LETTER = 8.2  # a generous mean width, in bold, at the 12-pixel size
_LONGEST_LABEL = 40
_STYLE = (
    ".chart{font:12px system-ui,sans-serif;fill:#1f2328}"
    ".chart .paper{fill:#fff}.chart .title{font-size:13px;font-weight:600}"
    ".chart .faint{fill:#59636e}.chart .bar{fill:#aab4bf}.chart .ours{fill:#2f7de1}"
    ".chart .strong{font-weight:600}.chart path{stroke:#1f2328;fill:none}"
    "@media(prefers-color-scheme:dark){.chart{fill:#e6edf3}.chart .paper{fill:#0d1117}"
    ".chart .faint{fill:#9198a1}.chart .bar{fill:#59636e}.chart path{stroke:#e6edf3}}"
)


class Bar(NamedTuple):
    label: str
    value: float
    text: str  # written after the bar
    is_ours: bool = False
    spread: tuple[float, float] | None = None  # the least and the most, drawn as a whisker


class Chart(NamedTuple):
    title: str
    bars: Sequence[Bar]

    def extent(self) -> float:
        """The value at the right edge. The left one is zero."""
        return max((max(bar.value, *bar.spread or [0]) for bar in self.bars), default=0) or 1


def svg(charts: Sequence[Chart], caption: str = "") -> str:
    """The charts one above another, each on its own scale from zero."""
    bars = [bar for chart in charts for bar in chart.bars]
    left = _MARGIN + _LETTER * max((len(_label(bar)) for bar in bars), default=0) + 8
    room = _WIDTH - _MARGIN - left - _LETTER * max((len(bar.text) for bar in bars), default=0)
    parts, top = [], 0
    for chart in charts:
        parts.append(_text(_MARGIN, top + 22, chart.title, "title"))
        top += _TITLE
        for bar in chart.bars:
            parts.extend(_bar(bar, left, top, room / chart.extent()))
            top += _ROW
    for line in caption.splitlines():
        top += 17
        parts.append(_text(_MARGIN, top, line, "faint"))
    height = top + _MARGIN
    description = escape("; ".join(chart.title for chart in charts))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" role="img" '
        f'aria-label="{description}" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}">\n<style>{_STYLE}</style>\n'
        f'<rect class="paper" width="{_WIDTH}" height="{height}" rx="6"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _bar(bar: Bar, left: float, top: int, scale: float) -> Iterator[str]:
    weight, end = "strong" if bar.is_ours else "plain", left + scale * bar.value
    yield _text(_MARGIN, top + 14, _label(bar), weight)
    yield (
        f'<rect class="{"ours" if bar.is_ours else "bar"}" x="{left:.1f}" y="{top + 2}" '
        f'width="{end - left:.1f}" height="16" rx="2"/>'
    )
    if bar.spread:
        start, end = (left + scale * value for value in bar.spread)
        yield f'<path d="M{start:.1f} {top + 7}v6m0-3H{end:.1f}m0-3v6"/>'
    yield _text(end + 6, top + 14, bar.text, weight)


def _label(bar: Bar) -> str:
    return bar.label if len(bar.label) <= _LONGEST_LABEL else f"{bar.label[: _LONGEST_LABEL - 1]}…"


def _text(x: float, y: int, text: str, style: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y}">{escape(text)}</text>'
