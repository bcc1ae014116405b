"""libgla gives what the Python package gives."""

import json
from dataclasses import fields

import numpy as np
import pytest

import gla
from gla.photos.pixels import load_pixels
from tests.capi.binding import (
    Caption,
    Captioner,
    Refusal,
    Result,
    assert_same,
    call,
    ffi,
    library,
    photo_fields,
)
from tests.capi.bundles import STORED, add_keywords, edit_header, edit_manifest, make_other_model
from tests.support.pictures import encoded, picture, pictures
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE

pytestmark = pytest.mark.usefixtures("release")
SEARCHES = [
    {},
    {"beam_size": 1},
    {"beam_size": 16, "max_length": 6, "min_length": 0},
    {"beam_size": 8, "length_penalty": 1.5, "n_best": 4, "max_length": 40},
    {"beam_size": 5, "length_penalty": -2, "min_length": 3, "max_length": 5},
    {"min_length": 1, "max_length": 1},
    {"no_repeat_ngram_size": 2, "banned_words": ["w3", "A"], "min_length": 3},
]


def in_python(bundle, photos, **options):
    with gla.Captioner(bundle, "cpu") as captioner:
        captions = captioner.caption(photos, **options)
    return [
        Result(
            "GLA_OK",
            "",
            [
                Caption(**{field.name: getattr(c, field.name) for field in fields(Caption)})
                for c in (best, *best.alternatives)
            ],
            [(found.label, found.score, found.box) for found in best.objects],
            best.keywords,
            photo.shape[1::-1],
            0,
        )
        for best, photo in zip(captions, photos, strict=True)
    ]


