"""What a request may hold, and what it gets back."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tritonclient.utils import InferenceServerException

from tests.capi.triton.server import PROTOCOLS, in_python, texts, wait_until
from tests.support.every_option import EVERY_OPTION, PHOTOS, bundle_with_defaults, expected_texts
from tests.support.pictures import encoded
from tests.support.stored import BUNDLE, KEYWORD_BUNDLE

FILES = [encoded(photo) for photo in PHOTOS]
EVERY_PARAMETER = EVERY_OPTION | {"banned_words": ", ".join(EVERY_OPTION["banned_words"])}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def close_to(value):
    return pytest.approx(value, abs=1e-3)


def beams(answer):
    return [
        [best, *(other["caption"] for other in json.loads(details)["alternatives"])]
        for best, details in zip(texts(answer), texts(answer, "details"), strict=True)
    ]


@each_protocol
@pytest.mark.parametrize("bundle", [BUNDLE, KEYWORD_BUNDLE], ids=["plain", "keywords"])
def test_every_output_equals_pythons(server, load, tmp_path, protocol, bundle):
    def of_words(one):
        scores, confidence = close_to(list(one.word_scores)), close_to(one.confidence)
        return {"word_scores": scores, "cut_off": one.cut_off, "confidence": confidence}

    load(tmp_path.name, bundle=bundle)
    answer = server.ask(FILES, model=tmp_path.name, protocol=protocol)
    expected = in_python(FILES, bundle)
    assert texts(answer) == [caption.text for caption in expected]
    assert answer.as_numpy("score").tolist() == [[close_to(each.score)] for each in expected]
    assert any(caption.objects and caption.alternatives for caption in expected)
    for details, caption in zip(texts(answer, "details"), expected, strict=True):
        assert json.loads(details) == of_words(caption) | {
            "keywords": list(caption.keywords),
            "objects": [
                {"label": o.label, "score": close_to(o.score), "box": close_to(list(o.box))}
                for o in caption.objects
            ],
            "alternatives": [
                {"caption": other.text, "score": close_to(other.score), **of_words(other)}
                for other in caption.alternatives
            ],
        }


@each_protocol
def test_only_the_outputs_that_are_named_come_back(server, protocol):
    answer = server.ask(FILES[:1], outputs=["caption"], protocol=protocol)
    assert texts(answer) == [in_python(FILES[0]).text]
    assert (answer.as_numpy("score"), answer.as_numpy("details")) == (None, None)


@each_protocol
def test_every_search_option_is_a_parameter(server, protocol):
    assert beams(server.ask(FILES, EVERY_PARAMETER, protocol=protocol)) == expected_texts()


def test_a_bundles_defaults_apply_until_a_request_turns_them_off(server, load, tmp_path):
    bundle = bundle_with_defaults(tmp_path / "bundle", EVERY_OPTION)
    load("defaults", bundle=bundle)
    assert beams(server.ask(FILES, model="defaults")) == expected_texts()
    off = {"banned_words": "", "prefix": "", "length_penalty": 0}
    expected = in_python(FILES, bundle, **off | {"banned_words": []})
    assert texts(server.ask(FILES, off, "defaults")) == [caption.text for caption in expected]


@each_protocol
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("beams", 5),
        ("beam_size", "5"),
        ("beam_size", 2.5),
        ("beam_size", True),
        ("beam_size", 0),
        ("beam_size", 17),
        ("beam_size", 2**32 + 3),
        ("min_length", -32768),
        ("min_length", 21),
        ("max_length", 257),
        ("n_best", 4),
        ("no_repeat_ngram_size", -1),
        ("length_penalty", "1"),
        ("length_penalty", -32768.0),
        ("prefix", 7),
        ("prefix", "zebra"),
        ("banned_words", False),
        ("banned_words", "w3 w7"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(server, protocol, name, value):
    with pytest.raises(InferenceServerException, match=name) as refusal:
        server.ask(FILES[:1], {name: value}, protocol=protocol)
    assert refusal.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")


def test_a_photo_may_be_base64(server):
    files = [FILES[0] + bytes(padding) for padding in range(3)]
    as_text = [encode(file) for file in files for encode in (base64.b64encode, base64.encodebytes)]
    assert texts(server.ask(as_text)) == [in_python(FILES[0]).text] * 6


@each_protocol
@pytest.mark.parametrize("bad", [b"", b"text", b"no photo", b"=", FILES[0][:200]], ids=len)
def test_a_bad_photo_is_refused_by_its_place(server, protocol, bad):
    with pytest.raises(InferenceServerException, match=r"photo 1: \w") as refusal:
        server.ask([FILES[0], bad], protocol=protocol)
    assert refusal.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")


def test_requests_in_one_batch_keep_their_own_options_and_failures(server, load):
    good = [
        (FILES[:2], {}),
        (FILES[2:3], {}),
        (FILES[:1], {"max_length": 3}),
        (FILES[:1], {"max_length": 4}),
        (FILES[3:], {"max_length": 4, "prefix": "w7"}),
        (FILES[:1], {"max_length": 4, "prefix": "w3"}),
    ]
    bad = [
        ([FILES[0], b"no photo"], {}),
        (FILES[:1], {"beam_size": 17}),
        (FILES[:1], {"top_k": 1}),
    ]
    # Nothing runs until all have arrived.
    photos = sum(len(files) for files, _ in good + bad)
    waiting = f"preferred_batch_size: {photos} max_queue_delay_microseconds: 600000000"
    load("together", f"max_batch_size: {photos} dynamic_batching {{ {waiting} }}")
    with ThreadPoolExecutor(len(good + bad)) as pool:
        answers = [pool.submit(server.ask, *request, "together") for request in bad + good]

    for answer, message in zip(answers, ("photo 1", "beam_size", "top_k"), strict=False):
        assert message in str(answer.exception())
    for answer, (files, options) in zip(answers[len(bad) :], good, strict=True):
        assert texts(answer.result()) == [caption.text for caption in in_python(files, **options)]
    wait_until(lambda: server.metric("nv_inference_exec_count", "together"))
    assert server.metric("nv_inference_exec_count", "together") == 1
    assert server.metric("nv_inference_request_success", "together") == len(good)
    assert server.metric("nv_inference_request_failure", "together") == len(bad)
