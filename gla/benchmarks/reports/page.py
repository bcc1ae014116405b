"""A report as one HTML page that loads nothing else."""

from collections.abc import Mapping
from html import escape
from typing import Any

from gla.benchmarks.reports.charts import Chart
from gla.benchmarks.reports.report import Column, Report, Table

_STYLE = """
:root { color-scheme: light dark; --rule: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 74rem; margin: 2rem auto; padding: 0 1rem;
  background: light-dark(#fff, #0d1117); color: light-dark(#1f2328, #e6edf3);
  overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; line-height: 1.25; margin-bottom: .3rem; }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
p, ul, dl, .bars { max-width: 56rem; box-sizing: border-box; }
.headline { font-size: 1.2rem; }
.notes { border-left: 4px solid #d4a72c; background: #d4a72c22; padding: .6rem 1rem .6rem 2rem; }
.bars { display: grid; grid-template-columns: fit-content(30%) 1fr fit-content(35%);
  gap: .25rem .7rem; align-items: center; font-size: 13px; }
.track { position: relative; height: 1rem; }
.bar { height: 100%; border-radius: 2px; background: light-dark(#aab4bf, #59636e); }
.whisker { position: absolute; top: 30%; height: 40%; border: solid; border-width: 0 1px;
  box-sizing: border-box; background: linear-gradient(currentColor 0 0) center/100% 1px no-repeat; }
.ours { font-weight: 600; } .ours .bar { background: #2f7de1; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .55rem; border-bottom: 1px solid var(--rule); text-align: right;
  white-space: pre; vertical-align: top; }
.text { text-align: left; }
td.long { white-space: normal; min-width: 16rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem; font-size: 13px; }
dt { font-weight: 600; } dd { margin: 0; }
@media (max-width: 40rem) {
  .bars { grid-template-columns: auto auto; grid-auto-flow: dense; row-gap: 0; }
  .track { grid-column: 1 / -1; margin-bottom: .5rem; } .value { text-align: right; }
  dl { display: block; } dd { margin-bottom: .4rem; }
}
"""
_LONG_CELL = 48


def page(report: Report) -> str:
    title = escape(report.title)
    parts = [f"<h1>{title}</h1>", f'<p class="headline">{escape(report.headline)}</p>']
    if report.notes:
        notes = "".join(f"<li>{escape(note)}</li>" for note in report.notes)
        parts.append(f'<ul class="notes">{notes}</ul>')
    parts.append(f"<p>{escape(report.method)}</p>")
    parts.extend(map(_chart, report.charts))
    parts.extend(_table(table) for table in report.tables if table.rows)
    columns = [column for table in report.tables for column in table.used_columns()]
    terms = {**report.terms, **{c.title: c.meaning for c in columns if c.meaning}}
    run = {name: _fact(report.result.get(name)) for name in ("command", "hardware", "versions")}
    parts += [_definitions("Terms", terms), _definitions("This run", run)]
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,">\n<title>{title}</title>\n<style>{_STYLE}</style>\n'
        + "\n".join(parts)
        + "\n</html>\n"
    )


def _chart(chart: Chart) -> str:
    """Laid out by the browser, unlike the SVG form, so that labels wrap on a narrow screen."""
    lines, scale = [], 100 / chart.extent()
    for bar in chart.bars:
        ours = " ours" * bar.is_ours
        shapes = f'<div class="bar" style="width:{scale * bar.value:.1f}%"></div>'
        if bar.spread:
            low, high = (scale * value for value in bar.spread)
            shapes += f'<div class="whisker" style="left:{low:.1f}%;width:{high - low:.1f}%"></div>'
        lines.append(
            f'<div class="label{ours}">{escape(bar.label)}</div><div class="track{ours}">{shapes}'
            f'</div><div class="value{ours}">{escape(bar.text)}</div>\n'
        )
    return f'<h2>{escape(chart.title)}</h2>\n<div class="bars">\n{"".join(lines)}</div>'


def _table(table: Table) -> str:
    columns = table.used_columns()
    lines = ["".join(_cell("th", column, column.title) for column in columns)]
    lines += ["".join(_cell("td", c, c.cell(row)) for c in columns) for row in table.rows]
    rows = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'<h2>{escape(table.title)}</h2>\n<div class="wide"><table>\n{rows}\n</table></div>'


def _cell(tag: str, column: Column, text: str) -> str:
    style = ' class="text long"' if len(text) > _LONG_CELL else ' class="text"' * column.is_text
    return f"<{tag}{style}>{escape(text)}</{tag}>"


def _definitions(title: str, meanings: Mapping[str, str]) -> str:
    items = [f"<dt>{escape(k)}</dt><dd>{escape(text)}</dd>" for k, text in meanings.items() if text]
    return f"<h2>{title}</h2>\n<dl>{''.join(items)}</dl>" if items else ""


def _fact(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {part}" for name, part in value.items() if part is not None)
    return str(value or "")