@pytest.mark.parametrize("bundle", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_every_stored_bundle_and_search_option_gives_pythons_results(bundle):
    photos = pictures(6, (48, 48)) + pictures(5, (70, 31))
    with Captioner(bundle) as captioner:
        manifest = json.loads((bundle / "manifest.json").read_text())
        assert captioner.info["precision"] == manifest["precision"]
        assert captioner.info["decoder"] == gla.Captioner(bundle, "cpu").backend.decoder
        for options in SEARCHES:
            assert_same(captioner.caption(photos, **options), in_python(bundle, photos, **options))


def test_keywords_and_confidence_come_only_from_a_model_that_gives_them(captioner):
    photos = pictures(6, (48, 48))
    with Captioner(KEYWORD_BUNDLE) as giving:
        assert (giving.info["gives_confidence"], captioner.info["gives_confidence"]) == (1, 0)
        found = giving.caption(photos)
    assert len({result.keywords for result in found}) > 1
    assert len({c.confidence for result in found for c in result.captions}) == 3 * len(photos)
    (plain,) = captioner.caption(photos[:1])
    assert (plain.keywords, plain.captions[0].confidence) == ((), None)


def test_an_empty_caption_has_the_confidence_of_the_bias_alone():
    every_word = json.loads((KEYWORD_BUNDLE / "vocabulary.json").read_text())["words"]
    with Captioner(KEYWORD_BUNDLE) as captioner:
        (result,) = captioner.caption(pictures(1), banned_words=every_word[3:], min_length=0)
    assert result.captions[0].words == ()
    assert result.captions[0].confidence == pytest.approx(1 / (1 + np.exp(-0.5)))


def test_another_encoder_and_vocabulary_give_pythons_results(bundle_copy):
    make_other_model(bundle_copy)
    photos = [np.random.default_rng(i).integers(0, 256, (5, 5, 3), np.uint8) for i in range(24)]
    with Captioner(bundle_copy) as captioner:
        assert captioner.info["image_size"] == 5
        for options in SEARCHES:
            found = captioner.caption(photos, **options)
            assert_same(found, in_python(bundle_copy, photos, **options))
    assert {len(result.objects) for result in found} >= {1, 2, 3}


@pytest.mark.parametrize("labels", [(0, 1), ()], ids=["two objects", "no objects"])
def test_rows_without_a_box_count_as_the_scene_as_in_python(bundle_copy, labels):
    make_other_model(bundle_copy, rows=6, labels=labels)
    photos = [np.random.default_rng(i).integers(0, 256, (5, 5, 3), np.uint8) for i in range(12)]
    with Captioner(bundle_copy) as captioner:
        found = captioner.caption(photos)
    assert_same(found, in_python(bundle_copy, photos))
    assert max(len(result.objects) for result in found) == len(labels)
    for result in found:
        np.testing.assert_allclose(result.captions[0].attention.sum(1), 1, atol=1e-5)


def test_preprocessing_gives_pythons_pixels_or_the_photos_status(captioner):
    def preprocess(photo, size=3 * 48 * 48):
        given, rgb = photo_fields(photo), np.zeros((48, 48, 3), np.uint8)
        arguments = ffi.new("gla_photo*", given), ffi.from_buffer("uint8_t[]", rgb), size
        call(library().gla_preprocess, captioner.handle, *arguments)
        return rgb

    file = encoded(picture(0, (70, 31)))
    assert np.array_equal(preprocess(file), load_pixels(file, 48).square)
    with pytest.raises(Refusal, match="GLA_BAD_PHOTO"):
        preprocess(file[:100])
    with pytest.raises(Refusal, match="GLA_INVALID_ARGUMENT: size is 6911"):
        preprocess(file, 6911)


def test_the_length_penalty_reorders_a_beam(bundle_copy):
    make_other_model(bundle_copy)
    photos, search = pictures(8, (5, 5)), {"beam_size": 16, "max_length": 4, "min_length": 0}
    with Captioner(bundle_copy) as captioner:
        plain, ordered = (captioner.caption(photos, length_penalty=p, **search) for p in (0, 2))
    assert plain != ordered
    assert_same(ordered, in_python(bundle_copy, photos, length_penalty=2, **search))


def test_a_label_without_a_name_is_its_number(bundle_copy):
    make_other_model(bundle_copy, labels=(-1, 1, 2**40))
    with Captioner(bundle_copy) as captioner:
        (white, black) = captioner.caption([np.full((5, 5, 3), v, np.uint8) for v in (255, 0)])
    assert [label for label, *_ in white.objects] == ["-1", "b", str(2**40)]
    assert black.objects == []
    assert (black.captions[0].attention == 1).all()


def test_a_photo_that_gives_infinity_fails_alone(bundle_copy):
    make_other_model(bundle_copy, scale="Reciprocal")
    grey, black = (np.full((5, 5, 3), level, np.uint8) for level in (128, 0))
    with Captioner(bundle_copy) as captioner:
        results = captioner.caption([grey, black, grey])
    assert [result.status for result in results] == ["GLA_OK", "GLA_NOT_FINITE", "GLA_OK"]
    assert results[1].message == "the encoder gave NaN or infinity"


def test_support_that_is_not_finite_fails_its_photo(bundle_copy):
    add_keywords(bundle_copy, squash="Sqrt")
    with Captioner(bundle_copy) as captioner:
        (result,) = captioner.caption([picture(0)])
    assert (result.status, result.message) == ("GLA_NOT_FINITE", "the encoder gave NaN or infinity")


def test_an_output_of_the_wrong_shape_is_never_read(bundle_copy):
    make_other_model(bundle_copy, boxes=2)
    with Captioner(bundle_copy) as captioner:
        (result,) = captioner.caption([picture(0)])
    assert result.status == "GLA_BAD_BUNDLE"
    assert "boxes is [1, 3, 2]" in result.message


@pytest.mark.parametrize("padding", range(4))
def test_tensors_need_not_be_aligned_in_their_file(captioner, bundle_copy, padding):
    edit_header(bundle_copy, padding)
    with Captioner(bundle_copy) as shifted:
        assert shifted.caption(pictures(2)) == captioner.caption(pictures(2))


def test_every_pixel_format_and_a_file_give_one_result(captioner):
    lib, rgb = library(), picture(1)
    opaque = np.full((*rgb.shape[:2], 1), 255, np.uint8)
    padded = np.pad(rgb, [(0, 0), (0, 7), (0, 0)])
    forms = [
        encoded(rgb),
        (rgb[..., ::-1].copy(), {"format": lib.GLA_FORMAT_BGR}),
        (np.dstack([rgb, opaque]), {"format": lib.GLA_FORMAT_RGBA}),
        (np.dstack([rgb[..., ::-1], opaque]), {"format": lib.GLA_FORMAT_BGRA}),
        (padded, {"width": rgb.shape[1], "size": padded.size - 21}),
    ]
    assert_same(captioner.caption(forms), captioner.caption([rgb] * len(forms)))
    grey = rgb[..., 0].copy()
    found = captioner.caption([(grey, {"format": lib.GLA_FORMAT_GREY})])
    assert found == captioner.caption([np.dstack([grey] * 3)])
    assert found != captioner.caption([rgb])


@pytest.mark.parametrize(("batch_size", "queue_size", "threads"), [(4, 0, 1), (3, 4, 3), (8, 1, 2)])
def test_bad_photos_fail_alone_in_a_call_longer_than_the_queue(
    captioner, batch_size, queue_size, threads
):
    good = [encoded(photo, "JPEG") for photo in pictures(3)]
    nothing = (b"", {"data": ffi.NULL})
    photos = [good[0], good[1][:-200], b"", good[2], *[b"text"] * 5, nothing] * 8
    with Captioner(batch_size=batch_size, queue_size=queue_size, threads=threads) as batching:
        found = batching.caption(photos)
    assert_same(found, [captioner.caption([photo])[0] for photo in photos])
    ok, bad = "GLA_OK", "GLA_BAD_PHOTO"
    assert [result.status for result in found[:10]] == [ok, bad, bad, ok, *[bad] * 6]
    assert all(bool(result.message) == (result.status == bad) for result in found)
    assert max(result.batch_size for result in found) <= batch_size


def test_no_photos_give_no_results(captioner):
    assert captioner.caption([]) == []


def test_an_untrained_bundle_says_so(captioner, bundle_copy):
    assert (captioner.info["untrained"], captioner.warnings) == (0, [])
    edit_manifest(bundle_copy, format_version=2, untrained=True)
    with Captioner(bundle_copy, log_level="GLA_LOG_WARNING") as untrained:
        assert untrained.info["untrained"] == 1
        assert len(untrained.log) == 1
        assert "is untrained" in untrained.warnings[0]


def test_the_defaults_are_pythons(captioner):
    from gla.runtime.settings import CPU_BATCH, Settings

    assert captioner.info["batch_size"] == CPU_BATCH
    assert captioner.info["threads"] == Settings().thread_count
    assert ffi.string(library().gla_version()).decode() == gla.__version__


def test_the_wrong_kind_of_folder_is_explained(tmp_path):
    with pytest.raises(Refusal, match=r"GLA_BAD_BUNDLE: .* is a checkpoint; make a bundle"):
        Captioner(BUNDLE.parent / "checkpoint")
    for path in (tmp_path / "absent", BUNDLE / "manifest.json"):
        with pytest.raises(Refusal, match=r"GLA_BAD_BUNDLE: .* no such folder"):
            Captioner(path)
