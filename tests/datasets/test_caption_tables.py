"""Captions in tables, JSON lines, token files, sidecars and plain text."""

import gzip
import json
import unicodedata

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


@pytest.fixture(autouse=True)
def only_warnings(caplog):
    caplog.set_level("WARNING", "gla")  # any command that has run in this process lowered it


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


def test_stray_quotes_are_read_where_the_cells_are_clear_and_all_are_counted(read, caplog):
    text = (
        'photo,labels,caption\na.jpg,1,"A sign, "stop art"."\nb.jpg,1 2,"two\nlines"\n'
        'c.jpg,1,"It says "go", twice"\nd.jpg,1,"A pizza of 12""\ne.jpg,1,"left open\n'
        'f.jpg,1,"A ""big"" bus." \ng.jpg,1,"cut of'
    )
    assert read("c.csv", text) == [
        ("a.jpg", ['A sign, stop art"."']),
        ("b.jpg", ["two\nlines"]),
        ("d.jpg", ['A pizza of 12"']),
        ("e.jpg", ["left open"]),
        ("f.jpg", [BIG]),
        ("g.jpg", ["cut of"]),
    ]
    assert "stray double quotes: line 2 and 3 more" in caplog.text
    assert "whose cells are in doubt: line 5\n" in caplog.text


@pytest.mark.parametrize("text", ['a.jpg,"a\nb.jpg,b"\n', 'a\t"a\nb.jpg\tb"\n'])
def test_an_open_quote_does_not_take_in_the_next_row(read, text):
    assert read("c.csv", text)[-1] == ("b.jpg", ['b"'])


def test_a_quoted_cell_may_hold_indented_lines(read):
    assert read("c.tsv", 'a.jpg\t"A mug,\n\tred"\n') == [("a.jpg", ["A mug,\n\tred"])]


def test_a_huge_cell_in_another_column_does_not_matter(read):
    text = f'photo,thumbnail,caption\na.jpg,"{"A," * 100_000}",{BUS}\n'
    assert read("c.csv", text) == [("a.jpg", [BUS])]


def test_a_first_row_that_may_be_a_photos_is_named(read, caplog):
    assert read("c.csv", "IMG_1,A cat.\n" + ROWS) == EXPECTED
    assert "as the headings (if it is a photo's, put photo,caption above it): line 1" in caplog.text
    assert read("c.csv", "IMG_1,A cat.\nIMG_2,A dog.\n" + ROWS) == EXPECTED
    assert "left out lines above the table: line 1" in caplog.text


@pytest.mark.parametrize(
    ("cell", "words", "is_changed"),
    [
        ("a photo of a <zorb> on a bed", "a photo of a zorb on a bed", False),
        ("a <cat-toy> in <style> style", "a cat toy in style style", False),
        ("a Zorb\u2122 and a Zo\u00adrb\u00ae\ufe0f", "a zorb and a zorb", False),
        ("<start> a <zorb> <end>", "a zorb", True),
        ("<P>a <b>red</B><br/>zorb<img src=z.png> &amp; bed", "a red zorb bed", True),
    ],
)
def test_only_markup_is_removed_and_it_is_counted(tmp_path, caplog, cell, words, is_changed):
    files = {"c.csv": f"photo,caption\na.jpg,{cell}", "c.json": json.dumps(coco([cell]))}
    fill(tmp_path, files | {"in/a.txt": cell})
    for name in (*files, "in"):
        assert read_captions(tmp_path / name)[0].captions == [words.split()]
    assert ("removed markup from captions, of these images: a.jpg" in caplog.text) == is_changed


def test_the_photos_column_is_the_one_that_holds_file_names(read):
    text = "image_id,url,Datei,caption\n7,https://example.com/7.jpg,a.jpg,A bus."
    assert read("c.csv", text) == [("a.jpg", [BUS])]


SHOP = "sku,front,back,title,description\n7,a.jpg,b.jpg,Mug,A mug.\n"


