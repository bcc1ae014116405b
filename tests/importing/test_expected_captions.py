import json

import pytest

from gla import GlaError
from gla.importing.expected_captions import Expected, read_expected

RECORDS = [{"path": "in/cat_07.png", "caption": "a, b"}, {"path": "in/8.png", "caption": "é"}]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    for record in RECORDS:
        (tmp_path / record["path"]).touch()

    def write_and_read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return read_expected(tmp_path / name, tmp_path / "in")

    return write_and_read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("e.json", json.dumps(RECORDS, indent=1)),
        ("e.json", "\ufeff" + json.dumps({"cat_07.png": "a, b", "8.png": {"caption": "é"}})),
        ("e.json", '[{"image_id": 7, "caption": "a, b"}, {"image_id": 8, "caption": "é"}]'),
        ("e.json", "\n".join(map(json.dumps, RECORDS))),
        ("e.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        (
            "e.csv",
            '\ufeffpath,caption,score,error\r\nin/cat_07.png,"a, b",,\r\n8.png,é,,\r\n,,,\r\n',
        ),
        ("e.csv", "Caption;Image\na, b;in\\cat_07.png\né;8.png"),
        ("e.csv", 'Captions of Monday\n\nimage_id,caption\n7,"a, b"\n8,é'),
        ("e.txt", "7\ta, b\n8\té"),
        ("e.tsv", '"cat_07.png"\t"a, b"\n"8.png"\t"é"'),
        ("e.txt", "in/cat_07.png\ta, b\n\nin/8.png\té\nin/8.png\té\n"),
    ],
)
def test_every_form_gives_the_same_captions(read, tmp_path, name, text):
    assert read(name, text) == [Expected(tmp_path / r["path"], r["caption"], None) for r in RECORDS]


def test_scores_and_empty_captions_are_read_from_a_table_or_a_mapping(read, tmp_path):
    expected = [Expected(tmp_path / "in/8.png", "", -1e-5)]
    assert read("e.tsv", "8.png\t\t-1e-05") == expected
    assert read("e.csv", "Score,File,Caption\n-1e-05,8.png,") == expected
    given = {tmp_path / "in/8.png": {"caption": "", "score": -1e-5}}
    assert read_expected(given, None) == expected


def test_a_quote_between_tabs_is_part_of_the_caption(read):
    assert [e.text for e in read("e.tsv", '8.png\t" stop\ncat_07.png\ta')] == ['" stop', "a"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.txt", "\n", "holds no captions"),
        ("e.json", "{}", "holds no captions"),
        ("e.txt", "a cat\n", "line 1 lacks a photo"),
        ("e.json", '{"8.png": ["a cat", "one cat"]}', "a caption as one string"),
        ("e.jsonl", '{"path": "8.png", "error": "cut off"}', "line 1 lacks"),
        ("e.jsonl", '{"path": "8.png"}\n{"path"', "line 2 is not valid JSON"),
        ("e.txt", "9.png\ta", "line 1: there is no photo 9.png"),
        ("e.json", '[{"image_id": 9, "caption": "a"}]', "0 photos under --photos have the image"),
        ("e.txt", "8.png\ta\n8.png\tb", "line 2: a second caption"),
        ("e.csv", "path,caption\n8.png,a, b", "put double quotes around a caption"),
        ("e.csv", "path;caption;score\n8.png;a;-1,5", "'-1,5' is no sum of log-probabilities"),
        ("e.txt", "8.png\ta\n" * 501, "the most is 500"),
    ],
    ids=lambda value: value[:20],
)
def test_the_cause_of_a_bad_file_is_named(read, name, text, message):
    with pytest.raises(GlaError, match=message):
        read(name, text)
