"""The scores of the paper's variants, set beside those that it published."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gla.benchmarks.quality import truthfulness
from gla.benchmarks.quality.metrics import METRICS, Estimate
from gla.benchmarks.quality.scoring import INTERVALS, TERMS
from gla.benchmarks.reports.charts import Bar, Chart
from gla.benchmarks.reports.report import Column, Report, Row, Table
from gla.training.presets import END_TO_END, GLA, PRESETS

Key: TypeAlias = tuple[str, int]  # a variant and a beam size
Scores: TypeAlias = dict[str, dict[Key, list[Estimate]]]  # by test set, with one for each seed

BEAMS = {1: "greedy", 3: "beam 3"}
GLOBAL, LOCAL, BOTH, EMB, ONE_DROP, TWO_DROP = (preset.name for preset in PRESETS)
TABLES = {
    "Table 1": (GLOBAL, LOCAL, BOTH),
    "Table 2": (EMB, ONE_DROP, TWO_DROP),
    "Table 3": (GLA.name, END_TO_END),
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
    (END_TO_END, TWO_DROP),  # which it only hopes for
)
OF_OBJECTS = ("invents", "misses")
_GAIN = "{differences[NAME]:+.1f} ({intervals[NAME][0]:+.1f} to {intervals[NAME][1]:+.1f})"
_DIFFERENCE_COLUMNS = (
    Column("CIDEr of", "{first}", is_text=True),
    Column("less that of", "{second}", is_text=True),
    Column("search", "{search}", is_text=True),
    Column("paper", "{published[CIDEr]:+.1f}"),
    Column("here", "{differences[CIDEr]:+.1f}"),
    Column("95% interval", "{intervals[CIDEr][0]:+.1f} to {intervals[CIDEr][1]:+.1f}"),
    Column("the paper's order", "{verdict}", is_text=True),
    *(Column(name, _GAIN.replace("NAME", name)) for name in OF_OBJECTS),
)


def paper_report(scores: Scores, run: dict[str, Any]) -> Report:
    rows, differences, tables, charts = list[Row](), list[Row](), list[Table](), list[Chart]()
    for test, runs in scores.items():
        scored = {key: _over_seeds(key[0], each) for key, each in runs.items()}
        own = [{"test": test} | _row(key, scored[key], runs[key]) for key in scored]
        pairs = [((a, beam), (b, beam)) for a, b in FINDINGS for beam in BEAMS]
        pairs.append(((GLA.name, 3), (GLA.name, 1)))
        gains = [{"test": test} | _difference(a, b, scored) for a, b in pairs if a in scored]
        rows, differences = rows + own, differences + gains

        where = f", {test}" if len(scores) > 1 else ""
        for title, names in TABLES.items():
            labels = [Column(title + where, "{variant}", True), Column("search", "{search}", True)]
            figures = [Column(metric, f"{{{metric}}}") for metric in (*METRICS, *OF_OBJECTS)]
            lines = [line for name in names for line in _lines(name, own, title == "Table 3")]
            tables.append(Table(title + where, labels + figures, lines))
        tables.append(Table("The paper's findings" + where, _DIFFERENCE_COLUMNS, gains))
        charts += [
            Chart(f"CIDEr, {search}{where}", [_bar(row) for row in own if row["beam"] == beam])
            for beam, search in BEAMS.items()
        ]
    main = next(row for row in differences if (row["first"], row["second"]) == (BOTH, GLOBAL))
    return Report(
        "The paper's experiments",
        run | {"rows": rows, "differences": differences},
        tables,
        charts,
        [
            f"{INTERVALS} After ± is half of one. Where a variant has several seeds, its scores "
            "are their mean, and the seeds are resampled too."
        ],
        "The variants of Li et al. 2017, trained alike on the same features. The paper's figures "
        "are from VGG16 and Faster R-CNN features of all of COCO, so compare orders, not scores.",
        f"The paper's main finding, that adding objects beats the global feature alone, "
        f"{main['verdict']}: they change CIDEr by {main['differences']['CIDEr']:+.1f}.",
        TERMS
        | {name: truthfulness.TERMS[name] for name in OF_OBJECTS if name in main["differences"]}
        | {"greedy": "A search that keeps one hypothesis, where beam 3 keeps three."},
    )


def _over_seeds(variant: str, runs: Sequence[Estimate]) -> Estimate:
    """Their mean. Each resample of the photos also draws the seeds again, alike at any beam."""
    resampled = np.stack([run.resampled for run in runs])  # [seeds, resamples, names]
    random = np.random.default_rng(list(variant.encode()))
    drawn = random.integers(len(runs), size=(*resampled.shape[:2], 1))
    means = np.take_along_axis(resampled, drawn, axis=0).mean(0)
    return Estimate(np.mean([run.values for run in runs], axis=0), means, names=runs[0].names)


def _row(key: Key, estimate: Estimate, runs: Sequence[Estimate]) -> Row:
    return {
        "variant": key[0],
        "beam": key[1],
        "scores": estimate.scores(),
        "intervals": estimate.intervals(),
        "seeds": [run.scores() for run in runs],
        "published": _published(key),
    }


def _published(key: Key) -> dict[str, float] | None:
    return dict(zip(METRICS, PUBLISHED[key], strict=True)) if key in PUBLISHED else None


def _lines(name: str, rows: list[Row], is_table_3: bool) -> Iterator[Row]:
    """A variant's own scores, each followed by the paper's where it has any."""
    for row in rows:
        if row["variant"] == name:
            label = "GLA" if is_table_3 and name == GLA.name else name
            labels = {"variant": label, "search": BEAMS[row["beam"]]}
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
