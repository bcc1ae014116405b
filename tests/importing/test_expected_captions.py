import itertools
import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms

from gla import GlaError, ParityError
from gla.core.search import SearchOptions
from gla.importing.expected_captions import Expected, read_expected
from gla.importing.own_encoder import OwnEncoder
from gla.model.beam_search import beam_search
from gla.parity.expectation import USUAL_BEAMS, Expectation
from tests.support.own_models import seeded_stripes
from tests.support.pictures import encoded, picture
from tests.support.tiny import make_decoder

SEARCHES = [SearchOptions(beam, max_length=6) for beam in USUAL_BEAMS]
RECORDS = [{"path": "in/cat_07.png", "caption": "a, b"}, {"path": "in/8.png", "caption": "é"}]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    for record in RECORDS:
        (tmp_path / record["path"]).touch()

    def write_and_read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return read_expected(tmp_path / name, tmp_path / "in")

    return write_and_read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("e.json", json.dumps(RECORDS, indent=1)),
        ("e.json", "\ufeff" + json.dumps({"cat_07.png": "a, b", "8.png": {"caption": "é"}})),
        ("e.json", '[{"image_id": 7, "caption": "a, b"}, {"image_id": 8, "caption": "é"}]'),
        ("e.json", "\n".join(map(json.dumps, RECORDS))),
        ("e.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        (
            "e.csv",
            '\ufeffpath,caption,score,error\r\nin/cat_07.png,"a, b",,\r\n8.png,é,,\r\n,,,\r\n',
        ),
        ("e.csv", "Caption;Image\na, b;in\\cat_07.png\né;8.png"),
        ("e.csv", 'Captions of Monday\n\nimage_id,caption\n7,"a, b"\n8,é'),
        ("e.txt", "7\ta, b\n8\té"),
        ("e.tsv", '"cat_07.png"\t"a, b"\n"8.png"\t"é"'),
        ("e.txt", "in/cat_07.png\ta, b\n\nin/8.png\té\nin/8.png\té\n"),
    ],
)
def test_every_form_gives_the_same_captions(read, tmp_path, name, text):
    assert read(name, text) == [Expected(tmp_path / r["path"], r["caption"], None) for r in RECORDS]


def test_scores_and_empty_captions_are_read_from_a_table_or_a_mapping(read, tmp_path):
    expected = [Expected(tmp_path / "in/8.png", "", -1e-5)]
    assert read("e.tsv", "8.png\t\t-1e-05") == expected
    assert read("e.csv", "Score,File,Caption\n-1e-05,8.png,") == expected
    given = {tmp_path / "in/8.png": {"caption": "", "score": -1e-5}}
    assert read_expected(given, None) == expected


def test_a_quote_between_tabs_is_part_of_the_caption(read):
    assert [e.text for e in read("e.tsv", '8.png\t" stop\ncat_07.png\ta')] == ['" stop', "a"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.txt", "\n", "holds no captions"),
        ("e.json", "{}", "holds no captions"),
        ("e.txt", "a cat\n", "line 1 lacks a photo"),
        ("e.json", '{"8.png": ["a cat", "one cat"]}', "a caption as one string"),
        ("e.jsonl", '{"path": "8.png", "error": "cut off"}', "line 1 lacks"),
        ("e.jsonl", '{"path": "8.png"}\n{"path"', "line 2 is not valid JSON"),
        ("e.txt", "9.png\ta", "line 1: there is no photo 9.png"),
        ("e.json", '[{"image_id": 9, "caption": "a"}]', "0 photos under --photos have the image"),
        ("e.txt", "8.png\ta\n8.png\tb", "line 2: a second caption"),
        ("e.csv", "path,caption\n8.png,a, b", "put double quotes around a caption"),
        ("e.csv", "path;caption;score\n8.png;a;-1,5", "'-1,5' is no sum of log-probabilities"),
        ("e.txt", "8.png\ta\n" * 501, "the most is 500"),
    ],
    ids=lambda value: value[:20],
)
def test_the_cause_of_a_bad_file_is_named(read, name, text, message):
    with pytest.raises(GlaError, match=message):
        read(name, text)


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
    expectation = Expectation(captions_of(decoder, vocabulary), SEARCHES[:1])
    exchange(decoder, first, second)
    with pytest.raises(
        ParityError, match=r"expected-captions stage.* all are met with .* exchanged"
    ):
        expectation.check(encoder, decoder, vocabulary)


def test_greedy_captions_pass_as_users_print_them(captions_of, encoder):
    decoder, vocabulary = model()
    captions = [
        caption._replace(text=f"<start> {caption.text.capitalize()}. <end> <pad>")
        for caption in captions_of(decoder, vocabulary, SEARCHES[1], scored=True)
    ]
    assert Expectation(captions, SEARCHES).check(encoder, decoder, vocabulary) == {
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
    results = [
        Expectation(captions_of(decoder, vocabulary, scored=scored), SEARCHES[:1]).check(
            encoder, decoder, vocabulary
        )["unseen_exchanges"]
        for scored in (False, True)
    ]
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
        Expectation(captions_of(*model(**theirs)), SEARCHES[:1]).check(encoder, *model())


def swapping_red_and_blue():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")


@pytest.mark.parametrize(
    "ignored",
    [
        "colour profiles",
        "EXIF orientation",
        "EXIF orientation and colour profiles",
        "transparency",
    ],
)
def test_what_the_users_code_ignores_in_a_photo_is_named(captions_of, encoder, ignored):
    """The photos have an orientation and a profile; the user's code undid only some of that."""
    decoder, vocabulary = model()
    captions = captions_of(decoder, vocabulary, scored=True)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 3
    for caption in captions[2:]:
        with Image.open(caption.photo) as image:
            pixels = np.asarray(image)
        pixels = pixels if "orientation" in ignored else pixels[::-1, ::-1]
        pixels = pixels if "profiles" in ignored else pixels[..., ::-1]
        if ignored == "transparency":
            pixels = np.dstack([pixels, np.full_like(pixels[..., 0], 128)])
        stored = encoded(pixels.copy(), exif=exif, icc_profile=swapping_red_and_blue())
        caption.photo.write_bytes(stored)
    expectation = Expectation(captions, SEARCHES[:1])
    with pytest.raises(ParityError, match=f"all are met by ignoring {ignored}, as in 2.png"):
        expectation.check(encoder, decoder, vocabulary)

    decoder.output.bias.data = decoder.output.bias.flip(0)
    with pytest.raises(ParityError, match="check the name map"):
        expectation.check(encoder, decoder, vocabulary)


def test_other_causes_are_named(captions_of, encoder):
    decoder, vocabulary = model()
    first, *rest = right = captions_of(decoder, vocabulary, scored=True)
    shorter = captions_of(decoder, vocabulary, SearchOptions(max_length=3))
    for captions, message in (
        ([*rest, first._replace(text=first.text + " w1")], "1 of 6 differ .* 0.png: expected"),
        ([first._replace(score=first.score - 0.1), *rest], "the words are equal, but"),
        ([first._replace(text="w1 <unk>")], "never writes '<unk>' unless it is given to --allow"),
        (shorter, "all are met with --expect-max-length 3"),
    ):
        with pytest.raises(ParityError, match=message):
            Expectation(captions, SEARCHES[:1]).check(encoder, decoder, vocabulary)
    decoder.lstm2.weight_ih.data = decoder.lstm2.weight_ih.roll(16, dims=1)
    with pytest.raises(ParityError, match="all are met with --context-first"):
        Expectation(right, SEARCHES[:1]).check(encoder, decoder, vocabulary)
