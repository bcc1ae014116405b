"""Ratios, comparisons, pages and charts, from rows made by hand."""

import json
import pkgutil
import re
import shutil
from dataclasses import asdict
from xml.etree import ElementTree

import pytest

from gla.benchmarks.reports.charts import svg
from gla.benchmarks.reports.page import page
from gla.benchmarks.speed.columns import ENGINES
from gla.benchmarks.speed.engines.table import BASELINES
from gla.benchmarks.speed.ratios import add_ratios, agreement, check_comparable, compare, name_of
from gla.benchmarks.speed.summary import speed_report
from gla.benchmarks.speed.timing import timing_of
from gla.core.search import SearchOptions
from gla.errors import GlaError

TIMES = {
    "torch-eager fp32": 120,
    "onnxruntime fp32": 90,
    "onnxruntime int8": 30,
    "openvino fp32": 60,
    "openvino int8": 45,
    "gla fp16": 40,
    "gla int8": 20,
}
NOTHING_ELSE = {"not_run": [], "comparison": []}


def rows_of(times, batch=1):
    rows = [
        dict(zip(("engine", "precision"), name.split(), strict=True))
        | {"batch": batch, **timing_of([time] * 3), **agreement(["a"], ["a"])}
        for name, time in times.items()
        if time
    ]
    add_ratios(rows)
    return rows


def result_of(rows):
    hardware = {"cpu": "A <b>CPU</b>", "threads": 2, "gpu": None}
    return {"benchmark": "throughput", "hardware": hardware, "rows": rows} | NOTHING_ELSE


def test_gla_is_held_against_eager_and_the_fastest_baseline_of_any_precision():
    *_, half, int8 = rows_of(TIMES)
    ratios = [(r["speedup"], r["fastest_baseline"], r["vs_fastest"]) for r in (half, int8)]
    assert ratios == [(3, "onnxruntime int8", 0.75), (6, "onnxruntime int8", 1.5)]
    assert rows_of({"gla fp32": 1})[0]["speedup"] is None


@pytest.mark.parametrize(
    ("changed", "verdicts"),
    [
        ({name: 3 * time for name, time in TIMES.items()}, "held held held held"),
        ({"gla fp16": 44}, "held held held held"),
        ({"gla fp16": 45}, "regressed regressed held held"),
        ({"onnxruntime int8": 20}, "held regressed held regressed"),
        ({"torch-compile fp32": 10}, "held held held held"),
        ({"onnxruntime int8": None}, "held not measured held not measured"),
    ],
)
def test_ratios_are_compared_against_the_same_baseline(changed, verdicts):
    changes = compare(rows_of(TIMES), rows_of(TIMES | changed), 0.1)
    assert " ".join(change["verdict"] for change in changes) == verdicts


def test_a_result_with_another_search_or_no_baseline_cannot_be_compared():
    work = {"benchmark": "throughput", "shape": {"words": 9}, "search": asdict(SearchOptions())}
    old = json.loads(json.dumps(result_of(rows_of(TIMES)) | work))
    check_comparable(old, work, "old.json")
    with pytest.raises(GlaError, match="other work: its search"):
        check_comparable(old, work | {"search": asdict(SearchOptions(no_repeat_ngram_size=3))}, "")
    with pytest.raises(GlaError, match="no ratio to compare with"):
        check_comparable(old | {"rows": rows_of({"gla int8": 20})}, work, "")


OTHER = "the fastest other runtime in this run, ONNX Runtime in int8"


@pytest.mark.parametrize(
    ("times", "outcome"),
    [
        ({}, f"int8 is 1.50 times as fast as {OTHER}"),
        ({"gla-onnx-cpu int8": [25] * 3}, f"int8 is 1.50 times as fast as {OTHER}"),
        (
            {"openvino fp32": [25] * 3},
            "int8 is 1.25 times as fast as the fastest other runtime in this run, OpenVINO in fp32",
        ),
        ({"gla int8": [50] * 3}, f"fp16 takes 1.33 times as long as {OTHER}"),
        ({"gla int8": [29.5] * 3}, f"int8 ties with {OTHER}"),
        ({"gla int8": [20, 26, 32]}, f"int8 ties with {OTHER}"),
        (
            {"gla int8": [20]},
            f"int8 is 1.50 times as fast as {OTHER} (on too few repeats to be sure)",
        ),
    ],
)
def test_the_headline_has_the_margin_over_the_fastest_other_runtime(times, outcome):
    rows = rows_of(TIMES | {"gla-onnx-cpu int8": 99})
    for row in rows:
        if changed := times.get(name_of(row)):
            row |= timing_of(changed)
    assert speed_report(result_of(rows)).headline == (
        f"At batch 1, gla in {outcome}, and it gives the same caption as PyTorch for 1 of 1 photo."
    )


def test_the_headline_admits_changed_captions_and_the_distance_to_the_roofline():
    rows = rows_of(TIMES)
    rows[-1] |= {"same_captions": 0, "compared": 16, "times_floor": 2.14}
    assert speed_report(result_of(rows)).headline.endswith(
        "but it gives the same caption as PyTorch for only 0 of 16 photos; it takes 2.1 times the "
        "least time that this hardware allows."
    )


def test_every_engine_is_defined():
    for name, kind, *_ in BASELINES:
        assert name in ENGINES
        assert pkgutil.resolve_name(f"gla.benchmarks.speed.engines.{kind}")


