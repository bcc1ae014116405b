import io
import itertools
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import gla
from gla.bundle.reader import open_bundle
from gla.kernels import native
from gla.runtime import onnx_session
from gla.runtime.onnx_encoder import OnnxEncoder
from gla.runtime.protocols import Encoded
from tests.support.captioning import reseal
from tests.support.pictures import encoded, picture, pictures
from tests.support.stored import BUNDLE, DATA, TINY, run_python

FUSED_BUNDLE = DATA / "format-3" / "fused-int8"


@pytest.fixture(scope="module")
def captioner():
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        yield captioner


def texts(captions):
    return [caption.text for caption in captions]


def test_every_kind_of_input_gives_the_same_caption(captioner, tmp_path):
    array, path = picture(1), tmp_path / "photo.png"
    path.write_bytes(encoded(array))
    kinds = [path, str(path), path.read_bytes(), Image.fromarray(array), array]
    found = [
        *captioner.caption(kinds),
        *map(captioner.caption, kinds),
        *captioner.caption(array[None]),
    ]
    assert [c.score for c in found] == pytest.approx([found[0].score] * 11, abs=1e-4)
    assert len(set(texts(captioner.caption(pictures(6))))) > 1


def test_a_binary_file_is_one_photo_alone_or_in_a_list(captioner, tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(encoded(picture(1), "JPEG"))
    expected = captioner.caption(path)
    with path.open("rb") as file:
        assert captioner.caption(file) == expected
    assert captioner.caption(io.BytesIO(path.read_bytes())) == expected
    assert captioner.caption([io.BytesIO(path.read_bytes())]) == [expected]
    assert list(captioner.caption_iter(io.BytesIO(path.read_bytes()))) == [expected]


def test_a_caption_describes_itself(captioner):
    captions = captioner.caption(pictures(6, size=(640, 100)), beam_size=4)
    for caption in captions:
        assert caption.text.split() == [f"w{token - 3}" for token in caption.tokens]
        assert caption.attention.shape == (len(caption.tokens), 1 + len(caption.objects))
        np.testing.assert_allclose(caption.attention.sum(1), 1, atol=1e-5)
        assert len(caption.word_scores) == len(caption.words)
        to_end = caption.score - sum(caption.word_scores)
        assert to_end == pytest.approx(0, abs=1e-4) if caption.cut_off else to_end < 0
        scores = [caption.score, *(other.score for other in caption.alternatives)]
        assert (len(scores), scores) == (4, sorted(scores, reverse=True))
    objects = [found for caption in captions for found in caption.objects]
    assert all(o.score >= 0.5 and 0 <= o.box[1] <= o.box[3] <= 100 for o in objects)
    assert 100 < max(o.box[2] for o in objects) <= 640


@pytest.mark.parametrize("boxes", [0, 3])
def test_rows_without_a_box_count_as_the_scene(captioner, monkeypatch, boxes):
    encode, seen = OnnxEncoder.encode, []

    def with_fewer_boxes(*arguments):
        features, mask, *objects = encode(*arguments)[:5]
        mask[:] = np.arange(11) != 2
        seen.append((features[0], mask[0]))
        return Encoded(features, mask, *(part[:, :boxes] for part in objects))

    monkeypatch.setattr(OnnxEncoder, "encode", with_fewer_boxes)
    caption = captioner.caption(picture(0))
    by_row, rows = captioner.caption_features(*seen[0]).attention, [1, 3][:boxes]
    assert len(caption.objects) == len(rows)
    assert np.array_equal(caption.attention[:, 1:], by_row[:, rows])
    np.testing.assert_allclose(caption.attention.sum(1), 1, atol=1e-5)
    assert caption._repr_html_().count('<span class="gla-name">') == 1 + len(rows)


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_a_bad_photo_fails_alone(captioner, tmp_path, batch_size):
    (tmp_path / "cut.jpg").write_bytes(encoded(picture(0), "JPEG")[:700])
    batch = [picture(1), tmp_path / "cut.jpg", b"", picture(2)]
    first, cut, empty, last = gla.Captioner(BUNDLE, "cpu", batch_size=batch_size).caption(batch)
    assert texts([first, last]) == texts(captioner.caption([picture(1), picture(2)]))
    assert first.error is None
    assert re.search("cut.jpg: .* is truncated", str(cut.error))
    with pytest.raises(gla.PhotoError, match="photo 2: the file is empty"):
        _ = empty.text


def test_one_bad_photo_outside_a_list_raises(captioner):
    with pytest.raises(gla.PhotoError, match="convert it to uint8"):
        captioner.caption(picture(0) / 255)
    assert captioner.caption([]) == []


@pytest.mark.parametrize("output", ["features", "scores"])
def test_nan_from_the_encoder_is_an_error_and_never_a_caption(monkeypatch, output):
    encode = OnnxEncoder.encode

    def overflowing(*arguments):
        result = encode(*arguments)
        getattr(result, output)[0, 0] = np.nan
        return result

    monkeypatch.setattr(OnnxEncoder, "encode", overflowing)
    bad, good = gla.Captioner(TINY / "bundle-fp16", "cpu").caption(pictures(2))
    assert "the encoder gave NaN or infinity; it overflows fp16" in str(bad.error)
    assert good.text


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 0},
        {"beam_size": 17},
        {"beam_size": 2.5},
        {"max_length": 257},
        {"min_length": 21},
        {"n_best": 4},
        {"length_penalty": np.nan},
        {"no_repeat_ngram_size": -1},
        {"prefix": ["w1"]},
        {"prefix": "w1 zebra"},
        {"banned_words": [3]},
        {"banned_words": b"w1"},
        {"beam": 3},
    ],
)
def test_a_wrong_search_option_is_named_before_any_work(captioner, options):
    for method in (captioner.caption, captioner.caption_iter, captioner.caption_features):
        with pytest.raises(gla.OptionError, match=next(iter(options))):
            method([], **options)


