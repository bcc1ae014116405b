import gzip
import json

import pytest

from gla import GlaError
from gla.datasets import photo_files, read_captions
from tests.support.captions import coco, karpathy, saved

SPLITS = [("train", "A bus."), ("val", "A cat."), ("restval", "A café."), ("test", "A dog.")]


def test_only_train_and_restval_are_trained_on_unless_splits_are_named(tmp_path):
    path = saved(tmp_path / "k.json", karpathy(SPLITS))
    assert [(i.id, i.captions) for i in read_captions(path)] == [
        (100, [["a", "bus"]]),
        (102, [["a", "café"]]),
    ]
    assert [i.texts for i in read_captions(path, ["val", "train"])] == [["A bus."], ["A cat."]]


def test_a_flickr_file_has_no_restval_folder_or_coco_id_and_tokens_will_do(tmp_path):
    document = karpathy(SPLITS[:2])
    for image in document["images"]:
        del image["filepath"], image["cocoid"], image["sentences"][0]["raw"]
    (image,) = read_captions(saved(tmp_path / "k.json", document))
    assert (image.id, image.captions) == (0, [["a", "bus"]])


def test_photos_are_found_in_cocos_subfolders_or_in_one_folder(tmp_path):
    path = saved(tmp_path / "k.json", karpathy(SPLITS[:1]))
    assert photo_files(read_captions(path), path, tmp_path) == [tmp_path / "0.png"]
    (tmp_path / "val2014").mkdir()
    assert photo_files(read_captions(path), path, tmp_path) == [tmp_path / "val2014" / "0.png"]


def test_a_split_file_saved_on_windows_and_zipped_reads_the_same(tmp_path):
    text = json.dumps(karpathy(SPLITS), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "k.json.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    clean = saved(tmp_path / "k.json", karpathy(SPLITS))
    assert read_captions(tmp_path / "k.json.gz") == read_captions(clean)


def with_third(document, name, **changes):
    entry = document[name][2] | changes
    document[name][2] = {key: value for key, value in entry.items() if value != ...}
    return document


@pytest.mark.parametrize(
    ("document", "splits", "message"),
    [
        (karpathy(SPLITS), ["train", "dev"], "split 'dev'; choose from restval, test, train, val"),
        (karpathy(SPLITS[3:]), [], "split 'train'; choose from test"),
        (coco(["a"]), ["train"], "only a Karpathy file, or a table .* has splits"),
        (with_third(karpathy(SPLITS), "images", split=...), [], r"images\[2\]: 'split' is missing"),
        (with_third(karpathy(SPLITS), "images", cocoid=100), [], r"images\[2\]: .* same id, 100"),
        (
            with_third(coco("abc"), "annotations", caption=7),
            [],
            r"annotations\[2\]: .* 7, not text",
        ),
        (with_third(coco("abc"), "images", id=...), [], r"images\[2\]: 'id' is missing"),
        ({"images": []}, [], "captions: 'annotations' is missing"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, document, splits, message):
    with pytest.raises(GlaError, match=message):
        read_captions(saved(tmp_path / "c.json", document), splits)
