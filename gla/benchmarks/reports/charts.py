"""Bar charts as SVG that needs nothing from outside. Widths are shares, so it fits any screen."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_LINE = 18  # pixels
_LONGEST_LABEL = 40  # characters, which a phone has room for
_LONGEST_BAR = 50  # percent of the width; the rest is for the bar's text
_STYLE = (
    ".chart{font:12px system-ui,sans-serif;fill:#1f2328;max-width:100%}"
    ".chart .paper{fill:#fff}.chart .strong{font-weight:600}.chart line{stroke:#1f2328}"
    ".chart .bar{fill:#aab4bf}.chart .ours{fill:#2f7de1}"
    "@media(prefers-color-scheme:dark){.chart{fill:#e6edf3}.chart .paper{fill:#0d1117}"
    ".chart .bar{fill:#59636e}.chart line{stroke:#e6edf3}}"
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


def svg(charts: Sequence[Chart], caption: str = "", *, with_titles: bool = True) -> str:
    """The charts one above another, each on its own scale from zero."""
    lines: list[str] = []
    for chart in charts:
        if with_titles:
            lines.append(_text(chart.title, is_strong=True))
        extent = max((max(bar.value, *bar.spread or [0]) for bar in chart.bars), default=0) or 1
        for bar in chart.bars:
            lines += _bar(bar, _LONGEST_BAR / extent)
    lines += map(_text, caption.splitlines())
    body = [f'<svg x="8" y="{_LINE * i + 4}">{line}</svg>\n' for i, line in enumerate(lines)]
    description = escape("; ".join(chart.title for chart in charts))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" role="img" '
        f'aria-label="{description}" width="760" height="{_LINE * len(lines) + 8}">\n'
        f'<style>{_STYLE}</style>\n<rect class="paper" width="100%" height="100%" rx="6"/>\n'
        f"{''.join(body)}</svg>\n"
    )


def _bar(bar: Bar, scale: float) -> Iterator[str]:
    """Two lines: the label, and the bar with its text."""
    label = bar.label if len(bar.label) <= _LONGEST_LABEL else f"{bar.label[: _LONGEST_LABEL - 1]}…"
    yield _text(label, is_strong=bar.is_ours)
    end = scale * bar.value
    shapes = f'<rect class="{"ours" if bar.is_ours else "bar"}" width="{end:.2f}%" height="16"/>'
    if bar.spread:
        start, end = (scale * value for value in bar.spread)
        shapes += f'<line x1="{start:.2f}%" x2="{end:.2f}%" y1="8" y2="8"/>'
    yield shapes + _text(bar.text, x=end + 1)


def _text(text: str, x: float = 0, *, is_strong: bool = False) -> str:
    weight = "strong" if is_strong else "plain"
    return f'<text class="{weight}" x="{x:.2f}%" y="13">{escape(text)}</text>'