@pytest.mark.parametrize(
    "options", [{"device": "gpu"}, {"decoder": "x"}, {"threads": 0}, {"batch_size": 257}]
)
def test_a_bad_setting_is_named_before_any_export(options):
    with pytest.raises(gla.OptionError, match=next(iter(options))):
        gla.Captioner(**options)


def test_an_endless_stream_is_read_only_as_needed(captioner):
    stream = captioner.caption_iter(map(picture, itertools.count()))
    assert texts(itertools.islice(stream, 6)) == texts(captioner.caption(pictures(6)))


def test_threads_get_the_serial_results(captioner):
    with ThreadPoolExecutor(8) as pool:
        assert texts(pool.map(captioner.caption, pictures(16))) == texts(
            captioner.caption(pictures(16))
        )


def test_threads_may_each_stream_with_options_of_their_own(captioner):
    def stream(beam):
        return list(captioner.caption_iter(iter(pictures(9)[beam:]), beam_size=beam))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(stream, range(1, 5))) == list(map(stream, range(1, 5)))


def test_an_untrained_bundle_says_so(captioner, bundle_copy, caplog):
    assert "untrained" not in f"{captioner.backend}{caplog.text}"
    untrained = gla.Captioner(reseal(bundle_copy, untrained=True), "cpu")
    assert [r.levelname for r in caplog.records if "untrained" in r.message] == ["WARNING"]
    assert untrained.backend.untrained
    assert str(untrained.backend).endswith(", untrained")
    for result in (untrained.caption(picture(0)), untrained.caption_features(np.ones((11, 59)))):
        assert "Untrained model" in result._repr_html_()
        assert "Untrained model" in result.alternatives[0]._repr_html_()
    assert "Untrained model" not in captioner.caption(picture(0))._repr_html_()


def test_a_label_with_no_name_is_its_number(captioner, bundle_copy):
    nameless = gla.Captioner(reseal(bundle_copy, labels=[]), "cpu").caption(picture(0)).objects
    names = open_bundle(BUNDLE).manifest.labels
    expected = [found.label for found in captioner.caption(picture(0)).objects]
    assert [names[int(found.label)] for found in nameless] == expected != []


def test_a_bundles_path_need_not_be_utf8(tmp_path):
    folder = shutil.copytree(FUSED_BUNDLE, tmp_path / os.fsdecode(b"caf\xe9"))
    for encoder in ("fused", "onnx-cpu"):
        found, expected = (gla.Captioner(b, "cpu", encoder=encoder) for b in (folder, FUSED_BUNDLE))
        assert found.caption(picture(0)) == expected.caption(picture(0))


