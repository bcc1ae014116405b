"""Captions in tables, JSON lines, token files, sidecars and plain text."""

import gzip
import json

import pytest

from gla import GlaError
from gla.datasets import TEST_SPLITS, photo_files, read_captions
from tests.support.captions import coco
from tests.support.stored import run_python

CAFE, BUS, BIG = "A café, with chairs.", "A bus.", 'A "big" bus.'
EXPECTED = [("a.jpg", [CAFE]), ("in/b.png", [BUS, BIG])]
ROWS = f'a.jpg,"{CAFE}"\nin/b.png,A bus.\nin/b.png,"A ""big"" bus."\n'
TABS = f"a.jpg\t{CAFE}\nin/b.png\t{BUS}\nin/b.png\t{BIG}\n"
TOKENS = f"a.jpg#0\t{CAFE}\nin/b.png#0\t{BUS}\nin/b.png#1\t{BIG}\n"
RECORDS = [{"file_name": name, "text": text} for name, texts in EXPECTED for text in texts]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, text, *arguments, **options):
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        images = read_captions(tmp_path / name, *arguments, **options)
        return [(image.file_name, image.texts) for image in images]

    return write_and_read


def short(value):
    return ascii(value)[:30]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", "file_name,caption\n" + ROWS),
        ("c.csv", ROWS),
        ("c.csv.gz", "\ufeff" + ("Image , Description,,\n,,\n" + ROWS).replace("\n", "\r\n")),
        ("c.csv", "Our photos\nMade by,Ann\n\nFoto,Beschreibung\n" + ROWS + "Total\n"),
        ("c.csv", f"sep=;\nAlt text;Photo\n{CAFE};./a.jpg\n{BUS};in\\b.png\n{BIG};in/b.png"),
        ("c.csv", f'photo,caption_1,caption_2\na.jpg,"{CAFE}",N/A\nin/b.png,{BUS},{BIG}\nc.jpg,,'),
        ("c.csv", f"photo;raw\na.jpg;{[CAFE]}\nin/b.png;{[BUS, BIG]}"),
        ("c.csv", "image,caption\n" + ROWS.replace("A bus.", "<p>A&#32;bus.</p>\nimage,caption")),
        ("c.csv", "image_name| comment_number| comment\n" + TABS.replace("\t", "| 0| ")),
        ("captions.txt", "image,caption\n" + ROWS),
        ("c.tsv", "image\tcaption\n" + TABS),
        ("c.tsv", TABS),
        ("Flickr8k.token.txt", TOKENS),
        ("results.token", TOKENS),
        ("metadata.jsonl", LINES),
        ("metadata.json", LINES),
        ("captions", LINES + '{"file_name": "c.jpg", "text": null}'),
        ("c.json", json.dumps(RECORDS, indent=1)),
        ("c.json", json.dumps(dict(EXPECTED))),
        ("c.json", json.dumps([{"image": {"path": n}, "caption": t} for n, t in EXPECTED])),
        ("c.jsonl", "\n\n".join(json.dumps({"image": n, "captions": t}) for n, t in EXPECTED)),
    ],
    ids=short,
)
def test_every_form_gives_the_same_captions_with_photos_or_without(read, name, text):
    assert read(name, text) == EXPECTED
    assert read(name, text, with_photos=False) == [(None, texts) for _, texts in EXPECTED]


def test_the_photo_that_flickr8k_lists_but_lacks_is_left_out(read):
    assert read("Flickr8k.token.txt", TOKENS + "c.jpg.1#0\tA man.\n") == EXPECTED


def test_a_quote_between_tabs_is_part_of_the_caption(read):
    text = 'a.jpg#0\t" stop\nb.jpg#0\ta sign "\n'
    assert read("c.txt", text) == [("a.jpg", ['" stop']), ("b.jpg", ['a sign "'])]


SHOP = "sku,front,back,title,description\n7,a.jpg,b.jpg,Mug,A mug.\n"


def test_columns_are_chosen_by_name_or_number(read):
    chosen = {"photo_column": "Back", "caption_column": "title"}
    assert read("c.csv", SHOP, **chosen) == [("b.jpg", ["Mug"])]
    assert read("c.csv", "a.jpg,Mug,A mug.", caption_column="3") == [("a.jpg", ["A mug."])]


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("c.csv", SHOP, {}, "column 'front' or 'back'; choose one with --photo-column"),
        ("c.csv", SHOP, {"photo_column": "front"}, "'title' or 'description'; .* --caption-column"),
        ("c.csv", SHOP, {"photo_column": "side"}, "no column is named 'side' among 'sku', 'front'"),
        ("c.csv", "photo,title,body\na.jpg,Mug,A mug.", {}, "'title' or 'body'"),
        ("c.csv", "photo,price\na.jpg,3", {}, "no column seems to hold captions"),
        ("c.txt", "A cat.\nA dog.\n", {}, "names no photos"),
        ("c.csv", "photo,caption\na.jpg,a cat, asleep", {}, "line 2 has 3 cells.* double quotes"),
        ("c.csv", 'photo,caption\na.jpg,"a\nb.jpg,b"\n', {}, "line 2 is not valid CSV"),
        ("c.csv", "photo,caption\n", {}, "there is no caption"),
        ("c.csv", "", {}, "there is no caption"),
        ("c.xlsx", "PK", {}, "save the table as CSV"),
        ("c.jsonl", LINES + '{"text"', {}, "line 4 is not valid JSON"),
        ("c.jsonl", LINES + "7", {}, "line 4 is 7, not an object"),
        ("c.jsonl", LINES + '{"file_name": "c.jpg", "text": 7}', {}, "line 4: .* 7, not text"),
        ("c.json", json.dumps(coco("a")), {"caption_column": "a"}, "only a table"),
    ],
    ids=short,
)
def test_the_cause_is_named(read, name, text, options, message):
    with pytest.raises(GlaError, match=message):
        read(name, text, **options)


