"""What a benchmark found, as tables and charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gla.benchmarks.reports.charts import Chart

Row: TypeAlias = dict[str, Any]


class Column(NamedTuple):
    title: str
    template: str  # formatted with a row; the cell is empty if the row lacks a value
    is_text: bool = False  # text is set to the left, figures to the right
    meaning: str = ""  # the page defines the title with it

    def cell(self, row: Row) -> str:
        try:
            return self.template.format_map({k: v for k, v in row.items() if v is not None})
        except KeyError:
            return ""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]

    def used_columns(self) -> list[Column]:
        return [column for column in self.columns if any(map(column.cell, self.rows))]

    def text(self) -> str:
        columns = []
        for column in self.used_columns():
            cells = [column.title, *map(column.cell, self.rows)]
            pad, width = str.ljust if column.is_text else str.rjust, max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
        return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


@dataclass(frozen=True)
class Report:
    title: str
    result: dict[str, Any]  # what --json holds
    tables: Sequence[Table]
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()  # what a reader must not miss, such as an engine that did not run
    method: str = ""  # a paragraph for the page: what was measured, and how to read it
    headline: str = ""  # the outcome in one sentence, with which the page opens
    terms: Mapping[str, str] = field(default_factory=dict)  # beside those of the columns