@pytest.mark.parametrize(
    ("setting", "best_set", "name"),
    [
        ("auto", "avx512-vnni", "fused"),
        ("cpu", "portable", "onnxruntime"),
        ("fused", "portable", "fused"),
        ("onnx-cpu", "avx2", "onnxruntime"),
    ],
)
def test_the_instruction_set_chooses_the_encoder_unless_one_is_named(
    monkeypatch, setting, best_set, name
):
    monkeypatch.setattr("gla.runtime.fused_encoder.instruction_sets", lambda: [best_set])
    assert gla.Captioner(FUSED_BUNDLE, "cpu", encoder=setting).backend.encoder.startswith(name)


def test_a_closed_captioner_says_so():
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        pass
    with pytest.raises(gla.GlaError, match="closed"):
        captioner.caption([])


def test_with_no_compiled_kernel_the_onnx_decoder_serves_and_says_so(
    captioner, monkeypatch, caplog
):
    def absent():
        raise native.NotCompiledError("the fused decoder was not compiled at install")

    expected = texts(captioner.caption(pictures(4)))
    monkeypatch.setattr(native, "library", absent)
    fallback = gla.Captioner(BUNDLE, "cpu")
    assert "slower ONNX decoder, because the fused decoder was not compiled" in caplog.text
    assert fallback.backend.decoder == "onnxruntime-cpu"
    assert texts(fallback.caption(pictures(4))) == expected
    with pytest.raises(gla.GlaError, match="not compiled"):
        gla.Captioner(BUNDLE, "cpu", decoder="fused")


def test_both_onnxruntimes_is_a_named_error(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(gla.GlaError, match="both installed"):
        onnx_session.import_onnxruntime.__wrapped__()


def test_after_fork_the_old_captioner_raises_a_new_one_works_and_both_exit():
    out, _ = run_python(
        """
        import gc, os, sys, numpy, gla
        photo = numpy.zeros((9, 9), numpy.uint8)
        captioner = gla.Captioner(sys.argv[1], "cpu", threads=2)
        expected = captioner.caption(photo).text
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        try:
            captioner.caption(photo)
        except gla.GlaError as error:
            print(error)
        captioner.close()
        gc.collect()
        print(gla.Captioner(sys.argv[1], "cpu", threads=2).caption(photo).text == expected)
        """,
        BUNDLE,
    )
    assert out.splitlines() == [
        "a Captioner cannot be used across fork; make a new one in this process",
        "True",
    ]


@pytest.mark.slow
def test_closing_gives_the_memory_back(default_bundle):
    out, _ = run_python(
        """
        import sys, numpy, onnxruntime, gla.captioner
        def show(): print(open("/proc/self/statm").read().split()[1])
        show()
        with gla.Captioner(sys.argv[1], "cpu") as captioner:
            captioner.caption(numpy.zeros((4, 9, 9, 3), "uint8"))
            show()
        show()
        """,
        default_bundle,
    )
    before, opened, closed = map(int, out.split())
    assert closed - before < (opened - before) / 4


@pytest.mark.slow
def test_memory_is_flat_over_photos_of_distinct_sizes():
    out, _ = run_python(
        """
        import sys, numpy, gla
        photos = (numpy.full((20 + i % 211, 20 + i // 3), i % 256, "uint8") for i in range(1000))
        for i, _ in enumerate(gla.Captioner(sys.argv[1], "cpu").caption_iter(photos), 1):
            if i in (100, 1000):
                print(open("/proc/self/statm").read().split()[1])
        """,
        BUNDLE,
    )
    early, late = map(int, out.split())
    assert late < 1.05 * early


@pytest.mark.parametrize("threads", [1, 2])
def test_photos_given_before_their_source_fails_are_still_captioned(threads):
    def photos():
        yield from pictures(7)
        raise OSError("the camera is gone")

    with gla.Captioner(BUNDLE, "cpu", batch_size=2, threads=threads) as captioner:
        stream = captioner.caption_iter(photos())
        assert texts(itertools.islice(stream, 7)) == texts(captioner.caption(pictures(7)))
        with pytest.raises(OSError, match="the camera is gone"):
            next(stream)


def test_a_stream_that_goes_on_in_a_forked_child_raises_and_does_not_hang():
    out, _ = run_python(
        """
        import itertools, os, signal, sys, numpy, gla
        captioner = gla.Captioner(sys.argv[1], "cpu", batch_size=1, threads=2)
        next(stream := captioner.caption_iter(itertools.repeat(numpy.zeros((9, 9), "uint8"))))
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        signal.alarm(120)
        try:
            list(stream)
        except gla.GlaError as error:
            print(error)
        """,
        BUNDLE,
    )
    assert "cannot be used across fork" in out
