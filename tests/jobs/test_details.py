import json
from pathlib import Path

import pyarrow.parquet
import pytest

import gla
from tests.support.captioning import caption
from tests.support.stored import BUNDLE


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
    result = gla.Captioner(BUNDLE, "cpu").caption(names[0], beam_size=4, max_length=5)
    record = json.loads(caption(names[0], "--details", "--beam", 4, "--max-length", 5).stdout)
    assert (len(result.alternatives), bool(result.objects)) == (3, True)
    assert record == {
        "path": names[0],
        **fields_of(result),
        "objects": [
            {"label": found.label, "score": near(found.score), "box": near(list(found.box), 0.01)}
            for found in result.objects
        ],
        "alternatives": list(map(fields_of, result.alternatives)),
    }


def test_xmp_sidecars_alone_add_no_column(names):
    record = json.loads(caption(names[0], "--sidecar", "xmp", "--format", "jsonl").stdout)
    assert list(record) == ["path", "caption", "score"]


def test_jsonl_and_parquet_keep_the_same_details_when_resumed(names):
    Path(names[0]).write_bytes(b"")
    options = ("--details", "--batch-size", 1)
    whole = caption("photos", *options).stdout
    for output in ("out.jsonl", "out.parquet"):
        caption(names[0], *names[3:], *options, "-o", output)
        assert "3 done earlier" in caption("photos", *options, "-o", output, "--resume").stderr
    assert Path("out.jsonl").read_text() == whole
    table = pyarrow.parquet.read_table("out.parquet")
    empty = dict.fromkeys(table.column_names)
    assert table.to_pylist() == [empty | json.loads(line) for line in whole.splitlines()]
