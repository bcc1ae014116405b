import json

import pytest
from click.testing import CliRunner

from gla import Captioner, GlaError
from gla.benchmarks.quality.metrics import METRICS
from gla.benchmarks.quality.scoring import read_references, read_results
from gla.cli.bench import main
from tests.support.captions import coco, karpathy, quick_meteor, save_photos, saved  # noqa: F401
from tests.support.stored import BUNDLE

TEXTS = ["A red bus stops here.", "Two cats sleep on sofas", "the dog runs far away"]


def quality(*arguments):
    return CliRunner().invoke(main, ["quality", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.usefixtures("quick_meteor")
def test_results_equal_to_their_references_get_full_marks(tmp_path, capfd):
    entries = [{"image_id": i, "caption": TEXTS[i].replace(" ", "\r\n")} for i in (2, 0)]
    results, out, page = (tmp_path / name for name in ("r.json", "out.json", "out.html"))
    results.write_text(json.dumps(entries, indent=1), "utf-8-sig", newline="\r\n")
    captions = saved(tmp_path / "c.json", coco(TEXTS))
    ran = quality("--captions", captions, "--results", results, "--json", out, "--html", page)
    assert ran.exit_code == 0
    assert [line.split()[0] for line in ran.stdout.splitlines()] == ["metric", *METRICS]
    assert "Only 2 of the 3" in ran.stderr
    assert capfd.readouterr() == ("", "")  # nothing of Java's
    full = dict.fromkeys(METRICS, 100) | {"CIDEr": 1000}
    assert json.loads(out.read_text())["scores"] == pytest.approx(full)
    assert "1000.0" in page.read_text()


@pytest.mark.usefixtures("quick_meteor")
def test_a_bundle_is_scored_on_the_photos_that_it_can_read(tmp_path):
    files = save_photos(tmp_path, 4)
    with Captioner(BUNDLE, "cpu") as captioner:
        texts = [caption.text for caption in captioner.caption(files, beam_size=1)]
    assert texts[0] != texts[2] != texts[3]
    files[1].write_bytes(b"torn")
    captions, out = saved(tmp_path / "c.json", coco([*texts, "no photo"])), tmp_path / "out.json"
    ran = quality(BUNDLE, "--captions", captions, "--photos", tmp_path, "--beam", 1, "--json", out)
    assert ran.exit_code == 1
    assert f"Not scored: {files[1]}" in ran.stderr
    result = json.loads(out.read_text())
    assert (result["photos"], result["backend"]["precision"]) == (3, "fp32")
    assert result["scores"]["ROUGE-L"] == pytest.approx(100)


def test_missing_java_is_named_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = quality("no-bundle", "--captions", "none.json", "--photos", tmp_path)
    assert ran.exit_code == 1
    assert "needs Java" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give --photos"),
        (["--results", "r.json", "--subjects", "s.json"], "give one of --captions"),
        (["bundle", "--results", "r.json"], "BUNDLE is for captioning"),
        (["--results", "r.json", "--beam", "1"], "--beam is for captioning"),
    ],
)
def test_options_that_do_not_go_together(arguments, message):
    ran = quality("--captions", "c.json", *arguments)
    assert ran.exit_code == 2
    assert message in ran.stderr


def test_results_meet_a_karpathy_files_test_images_by_coco_id_in_any_spelling(tmp_path):
    splits = zip(["train", "test", "test", "test"], ["a", *TEXTS], strict=True)
    images = read_references(saved(tmp_path / "k.json", karpathy(splits)))
    entries = [{"image_id": i, "caption": "a"} for i in (101, "102", 103.0)]
    found = read_results(saved(tmp_path / "r.json", entries), images)
    assert list(found.captions) == [image.id for image in images] == [101, 102, 103]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"image_id": 0, "caption": "b"}, "is a second caption of image 0"),
        ({"image_id": 9, "caption": "b"}, "is of image 9, which has no reference"),
        ({"image_id": 1}, "lacks a photo, or a caption"),
        ({"image_id": 1, "caption": None}, "lacks a photo, or a caption"),
        ({"image_id": [1], "caption": "b"}, "lacks a photo"),
        ({"image_id": 1, "caption": "b " * 9000}, "has a caption of 18,000 characters"),
        ({"image_id": 1, "caption": "b", "keywords": "dog"}, "has the keywords"),
        ({"image_id": 1, "caption": "b", "confidence": 70}, "has the confidence 70"),
        ("b", "lacks a photo"),
    ],
)
def test_a_bad_result_is_named_by_its_place(tmp_path, entry, message):
    images = read_references(saved(tmp_path / "c.json", coco(TEXTS)))
    results = saved(tmp_path / "r.json", [{"image_id": 0, "caption": "a"}, entry])
    with pytest.raises(GlaError, match=rf"r\.json: entry \[1\] {message}"):
        read_results(results, images)


def test_a_tables_photos_are_found_by_name_stem_or_an_unshared_number(tmp_path):
    names = ["cat.jpg", "owl.jpg", "dog_012.jpg", "a7.jpg", "b7.jpg"]
    (table := tmp_path / "c.csv").write_text("x,y\n" + "".join(f"{n},a pet\n" for n in names))
    images = read_references(table, photo_column="x", caption_column="y")

    def read(*ids):
        entries = [{"image_id": image_id, "caption": "a"} for image_id in ids]
        return list(read_results(saved(tmp_path / "r.json", entries), images).captions)

    assert read("cat.jpg", "owl", 12) == names[:3]
    with pytest.raises(GlaError, match="no two photos end in that number"):
        read(7)
