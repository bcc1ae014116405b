import base64
import io
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import gla
from gla.explain import markup
from gla.jobs import explaining
from tests.support.captioning import caption, save_photos
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE


@pytest.fixture(scope="module")
def captioner():
    return gla.Captioner(BUNDLE, "cpu")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(result):
    found = re.search(r"base64,([^\"]+)", result._repr_html_())
    return found and Image.open(io.BytesIO(base64.b64decode(found[1])))


def test_a_file_is_drawn_upright_small_and_bare_until_it_changes(captioner):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "private"
    photo = Path("photo.jpg").absolute()
    photo.write_bytes(encoded(picture(0, (1440, 360)), "JPEG", exif=exif, comment="private"))
    result = captioner.caption("photo.jpg")
    assert len(pickle.dumps(result)) < 8000
    assert os.fsencode(photo.parent) not in pickle.dumps(result)
    assert (shown(result).size, len(shown(result).getexif())) == ((180, 720), 0)
    assert "comment" not in shown(result).info
    os.utime(photo, (1, 1))
    assert shown(result) is None
    photo.unlink()
    assert "no longer at hand" in result._repr_html_()


def test_a_photo_in_memory_leaves_no_pixels_and_its_boxes_are_still_drawn(captioner):
    for photo in (picture(0), encoded(picture(0), "JPEG")):
        result = captioner.caption(photo)
        assert (shown(result), b"JFIF" in pickle.dumps(result)) == (None, False)
        assert result._repr_html_().count('class="gla-box ') == len(result.objects) > 0


def test_captions_of_features_and_of_no_words_draw_and_failures_do_not_try(captioner):
    assert "row 10" in captioner.caption_features(np.ones((11, 59)))._repr_html_()
    wordless = gla.Caption("", (), (), -1.0, False, (), np.zeros((0, 1), np.float32))
    assert "--mean:0;" in wordless._repr_html_()
    assert not hasattr(captioner.caption([b""])[0], "_repr_html_")


def test_the_page_stops_at_its_limit_and_the_job_goes_on(monkeypatch):
    monkeypatch.setattr(explaining, "MAX_PHOTOS", 2)
    save_photos("photos", 3)
    result = caption("photos", "--explain", "page")
    assert result.stdout == caption("photos").stdout
    assert "page shows only the first 2 photos" in result.stderr
    page = Path("page").read_text()
    assert (page.count("<article"), "The first 2 of 3 photos." in page) == (2, True)


def test_an_existing_page_needs_force():
    (photo,) = save_photos("photos", 1)
    caption("--explain", "page", photo, photo)
    assert "pass --force" in caption("--explain", "page", photo).stderr
    assert Path("page").read_text().count("<article") == 2


def test_the_page_has_the_confidence_and_keywords_and_no_local_path(tmp_path):
    (photo,) = save_photos(tmp_path / "private", 1)
    (broken := tmp_path / "private" / "broken.jpg").write_bytes(b"")
    result = gla.Captioner(KEYWORD_BUNDLE, "cpu").caption(photo)
    assert result.keywords
    caption("--bundle", KEYWORD_BUNDLE, "--explain", "page", photo, broken)
    page = Path("page").read_text()
    assert f"confidence {result.confidence:.0%}" in page
    assert "".join(f"<li>{word}</li>" for word in result.keywords) in page
    assert ("broken.jpg" in page, "private" in page) == (True, False)


@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("2024/a.jpg", "2024/a.jpg"),
        ("../../me/a.jpg", "a.jpg"),
        ("https://me:secret@host/a.jpg?token=se/cret", "a.jpg"),
    ],
)
def test_a_heading_tells_no_more_than_a_path_below_the_current_folder(name, heading):
    card = markup.failure_card(name, f"cannot open '{name}'")
    assert f"<h2>{heading}</h2>" in card
    assert f"cannot open &#x27;{heading}&#x27;" in card