def test_the_page_opens_with_the_outcome_the_failures_and_seeded_weights():
    rows = rows_of({"gla fp32": 1}) + rows_of({"gla fp32": 8}, batch=8)
    failed = {"engine": "openvino", "precision": "int8", "reason": "it is absent"}
    not_run = [failed | {"batch": batch} for batch in (1, 8)]
    text = page(speed_report(result_of(rows) | {"not_run": not_run, "seeded": True}))
    opening = re.findall("<(?:p|li).*?>(.*?)<", text[text.index("</h1>") :])
    assert opening[0].startswith("At batch 1, gla in fp32 captions 1,000.0 photos a second (no")
    assert opening[1] == "not run: openvino int8 at batch 1, 8: it is absent"
    assert opening[2].startswith("the weights are random")
    assert "<ul" not in page(speed_report(result_of(rows)))


def test_word_agreement_is_graded():
    found = agreement(["a b c d"] * 3, ["a b c d", "a b x d", ""])
    assert found == {"same_captions": 1, "compared": 3, "same_words": pytest.approx(1.75 / 3)}


def test_the_page_loads_nothing_keeps_text_as_text_and_flags_an_unstable_run():
    attack = '<script src="x">&'
    rows = rows_of(TIMES | {"gla-copy int8": 9})
    rows[-1] |= {"engine": "gla", "precision": attack, **timing_of([5, 9, 13])}
    text = page(speed_report(result_of(rows) | {"command": attack}))
    assert not re.search('<script|<b>|src="|url\\(|@import', text)
    assert re.findall('href="(.*?)"', text) == ["data:,"]
    assert (
        text.count("&lt;script src=&quot;x&quot;&gt;&amp;") == 5
    )  # headline, note, bar, row, command
    assert "<dt>spread</dt>" in text
    assert "<dt>torch-eager</dt>" in text
    assert "<dt>back end</dt>" not in text
    assert "unstable run" in text
    assert " at batch 1 (44%)" in text


def test_the_chart_is_a_small_svg_whose_bars_are_to_scale(bench, tmp_path):
    saved, picture = tmp_path / "speed.json", tmp_path / "speed.svg"
    saved.write_text(json.dumps(result_of(rows_of(TIMES) + rows_of(TIMES, batch=8))))
    bench("chart", saved, "-o", picture, "--batch", 8, json_file=None)
    root = ElementTree.parse(picture).getroot()
    _, *bars = root.findall(".//{*}rect")
    areas = [
        float(bar.get("width")[:-1]) * time for bar, time in zip(bars, TIMES.values(), strict=True)
    ]
    assert areas == pytest.approx([areas[0]] * len(TIMES), rel=0.01)
    assert [bar.get("class") for bar in bars].count("ours") == 2
    texts = [text.text for text in root.findall(".//{*}text")]
    assert {"400 · 6.0x · 1/1 same", "A <b>CPU</b>, threads: 2"} <= set(texts)
    assert picture.stat().st_size < 5000

    onto_input = bench("chart", saved, "-o", saved, "--force", status=1, json_file=None)
    assert "overwrite an input" in onto_input.stderr


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ([], "not a result of gla-bench"),
        ({"benchmark": "parity", "rows": [{}]}, "not a result of gla-bench"),
        (result_of([3]), "row 1 lacks a name"),
        (
            result_of([rows_of(TIMES)[0] | {"median_ms": 0}]),
            "row 1 lacks a name, or a figure over 0",
        ),
        (result_of([rows_of(TIMES)[0] | {"speedup": "2x"}]), "row 1 lacks"),
    ],
)
def test_a_file_that_is_no_result_is_named(bench, tmp_path, saved, message):
    (tmp_path / "old.json").write_text(json.dumps(saved))
    assert message in bench("decoder", "--compare", tmp_path / "old.json", status=1).stderr


# Every piece of text that overlaps another, or that sticks out of the page or of the SVG.
MISPLACED = """() => {
  const boxes = [], walker = document.createTreeWalker(document, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, range = document.createRange();
    range.selectNodeContents(node);
    const scrolls = node.parentElement.closest('.wide');
    for (const box of range.getClientRects()) boxes.push([node.data, box, scrolls]);
  }
  for (const bar of document.querySelectorAll('.bar, rect.ours'))
    boxes.push(['a bar', bar.getBoundingClientRect()]);
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  return boxes.filter(([_, box, scrolls], i) => (box.right > innerWidth && !scrolls)
    || boxes.some(([_, other], j) => i < j && overlap(box, other))).map(([text]) => text);
}"""


@pytest.mark.slow
def test_no_labels_overlap_on_a_desktop_or_a_phone():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium (apt-get install chromium)")
    rows = rows_of(TIMES | {"openvino-streams int8": 21, "gla-copy int8": 9})
    rows[-1] |= {"engine": "gla", **timing_of([5, 9, 13])}
    report = speed_report(result_of(rows) | {"command": "gla-bench " + "/folder" * 40})
    picture = f'<body style="margin:0">{svg(report.charts, "a caption")}'
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        for content, width in ((page(report), 1280), (page(report), 340), (picture, 760)):
            tab.set_viewport_size({"width": width, "height": 800})
            tab.set_content(content)
            assert tab.evaluate(MISPLACED) == []
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        tab.set_content(page(report) + "<style>.chart { font-size: 30px !important }</style>")
        assert "gla fp16" in tab.evaluate(MISPLACED)

        tab.set_viewport_size({"width": 390, "height": 800})
        tab.set_content(page(report))
        name, rate = tab.locator("tr:last-child td").all()[:2]
        before = name.bounding_box()
        assert rate.text_content() == "111.11"
        assert rate.bounding_box()["x"] + rate.bounding_box()["width"] < 390
        assert tab.locator(".wide").evaluate("e => { e.scrollLeft = 999; return e.scrollLeft }")
        assert name.bounding_box() == before
