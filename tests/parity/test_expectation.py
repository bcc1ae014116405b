import itertools

import pytest
import torch

from gla import ParityError
from gla.core.search import SearchOptions
from gla.importing.expected_captions import Expected
from gla.importing.own_encoder import OwnEncoder
from gla.model.beam_search import beam_search
from gla.model.checkpoint import LoadedModel
from gla.parity.expectation import USUAL_BEAMS, Expectation
from tests.support.own_models import seeded_stripes
from tests.support.pictures import encoded, picture
from tests.support.tiny import make_decoder

SEARCHES = [SearchOptions(beam, max_length=6) for beam in USUAL_BEAMS]


@pytest.fixture(scope="module")
def encoder():
    return OwnEncoder(seeded_stripes())


@pytest.fixture
def captions_of(encoder, tmp_path):
    @torch.no_grad()
    def caption(decoder, vocabulary, search=SEARCHES[0], count=6, scored=False):
        for seed in range(count):
            (path := tmp_path / f"{seed}.png").write_bytes(
                encoded(photo := picture(seed, (16, 16)))
            )
            features, mask, *_ = encoder(torch.tensor(photo)[None])
            ((best, *_),) = beam_search(decoder, vocabulary, features, mask, search)
            text = " ".join(vocabulary.words[token] for token in best.tokens)
            yield Expected(path, text, best.score if scored else None)

    return lambda *arguments, **options: list(caption(*arguments, **options))


def model(**variant):
    """Its widths are equal, so that many tensors have one shape."""
    decoder, vocabulary = make_decoder(widths=(16, 16, 16, 16), **variant)
    decoder.output.bias.data[vocabulary.end] -= 2.5  # for longer captions
    return decoder, vocabulary


def check(captions, encoder, decoder, vocabulary, searches=SEARCHES[:1]):
    return Expectation(LoadedModel(encoder, decoder, vocabulary), captions).check(searches)


def exchange(decoder, first, second):
    a, b = decoder.get_parameter(first), decoder.get_parameter(second)
    a.data, b.data = b.data, a.data


SHAPES = {name: weight.shape for name, weight in model()[0].named_parameters()}
PAIRS = [
    (a, b)
    for a, b in itertools.combinations(SHAPES, 2)
    if SHAPES[a] == SHAPES[b] and {a[5:], b[5:], a[:5] == b[:5]} != {".bias_ih", ".bias_hh", True}
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_exchanging_two_tensors_of_one_shape_fails(captions_of, encoder, first, second):
    decoder, vocabulary = model()
    captions = captions_of(decoder, vocabulary)
    exchange(decoder, first, second)
    with pytest.raises(
        ParityError, match=r"expected-captions stage.* all are met with .* exchanged"
    ):
        check(captions, encoder, decoder, vocabulary)


def test_greedy_captions_pass_as_users_print_them(captions_of, encoder):
    decoder, vocabulary = model()
    captions = [
        caption._replace(text=f"<start> {caption.text.capitalize()}. <end> <pad>")
        for caption in captions_of(decoder, vocabulary, SEARCHES[1], scored=True)
    ]
    assert check(captions, encoder, decoder, vocabulary, SEARCHES) == {
        "captions": 6,
        "scores": 6,
        "beam_size": 1,
        "unseen_exchanges": [],
    }


def test_an_exchange_that_words_cannot_show_is_reported_and_scores_show_it(
    captions_of, encoder, caplog
):
    decoder, vocabulary = model()
    decoder.lstm2.bias_ih.data = decoder.lstm1.bias_ih + 0.003
    captions = (captions_of(decoder, vocabulary, scored=scored) for scored in (False, True))
    results = [check(each, encoder, decoder, vocabulary)["unseen_exchanges"] for each in captions]
    assert results == [["lstm1.bias_ih and lstm2.bias_ih"], []]
    assert "also met with lstm1.bias_ih and lstm2.bias_ih exchanged" in caplog.text


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ({"attends_to": "local"}, "with --attends-to local"),
        ({"image_in_candidate": False}, "with --no-image-in-candidate"),
    ],
)
def test_a_forgotten_variant_is_named(captions_of, encoder, theirs, message):
    with pytest.raises(ParityError, match=message):
        check(captions_of(*model(**theirs)), encoder, *model())


def test_other_causes_are_named(captions_of, encoder):
    decoder, vocabulary = model()
    first, *rest = right = captions_of(decoder, vocabulary, scored=True)
    shorter = captions_of(decoder, vocabulary, SearchOptions(max_length=3))
    for captions, message in (
        ([*rest, first._replace(text=first.text + " w1")], "1 of 6 differ .* 0.png: expected"),
        ([first._replace(score=first.score - 0.1), *rest], "the words are equal, but"),
        ([first._replace(text="w1 <unk>")], "never writes '<unk>' unless it is given to --allow"),
        ([first._replace(text="w2 w1"), *rest], "check the name map.* 16 x 16 RGB PNG files"),
        (shorter, "all are met with --expect-max-length 3"),
    ):
        with pytest.raises(ParityError, match=message):
            check(captions, encoder, decoder, vocabulary)
    decoder.lstm2.weight_ih.data = decoder.lstm2.weight_ih.roll(16, dims=1)
    with pytest.raises(ParityError, match="all are met with --context-first"):
        check(right, encoder, decoder, vocabulary)
