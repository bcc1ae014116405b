"""The scores of the paper's variants, set beside those that it published."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from gla.benchmarks.quality.metrics import METRICS, Estimate
from gla.benchmarks.quality.scoring import INTERVALS, TERMS
from gla.benchmarks.reports.charts import Bar, Chart
from gla.benchmarks.reports.report import Column, Report, Row, Table
from gla.training.presets import GLA, PRESETS

Key: TypeAlias = tuple[str, int]  # a preset and a beam size

BEAMS = {1: "greedy", 3: "beam 3"}
GLOBAL, LOCAL, BOTH, EMB, ONE_DROP, TWO_DROP = (preset.name for preset in PRESETS)
TABLES = {
    "Table 1": (GLOBAL, LOCAL, BOTH),
    "Table 2": (EMB, ONE_DROP, TWO_DROP),
    "Table 3": (GLA.name,),
}
# Li et al. 2017, in the order of METRICS. Its Table 3 repeats the last row of Table 2 as greedy.
PUBLISHED = {
    (GLOBAL, 1): (67.3, 49.1, 34.4, 24.0, 22.2, 49.2, 76.9),
    (LOCAL, 1): (66.3, 47.5, 33.1, 22.9, 21.6, 47.8, 73.6),
    (BOTH, 1): (69.7, 51.7, 37.1, 26.3, 23.8, 51.4, 85.7),
    (EMB, 1): (70.1, 52.4, 37.7, 26.6, 23.7, 51.4, 87.3),
    (ONE_DROP, 1): (71.0, 53.4, 38.6, 27.6, 23.8, 51.5, 89.2),
    (TWO_DROP, 1): (71.8, 54.3, 39.5, 28.6, 24.2, 52.3, 91.2),
    (TWO_DROP, 3): (72.5, 55.6, 41.7, 31.2, 24.9, 53.3, 96.4),
}
# The paper finds the first of each pair better.
FINDINGS = (
    (GLOBAL, LOCAL),
    (BOTH, GLOBAL),
    (BOTH, LOCAL),
    (EMB, BOTH),
    (ONE_DROP, EMB),
    (TWO_DROP, ONE_DROP),
)
_DIFFERENCE_COLUMNS = (
    Column("CIDEr of", "{first}", is_text=True),
    Column("less that of", "{second}", is_text=True),
    Column("search", "{search}", is_text=True),
    Column("paper", "{published[CIDEr]:+.1f}"),
    Column("here", "{differences[CIDEr]:+.1f}"),
    Column("95% interval", "{intervals[CIDEr][0]:+.1f} to {intervals[CIDEr][1]:+.1f}"),
    Column("the paper's order", "{verdict}", is_text=True),
)


def paper_report(scored: Mapping[Key, Estimate], run: dict[str, Any]) -> Report:
    rows = [
        {
            "variant": name,
            "beam": beam,
            "scores": estimate.scores(),
            "intervals": estimate.intervals(),
            "published": _published((name, beam)),
        }
        for (name, beam), estimate in scored.items()
    ]
    pairs = [((a, beam), (b, beam)) for a, b in FINDINGS for beam in BEAMS]
    pairs.append(((GLA.name, 3), (GLA.name, 1)))
    differences = [_difference(first, second, scored) for first, second in pairs]

    tables = []
    for title, names in TABLES.items():
        labels = [Column(title, "{variant}", is_text=True), Column("search", "{search}", True)]
        figures = [Column(metric, f"{{{metric}}}") for metric in METRICS]
        lines = [line for name in names for line in _lines(name, rows, is_gla=len(names) == 1)]
        tables.append(Table(title, labels + figures, lines))
    return Report(
        "The paper's experiments",
        run | {"rows": rows, "differences": differences},
        [*tables, Table("The paper's findings", _DIFFERENCE_COLUMNS, differences)],
        [
            Chart(f"CIDEr, {search}", [_bar(row) for row in rows if row["beam"] == beam])
            for beam, search in BEAMS.items()
        ],
        [f"{INTERVALS} After ± is half of one. Each variant is trained once."],
        "The variants of Li et al. 2017, trained alike on the same features. The paper's figures "
        "are from VGG16 and Faster R-CNN features of all of COCO, so compare orders, not scores.",
        _headline(scored),
        TERMS | {"greedy": "A search that keeps one hypothesis, where beam 3 keeps three."},
    )


def _headline(scored: Mapping[Key, Estimate]) -> str:
    at_beam_3 = [key for key in scored if key[1] == 3]
    first, second = sorted(at_beam_3, key=lambda key: -scored[key].scores()["CIDEr"])[:2]
    gain = scored[first] - scored[second]
    if gain.intervals()["CIDEr"][0] <= 0:
        return f"At beam 3, {first[0]} and {second[0]} tie within the noise for the best CIDEr."
    return f"At beam 3, {first[0]} wins, {gain.scores()['CIDEr']:.1f} CIDEr ahead of {second[0]}."


def _published(key: Key) -> dict[str, float] | None:
    return dict(zip(METRICS, PUBLISHED[key], strict=True)) if key in PUBLISHED else None


def _lines(name: str, rows: list[Row], *, is_gla: bool) -> Iterator[Row]:
    """A variant's own scores, each followed by the paper's where it has any."""
    for row in rows:
        if row["variant"] == name:
            labels = {"variant": "GLA" if is_gla else name, "search": BEAMS[row["beam"]]}
            yield labels | {
                metric: f"{row['scores'][metric]:.1f} ±{(high - low) / 2:.1f}"
                for metric, (low, high) in row["intervals"].items()
            }
            if row["published"]:
                # The spaces keep the digits under those above.
                figures = {
                    metric: f"{value:.1f}     " for metric, value in row["published"].items()
                }
                yield labels | {"variant": "  in the paper"} | figures


def _difference(first: Key, second: Key, scored: Mapping[Key, Estimate]) -> Row:
    gain = scored[first] - scored[second]
    low, high = gain.intervals()["CIDEr"]
    ahead, behind = _published(first), _published(second)
    return {
        "first": first[0],
        "second": second[0],
        "search": " less ".join(dict.fromkeys([BEAMS[first[1]], BEAMS[second[1]]])),
        "differences": gain.scores(),
        "intervals": gain.intervals(),
        "published": {m: round(ahead[m] - behind[m], 1) for m in METRICS}
        if ahead and behind
        else None,
        "verdict": "holds" if low > 0 else "is reversed" if high < 0 else "is not resolved",
    }


def _bar(row: Row) -> Bar:
    cider = row["scores"]["CIDEr"]
    low, high = row["intervals"]["CIDEr"]
    return Bar(row["variant"], cider, f"{cider:.1f}", row["variant"] == GLA.name, (low, high))