def test_columns_are_chosen_by_name_or_number(read):
    chosen = {"photo_column": "Back", "caption_column": "title"}
    assert read("c.csv", SHOP, **chosen) == [("b.jpg", ["Mug"])]
    assert read("c.csv", SHOP, photo_column="3", caption_column="4") == [("b.jpg", ["Mug"])]
    assert read("c.csv", "a.jpg,Mug,A mug.", caption_column="3") == [("a.jpg", ["A mug."])]


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("c.csv", SHOP, {}, "photos' names, among 'front', 'back'; .* --photo-column"),
        ("c.csv", SHOP, {"photo_column": "front"}, "'title', 'description'; .* --caption-column"),
        ("c.csv", SHOP, {"photo_column": "side"}, "holds the photos' names, among 'sku', 'front'"),
        ("c.csv", "photo,title,body\na.jpg,Mug,A mug.", {}, "among 'title', 'body';"),
        ("c.csv", "photo,price\na.jpg,3", {}, "which column holds the captions"),
        ("c.csv", "photo,price,kind\na.jpg,3,mug", {}, "which column holds the captions"),
        ("c.csv", "photo,split\na.jpg,train", {}, "which column holds the captions"),
        ("c.txt", "A cat.\nA dog.\n", {}, "holds the photos' names"),
        ("c.csv", "photo,caption\na.jpg,a cat, asleep", {}, "line 2 has 3 cells.* double quotes"),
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
    assert "lack a photo or a caption: line 2 and 2 more" in caplog.text


def test_captions_with_no_words_and_images_with_no_caption_are_counted(read, caplog):
    document = coco(["A cat.", "?!", "A dog."])
    del document["annotations"][2]
    assert [texts for _, texts in read("c.json", json.dumps(document))] == [["A cat."]]
    assert "captions that have no words, of these images: 1\n" in caplog.text
    assert "images that have no caption: 2\n" in caplog.text


@pytest.mark.parametrize("heading", ["split", "Set", "data_split", "usage"])
def test_test_rows_are_never_trained_on_and_an_unknown_split_is_named(read, caplog, heading):
    text = f"photo,caption,{heading}\na.jpg,a,Training\nb.jpg,b,test\nc.jpg,c,validation\n"
    assert read("c.csv", text) == [("a.jpg", ["a"])]
    assert read("c.csv", text, ["val"]) == [("c.jpg", ["c"])]
    assert not caplog.text
    assert read("c.csv", text + "d.jpg,d,holdout\ne.jpg,e,") == [("a.jpg", ["a"])]
    assert "1 in 'holdout', 1 in ''" in caplog.text
    with pytest.raises(GlaError, match="split 'train'; choose from learn, test, val with --split"):
        read("c.csv", text.replace("Training", "learn"))


@pytest.mark.parametrize("held_out", ["test2014", "Eval", "held-out", "test_set"])
def test_a_column_of_splits_needs_no_heading(read, held_out):
    assert read("c.csv", f"a.jpg,a bus,train\nb.jpg,a cat,{held_out}") == [("a.jpg", ["a bus"])]


def test_a_column_named_set_that_holds_other_things_is_no_split(read):
    assert len(read("c.csv", "photo,caption,set\na.jpg,a,train\nb.jpg,b,tea\nc.jpg,c,chess")) == 3
    assert len(read("c.csv", "photo,caption,kind\na.jpg,a,train\nb.jpg,b,train\nc.jpg,c,bus")) == 3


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
    assert "images that have no caption: c.jpg" in caplog.text
    assert f"no photo's sidecar: {tmp_path / 'README.txt'}\n" in caplog.text


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_names_are_found_in_either_unicode_form_and_any_case(tmp_path, on_disk, in_table):
    stored = [unicodedata.normalize(on_disk, n) for n in ("été/café.jpg", "é.JPG", "ü.png")]
    typed = [unicodedata.normalize(in_table, n) for n in ("été/café.jpg", "É.jpg", "ü", "ö.png")]
    table = "photo,caption\n" + "".join(f"{name},{BUS}\n" for name in typed)
    path = fill(tmp_path, dict.fromkeys(stored, "") | {"c.csv": table}) / "c.csv"
    files = photo_files(read_captions(path), path, tmp_path)
    assert files == [tmp_path / name for name in (*stored, typed[3])]
    fill(tmp_path, {f"{typed[2]}.txt": BUS})
    assert [image.file_name for image in read_captions(tmp_path)] == stored[2:]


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
        (PHOTOS | {"metadata.jsonl": LINES}, "such as metadata.jsonl, name that file"),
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
