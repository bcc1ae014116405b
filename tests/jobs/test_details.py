import csv
import json
from pathlib import Path

import pyarrow.parquet
import pytest

import gla
from tests.support.captioning import caption
from tests.support.stored import KEYWORD_BUNDLE

DETAILS = ("--details", "--bundle", KEYWORD_BUNDLE)


def near(value, tolerance=1e-4):
    return pytest.approx(value, abs=tolerance)


def fields_of(result):
    return {
        "caption": result.text,
        "score": near(result.score),
        "word_scores": near(list(result.word_scores)),
        "cut_off": result.cut_off,
    }


def test_the_details_are_those_of_the_python_result(names):
    result = gla.Captioner(KEYWORD_BUNDLE, "cpu").caption(names[0], beam_size=4, max_length=5)
    record = json.loads(caption(names[0], *DETAILS, "--beam", 4, "--max-length", 5).stdout)
    assert (len(result.alternatives), bool(result.objects)) == (3, True)
    assert record == {
        "path": names[0],
        **fields_of(result),
        "keywords": list(result.keywords),
        "confidence": near(result.confidence),
        "objects": [
            {"label": found.label, "score": near(found.score), "box": near(list(found.box), 0.01)}
            for found in result.objects
        ],
        "alternatives": list(map(fields_of, result.alternatives)),
    }


@pytest.mark.parametrize("model", [DETAILS, DETAILS[:1]], ids=["with keywords", "without"])
def test_every_format_gives_the_keywords_and_the_confidence(names, model):
    def output(name):
        return caption(names[0], *model, "--format", name).stdout

    record = json.loads(output("jsonl"))
    keywords, confidence = record["keywords"], record["confidence"]
    assert bool(keywords) == (confidence is not None) == (model == DETAILS)
    cells = [", ".join(keywords), str(confidence or "")]
    (row,) = csv.DictReader(output("csv").splitlines())
    assert [row["keywords"], row["confidence"]] == output("text")[:-1].split("\t")[2:] == cells
    assert json.loads(output("json")) == [record]
    fields = {name: record[name] for name in ("caption", "keywords", "confidence")}
    assert json.loads(output("coco")) == [{"image_id": 0, **fields}]


def test_xmp_sidecars_alone_add_no_column(names):
    record = json.loads(caption(names[0], "--sidecar", "xmp", "--format", "jsonl").stdout)
    assert list(record) == ["path", "caption", "score"]


def test_jsonl_and_parquet_keep_the_same_details_when_resumed(names):
    Path(names[0]).write_bytes(b"")
    options = (*DETAILS, "--batch-size", 1)
    whole = caption("photos", *options).stdout
    for output in ("out.jsonl", "out.parquet"):
        caption(names[0], *names[3:], *options, "-o", output)
        assert "3 done earlier" in caption("photos", *options, "-o", output, "--resume").stderr
    assert Path("out.jsonl").read_text() == whole
    table = pyarrow.parquet.read_table("out.parquet")
    empty = dict.fromkeys(table.column_names)
    assert table.to_pylist() == [empty | json.loads(line) for line in whole.splitlines()]
