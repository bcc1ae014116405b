"""Ratios, comparisons, pages and charts, from rows made by hand."""

import json
import re
from xml.etree import ElementTree

import pytest

from gla.benchmarks.reports.page import page
from gla.benchmarks.speed.agreement import agreement
from gla.benchmarks.speed.ratios import add_ratios, compare
from gla.benchmarks.speed.summary import speed_report
from gla.benchmarks.speed.timing import Timing

TIMES = {
    "torch-eager fp32": 120,
    "onnxruntime fp32": 90,
    "onnxruntime int8": 30,
    "openvino fp32": 60,
    "openvino int8": 45,
    "gla fp16": 40,
    "gla int8": 20,
}


def rows_of(times, batch=1):
    rows = [
        dict(zip(("engine", "precision"), name.split(), strict=True))
        | {"batch": batch, **Timing.of([time] * 3).fields(), **agreement([[1]], [[1]])}
        for name, time in times.items()
        if time
    ]
    add_ratios(rows)
    return rows


def result_of(rows):
    hardware = {"cpu": "A <b>CPU</b>", "threads": 2, "gpu": None}
    return {"benchmark": "throughput", "hardware": hardware, "rows": rows, "not_run": []}


def test_gla_is_held_against_eager_and_the_fastest_baseline_of_like_precision():
    *_, half, int8 = rows_of(TIMES)
    ratios = [(r["speedup"], r["fastest_baseline"], r["vs_fastest"]) for r in (half, int8)]
    assert ratios == [(3, "openvino fp32", 1.5), (6, "onnxruntime int8", 1.5)]
    assert rows_of({"gla fp32": 1})[0]["speedup"] is None


@pytest.mark.parametrize(
    ("changed", "verdicts"),
    [
        ({name: 3 * time for name, time in TIMES.items()}, "held held held held"),
        ({"gla fp16": 44}, "held held held held"),
        ({"gla fp16": 45}, "regressed regressed held held"),
        ({"onnxruntime int8": 20}, "held held regressed held"),
        ({"torch-compile fp32": 10}, "held held held held"),
        ({"openvino fp32": None}, "not measured held held held"),
    ],
)
def test_ratios_are_compared_against_the_same_baseline(changed, verdicts):
    changes = compare(rows_of(TIMES), rows_of(TIMES | changed), 0.1)
    assert " ".join(change["verdict"] for change in changes) == verdicts


def test_word_agreement_is_graded():
    found = agreement(["abcd", "abcd", "abcd"], ["abcd", "abxd", ""])
    assert found == {"same_captions": 1, "compared": 3, "same_words": pytest.approx(1.75 / 3)}


def test_the_page_loads_nothing_keeps_text_as_text_and_flags_an_unstable_run():
    attack = '<script src="x">&'
    rows = rows_of(TIMES | {"gla-copy int8": 9})
    rows[-1] |= {"engine": "gla", "bundle": attack, **Timing.of([5, 9, 13]).fields()}
    text = page(speed_report(result_of(rows) | {"command": attack}))
    assert not re.search('<script|<b>|src="|url\\(|@import', text)
    assert re.findall('href="(.*?)"', text) == ["data:,"]
    assert text.count("&lt;script src=&quot;x&quot;&gt;&amp;") == 4  # chart, two tables, command
    assert "unstable run" in text
    assert "gla int8 at batch 1 (44%)" in text


def test_the_chart_is_a_small_svg_whose_bars_are_to_scale(bench, tmp_path):
    saved, picture = tmp_path / "speed.json", tmp_path / "speed.svg"
    saved.write_text(json.dumps(result_of(rows_of(TIMES) + rows_of(TIMES, batch=8))))
    bench("chart", saved, "-o", picture, "--batch", 8, json_file=None)
    root = ElementTree.parse(picture).getroot()
    _, *bars = root.findall("{*}rect")
    areas = [float(bar.get("width")) * time for bar, time in zip(bars, TIMES.values(), strict=True)]
    assert areas == pytest.approx([areas[0]] * len(TIMES), rel=0.01)
    assert [bar.get("class") for bar in bars].count("ours") == 2
    texts = [text.text for text in root.findall("{*}text")]
    assert {"400 · 6.0x · 1/1 same", "A <b>CPU</b>, threads: 2"} <= set(texts)
    assert picture.stat().st_size < 5000

    assert (
        "one of the results" in bench("chart", saved, "-o", saved, status=2, json_file=None).stderr
    )


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ([], "not a result of gla-bench"),
        ({"benchmark": "parity", "rows": [{}]}, "not a result of gla-bench"),
        ({"rows": [3]}, "row 1 lacks engine"),
        ({"rows": [rows_of(TIMES)[0] | {"median_ms": 0}]}, "median_ms of row 1 is 0"),
        ({"rows": [rows_of(TIMES)[0] | {"speedup": "2x"}]}, "speedup of row 1 is '2x'"),
    ],
)
def test_a_file_that_is_no_result_is_named(bench, tmp_path, saved, message):
    (tmp_path / "old.json").write_text(json.dumps(saved))
    assert message in bench("decoder", "--compare", tmp_path / "old.json", status=1).stderr
