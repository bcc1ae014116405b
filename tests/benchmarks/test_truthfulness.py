import json

import numpy as np
import pytest

from gla import GlaError
from gla.benchmarks.quality.truthfulness import object_scores, read_objects, subject_scores
from gla.core.mentions import mentions
from tests.support.captions import coco, quick_meteor, saved  # noqa: F401

OBJECTS = {"dog": ["puppy"], "frisbee": ["disc"], "bus": []}


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Two Buses.", "bus", True),
        ("the dog's bowl", "dog", True),
        ("a three toed sloth", "three-toed sloth", True),
        ("a hotdog", "dog", False),
        ("a business", "bus", False),
        ("a teddy and a bear", "teddy bear", False),
    ],
)
def test_a_name_counts_as_whole_words_with_or_without_a_plural(text, name, expected):
    assert mentions(text, name) is expected


def test_objects_that_are_invented_and_missed():
    photos = {
        "dogs with a frisbee": ["a puppy", "two dogs", "a dog", "a dog"],  # invents
        "a puppy and a frisbee": ["a dog, a disc", "a dog", "a dog"],  # other words count
        "a street": ["a bus and a dog", "buses and dogs", "a bus"],  # misses the bus alone
        "a cat": ["a sofa"],  # not listed
    }
    found = object_scores(list(photos.values()), list(photos), OBJECTS)
    assert found.scores() == pytest.approx({"invents": 25, "misses": 100 / 3, "length": 13 / 4})
    assert found.intervals()["misses"] == [0, 100]
    assert "misses" not in object_scores([["a dog"]], ["a cat"], OBJECTS).scores()


def test_an_interval_has_the_width_that_the_binomial_gives():
    found = object_scores([["a cat"]] * 400, ["a dog", "a cat"] * 200, OBJECTS)
    assert found.intervals()["invents"] == pytest.approx([45.1, 54.9], abs=0.7)


def test_the_area_under_the_curve_is_the_share_of_pairs_in_order():
    random = np.random.default_rng(0)
    confidences = random.integers(11, size=60) / 10  # with ties, and both ends
    is_right = random.random(60) < confidences
    captions = np.where(is_right, "an owl", "a cat").tolist()
    found = subject_scores([["owl"]] * 60, captions, [()] * 60, confidences.tolist()).scores()
    gaps = confidences[is_right, None] - confidences[~is_right]
    assert found["confidence AUC"] == pytest.approx(100 * np.mean((np.sign(gaps) + 1) / 2))


def test_subjects_are_scored_without_java(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    names = saved(tmp_path / "names.json", {f"{i}.jpg": ["barn owl", "bird"] for i in range(4)})
    entries = [
        {"image_id": 0, "caption": "two birds", "keywords": ["bird"], "confidence": 0.95},
        {"image_id": 1, "caption": "an owl", "keywords": ["barn", "owl"], "confidence": 0.95},
        {"image_id": 2, "caption": "a barn owl", "keywords": ["barn owl"], "confidence": 0.6},
        {"image_id": 3, "caption": "a cat", "keywords": ["cat", "bird"], "confidence": 0.1},
    ]
    ran = bench("quality", "--subjects", names, "--results", saved(tmp_path / "r.json", entries))
    assert ran.saved["scores"] == pytest.approx(
        {
            "subject in caption": 50,
            "subject in keywords": 75,
            "confidence AUC": 62.5,
            "confidence ECE": 100 * (0.9 + 0.4 + 0.1) / 4,
        }
    )
    assert "On 4 photos, 50.0% of the captions name the subject." in ran.stderr


def test_keywords_that_are_classes_are_checked_against_boxes_and_crowds(bench, tmp_path):
    box = {"image_id": 0, "bbox": [0, 0, 9, 9]}
    instances = coco(["", ""]) | {
        "categories": [{"id": i, "name": name} for i, name in enumerate(["dog", "bus", "kite"])],
        "annotations": [box | {"category_id": 0}, box | {"category_id": 1, "iscrowd": 1}],
    }
    arguments = ["quality", "--instances", saved(tmp_path / "i.json", instances), "--results"]
    entries = [
        {"image_id": 0, "caption": "a", "keywords": ["dog", "buses", "kite", "grass"]},
        {"image_id": 1, "caption": "a", "keywords": ["dog", "hot dog"]},
    ]
    ran = bench(*arguments, saved(tmp_path / "r.json", entries))
    assert ran.saved["scores"] == {"keyword precision": 50}
    no_keywords = saved(tmp_path / "r.json", [{"image_id": 0, "caption": "a dog"}])
    assert "no keyword is the name of a class" in bench(*arguments, no_keywords, status=1).stderr


@pytest.mark.usefixtures("quick_meteor")
def test_each_captions_invented_objects_are_listed(bench, tmp_path):
    entries = [{"image_id": i, "caption": "a dog with a frisbee"} for i in range(2)]
    ran = bench(
        *("quality", "--captions", saved(tmp_path / "c.json", coco(["a dog", "a puppy, a disc"]))),
        *("--results", saved(tmp_path / "r.json", entries)),
        *("--objects", saved(tmp_path / "o.json", OBJECTS)),
    )
    assert [photo["invented"] for photo in ran.saved["captions"]] == [["frisbee"], []]
    assert "CIDEr, and 50.0% of them invent an object." in ran.stderr


@pytest.mark.parametrize("document", [[], {}, ["dog"], {"dog": "puppy"}, {"dog": [1]}])
def test_a_bad_list_of_objects_is_refused(tmp_path, document):
    (path := tmp_path / "objects.json").write_text(json.dumps(document))
    with pytest.raises(GlaError, match=r"objects\.json: .*list of"):
        read_objects(path)
