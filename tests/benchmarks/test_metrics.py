from contextlib import closing

import numpy as np
import pytest

from gla import GlaError
from gla.benchmarks.quality import java_tools, metrics
from gla.benchmarks.quality.java_tools import Meteor, tokenize
from gla.benchmarks.quality.metrics import score
from tests.support.captions import quick_meteor  # noqa: F401

REFERENCES = [
    ["A man rides a brown horse.", "Someone on horseback, next to a fence"],
    ["Two cats sleep on the sofa", "the kittens are sleeping (on a couch)"],
    ["A red bus stops at the corner."],
    ["A dog's ball lies in the grass", "a dog plays with a ball", "The café's dog!"],
]
CAPTIONS = ["a man riding a horse beside a fence", "a cat", "a red bus stops at the corner", ""]


@pytest.mark.slow
def test_scores_are_those_of_pycocoevalcaps_own_wrappers():
    from pycocoevalcap.eval import Bleu, Cider, Meteor, PTBTokenizer, Rouge

    captions = [*CAPTIONS[:3], "a dog is playing"]
    texts = [
        PTBTokenizer().tokenize({i: [{"caption": c} for c in each] for i, each in enumerate(part)})
        for part in (REFERENCES, [[caption] for caption in captions])
    ]
    expected = [scorer().compute_score(*texts)[0] for scorer in (Bleu, Meteor, Rouge, Cider)]
    (found,) = score(REFERENCES, [captions])
    np.testing.assert_allclose(found.values, 100 * np.hstack(expected), rtol=1e-9)


@pytest.mark.usefixtures("quick_meteor")
def test_a_resample_scores_as_its_photos_would(monkeypatch):
    draw = [0, 0, 2, 2]
    counts = np.array([[1, 1, 1, 1], np.bincount(draw, minlength=4), [0, 0, 0, 4]])
    monkeypatch.setattr(metrics, "_resampled_sums", lambda rows: counts @ rows)
    (whole,) = score(REFERENCES, [CAPTIONS])
    (drawn,) = score([REFERENCES[i] for i in draw], [[CAPTIONS[i] for i in draw]])
    np.testing.assert_allclose(whole.resampled[0], whole.values)
    np.testing.assert_allclose(whole.resampled[1, :-1], drawn.values[:-1])
    assert whole.resampled[1, -1] == pytest.approx(whole.cider[draw].mean())
    np.testing.assert_allclose(whole.resampled[2], 0, atol=1e-6)  # the empty caption


def test_intervals_are_as_wide_as_the_standard_error_says_and_differences_are_paired():
    photos = np.random.default_rng(1).normal(size=(400, 7))

    def mean_of(rows):
        return metrics.Estimate(rows.mean(0), metrics._resampled_sums(rows) / len(rows))

    low, high = mean_of(photos).intervals()["CIDEr"]
    assert high - low == pytest.approx(2 * 1.96 * photos[:, -1].std() / 20, rel=0.1)
    assert (mean_of(photos + 1) - mean_of(photos)).intervals()["CIDEr"] == pytest.approx([1, 1])


def test_no_text_moves_another_to_the_wrong_photo():
    breaks = ["\n", "\r", "\r\n", "\x0b", "\x0c", "\x85", "\u2028", "\u2029", "\t", "\xa0"]
    odd = ["", "<b", "c> d", "<!--", "-->", "\ud800", "\0", "\U0001f600", "1", "1/2", ""]
    texts = [f"A{mark}Café." for mark in breaks] + [t for text in odd for t in (text, "dog")]
    tokens = tokenize([*texts, ""])
    assert tokens[: len(breaks)] == ["a café"] * len(breaks)
    assert tokens[len(breaks) + 1 :: 2] == ["dog"] * len(odd)


@pytest.mark.usefixtures("quick_meteor")
def test_meteor_is_not_misled_by_its_separator_or_the_locale(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    with closing(Meteor()) as meteor:
        clean = meteor.counts("a dog runs", ["a dog sits"])
        assert (meteor.counts("a ||| dog runs", ["a dog ||| sits"]) == clean).all()
        pairs = [meteor.counts("кот", [reference]) for reference in ("кот", "пёс")]
        assert meteor.scores(np.array(pairs))[0].tolist() == [1, 0]


def test_a_java_that_dies_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(java_tools, "_JAVA_FLAGS", ("-Xmx1k",))
    with pytest.raises(GlaError, match=r"tokenizer \(.*heap"):
        tokenize(["a dog"])
    with pytest.raises(GlaError, match=r"METEOR \(.*check that"), closing(Meteor()) as meteor:
        meteor.counts("a dog", ["a dog"])
