"""libgla reads search options, a bundle's defaults and typed words as Python does."""

import json

import pytest

from tests.capi.binding import Captioner, Refusal, assert_same, ffi, library, options_of
from tests.capi.bundles import edit_vocabulary
from tests.capi.test_captions import in_python
from tests.support.every_option import EVERY_OPTION, PHOTOS, bundle_with_defaults, expected_texts
from tests.support.stored import BUNDLE
from tests.support.typed_words import BANS, PREFIXES, REFUSED, WORDS

pytestmark = pytest.mark.usefixtures("release")
PLAIN = {"beam_size": 3, "min_length": 1, "max_length": 20, "n_best": 0, "length_penalty": 0}


def texts(results):
    return [[caption.text for caption in result.captions] for result in results]


@pytest.fixture
def multilingual(bundle_copy):
    unused = range(3 + len(WORDS), 43)
    words = ["<start>", "<end>", "<unk>", *WORDS, *map(str, unused)]
    edit_vocabulary(bundle_copy, words=words, banned=[0, 2, *unused])
    with Captioner(bundle_copy) as captioner:
        yield captioner


def test_every_option_arrives_from_the_call_and_from_the_bundle(captioner, tmp_path):
    assert texts(captioner.caption(PHOTOS, **EVERY_OPTION)) == expected_texts()
    with Captioner(bundle_with_defaults(tmp_path / "tuned", EVERY_OPTION)) as tuned:
        assert texts(tuned.caption(PHOTOS)) == expected_texts()
        assert texts(tuned.caption_with(PHOTOS, ffi.NULL)) == expected_texts()
        off = PLAIN | {"no_repeat_ngram_size": 0, "prefix": "", "banned_words": []}
        assert tuned.caption(PHOTOS, **off) == captioner.caption(PHOTOS)
        small = {"beam_size": 2, "max_length": 3}
        yielding = EVERY_OPTION | small | {"min_length": 3, "n_best": 2}
        assert tuned.caption(PHOTOS, **small) == captioner.caption(PHOTOS, **yielding)


@pytest.mark.parametrize("size", [40, ffi.sizeof("gla_call_options")], ids=["first header", "now"])
def test_init_sets_the_first_headers_options_and_leaves_the_rest_to_the_bundle(
    captioner, tmp_path, size
):
    options = ffi.new("gla_call_options*")
    assert library().gla_call_options_init(options, size) == 0
    with Captioner(bundle_with_defaults(tmp_path / "tuned", EVERY_OPTION)) as tuned:
        found = tuned.caption_with(PHOTOS, options)
    assert found == captioner.caption(PHOTOS, **EVERY_OPTION | PLAIN)


def test_prefixes_are_matched_as_in_python(multilingual):
    for prefix, expected in PREFIXES.items():
        count = len(expected.split())
        (result,) = multilingual.caption(PHOTOS[:1], prefix=prefix)
        assert list(result.captions[0].words[:count]) == expected.split()


def test_bans_are_matched_as_in_python(multilingual):
    for bans, expected in BANS.items():
        allowed = len(WORDS) - len(expected)
        options = {"no_repeat_ngram_size": 1, "min_length": allowed, "banned_words": bans}
        (result,) = multilingual.caption(PHOTOS[:1], **options)
        assert set(result.captions[0].words) == set(WORDS) - expected


def test_an_owners_spelling_is_found_however_it_is_typed_as_in_python(bundle_copy):
    words = json.loads((BUNDLE / "vocabulary.json").read_text())["words"]
    edit_vocabulary(bundle_copy, words=[*words[:-3], "Zoomer", "X-200", "AT&T"])
    typed = ["zoomer\u2122 x-200, at&t", "Zoo\u00admer\u2120 X\u2010200\ufe0f AT&T\u00ae"]
    every_word = {"no_repeat_ngram_size": 1, "min_length": 37, "max_length": 50}
    with Captioner(bundle_copy) as captioner:
        for prefix in typed:
            found = captioner.caption(PHOTOS[:1], prefix=prefix)
            assert found[0].captions[0].words[:3] == ("Zoomer", "X-200", "AT&T")
            assert_same(found, in_python(bundle_copy, PHOTOS[:1], prefix=prefix))
        for bans in (["ZOOMER", "x 200", "at&t"], *(text.split() for text in typed)):
            options = {"banned_words": bans, **every_word}
            found = captioner.caption(PHOTOS[:1], **options)
            assert set(found[0].captions[0].words) == set(words[3:-3])
            assert_same(found, in_python(bundle_copy, PHOTOS[:1], **options))


def test_what_the_model_cannot_honour_is_refused_as_in_python(multilingual):
    for options, message in REFUSED:
        with pytest.raises(Refusal, match=f"GLA_INVALID_ARGUMENT: .*{message}"):
            multilingual.caption(PHOTOS[:1], **options)


def test_words_that_are_not_utf8_or_are_null_are_refused():
    with Captioner(BUNDLE) as captioner:
        for options in ({"prefix": "caf\udce9"}, {"banned_words": ["\udcff"]}):
            with pytest.raises(Refusal, match=r"GLA_INVALID_ARGUMENT: .* must be UTF-8"):
                captioner.caption(PHOTOS[:1], **options)
        for words in (ffi.NULL, ffi.new("char*[]", 1)):
            options = options_of("gla_call_options", banned_words=words, banned_word_count=1)
            with pytest.raises(Refusal, match=r"GLA_INVALID_ARGUMENT: banned_words .* is NULL"):
                captioner.caption_with(PHOTOS[:1], options)
