"""A fine-tuned model's new words keep their owner's spelling."""

from dataclasses import replace

import pytest

from gla.core.search import SearchOptions
from gla.core.vocabulary import Vocabulary
from gla.core.words import Speller, split_words

KNOWN = Vocabulary.with_specials("a the on bed red t shirt x 200 dog's".split())  # noqa: SIM905


def spelt(*captions, vocabulary=KNOWN):
    speller = Speller(vocabulary, captions)
    return [" ".join(speller.words(caption)) for caption in captions]


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A red Zoomer X-200, on the BED.", "a red Zoomer X-200 on the bed"),
        ('The "iZorb\u2122" (v2.0) on a <zorb>', "the iZorb v2.0 on a zorb"),
        ("A H&M T-shirt--the dog\u2019s...Müsli", "a H&M t shirt the dog's Müsli"),
        ("The <END> - a bed/shirt", "the END a bed shirt"),
    ],
)
def test_new_words_are_spelt_as_written_and_known_ones_as_the_model_has_them(caption, words):
    assert spelt(caption) == [words]
    assert split_words(words) == split_words(caption)


def test_a_new_word_has_one_spelling_which_a_first_words_capital_does_not_decide():
    assert spelt("Zorb", "Zorb", "a zorb") == ["zorb", "zorb", "a zorb"]
    assert spelt("a x_200", "a X-200", "a X-200") == ["a X-200"] * 3


def test_later_tuning_and_search_options_find_the_spelt_words():
    tuned = replace(KNOWN, words=(*KNOWN.words, "Zoomer", "X-200"))
    assert spelt("a ZOOMER x-200", vocabulary=tuned) == ["a Zoomer X-200"]
    new = (len(KNOWN), len(KNOWN) + 1)
    assert SearchOptions(prefix="zoomer\u2122 x-200,").tokenised(tuned).prefix == new
    assert SearchOptions(banned_words=["ZOOMER", "x 200"]).tokenised(tuned).banned == new