def test_rows_that_are_left_out_are_reported(read, caplog):
    assert read("c.csv", "photo,caption\na.jpg,\n,A cat.\nb.jpg,A dog.\nc.jpg,\n") == [
        ("b.jpg", ["A dog."])
    ]
    assert "have no photo: line 3" in caplog.text
    assert "have no caption: line 2 and 1 more" in caplog.text


def test_a_column_named_split_works_as_karpathys(read):
    text = "photo,caption,split\na.jpg,a,train\nb.jpg,b,Test\nc.jpg,c,val\n"
    assert read("c.csv", text) == [("a.jpg", ["a"])]
    assert read("c.csv", text, (), TEST_SPLITS) == [("b.jpg", ["b"])]
    assert read("c.csv", text, ["val"]) == [("c.jpg", ["c"])]
    with pytest.raises(GlaError, match="split 'dev'; choose from test, train, val"):
        read("c.csv", text, ["dev"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", f"{CAFE}\n\n{BIG}"),
        ("t.csv", f"{CAFE}\n{BIG}"),
        ("t.csv", f'caption\n"{CAFE}"\n{BIG}'),
        ("t.csv", f"text\n{CAFE}\n{BIG}"),
        ("t.tsv", f"{CAFE}\thttp://example.com/a.jpg\n{BIG}\thttp://example.com/b.jpg"),
        ("t.jsonl.gz", "\n".join(json.dumps({"id": t, "captions": [t]}) for t in (CAFE, BIG))),
        ("t.json", json.dumps([CAFE, BIG])),
    ],
    ids=short,
)
def test_captions_without_photos(read, name, text):
    assert read(name, text, with_photos=False) == [(None, [CAFE]), (None, [BIG])]


def test_sentences_with_commas_are_no_table(read):
    texts = ["A photo, text, and a pen.", "Red, white, and blue.", "Cats, dogs, and mice."]
    assert read("t.txt", "\n".join(texts), with_photos=False) == [(None, [t]) for t in texts]


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


SIDECARS = {"a.txt": f"\ufeff{CAFE}\r\n", "in/b.png.txt": f"{BUS}\n\n{BIG}", "._a.txt": "\0"}
PHOTOS = {"a.jpg": "", "in/b.png": "", "c.jpg": ""}


def test_sidecars_beside_their_photos(tmp_path, caplog):
    images = read_captions(fill(tmp_path, SIDECARS | PHOTOS | {"README.txt": "Our photos."}))
    assert [(image.file_name, image.texts) for image in images] == EXPECTED
    assert "c.jpg" in caplog.text


def test_sidecars_in_a_folder_of_their_own_find_their_photos_by_stem(tmp_path):
    captions, photos = fill(tmp_path / "captions", SIDECARS), fill(tmp_path / "photos", PHOTOS)
    images = read_captions(captions)
    assert photo_files(images, captions, photos) == [photos / name for name, _ in EXPECTED]
    with pytest.raises(GlaError, match=r"'a' could be a\.jpg or a\.png"):
        photo_files(images, captions, fill(photos, {"a.png": ""}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (SIDECARS | PHOTOS | {"a.png": ""}, "a.txt could describe a.jpg or a.png"),
        (PHOTOS | {"metadata.jsonl": LINES}, "captions in metadata.jsonl, name that file"),
    ],
)
def test_a_folder_that_cannot_be_read_is_explained(tmp_path, files, message):
    with pytest.raises(GlaError, match=message):
        read_captions(fill(tmp_path, files))


@pytest.mark.parametrize(
    ("unspaced", "spaced"),
    [
        ("一只猫坐在地板上。", "一只 猫 坐在 地板 上 。"),
        ("猫が床に座っている。", "猫 が 床 に 座って いる 。"),
        ("แมวนั่งอยู่บนพื้นห้อง", "แมว นั่ง อยู่ บน พื้น ห้อง"),
    ],
    ids=["Chinese", "Japanese", "Thai"],
)
def test_captions_need_spaces_between_their_words(read, caplog, unspaced, spaced):
    with pytest.raises(GlaError, match="put spaces between the words"):
        read("c.json", json.dumps(coco([unspaced] * 4)))
    assert len(read("c.json", json.dumps(coco([spaced, "スケートボード"])))) == 2
    assert not caplog.text
    assert len(read("c.json", json.dumps(coco([spaced, unspaced, "A cat."])))) == 3
    assert "1 of 3 captions" in caplog.text


def test_reading_needs_no_torch():
    run_python("import sys, gla.datasets; sys.exit('torch' in sys.modules)")
