"""A report as one HTML page that loads nothing else."""

from collections.abc import Mapping
from html import escape
from typing import Any

from gla.benchmarks.reports.charts import svg
from gla.benchmarks.reports.report import Column, Report, Table

_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --paper: light-dark(#fff, #0d1117); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 74rem; margin: 2rem auto; padding: 0 1rem;
  background: var(--paper); color: light-dark(#1f2328, #e6edf3); overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; line-height: 1.25; margin-bottom: .3rem; }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
p, ul, dl { max-width: 56rem; box-sizing: border-box; }
.headline { font-size: 1.2rem; }
.notes { border-left: 4px solid #d4a72c; background: #d4a72c22; padding: .6rem 1rem .6rem 2rem; }
.notes li::first-letter { text-transform: uppercase; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .55rem; border-bottom: 1px solid var(--rule); text-align: right;
  white-space: pre; vertical-align: top; }
.text { text-align: left; }
td.long { white-space: normal; min-width: 16rem; }
tr > :first-child { position: sticky; left: 0; padding-left: 0; background: var(--paper); }
td:first-child { white-space: pre-wrap; min-width: 9.5rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem; font-size: 13px; }
dt { font-weight: 600; } dd { margin: 0; }
@media (max-width: 40rem) { dl { display: block; } dd { margin-bottom: .4rem; } }
"""
_LONG_CELL = 48


def page(report: Report) -> str:
    title = escape(report.title)
    parts = [f"<h1>{title}</h1>", f'<p class="headline">{escape(report.headline)}</p>']
    if report.notes:
        notes = "".join(f"<li>{escape(note)}</li>" for note in report.notes)
        parts.append(f'<ul class="notes">{notes}</ul>')
    parts.append(f"<p>{escape(report.method)}</p>")
    parts += [f"<h2>{escape(c.title)}</h2>{svg([c], with_titles=False)}" for c in report.charts]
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
