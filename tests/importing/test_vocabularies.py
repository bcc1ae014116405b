import json
import logging

import pytest

from gla import CheckpointError
from gla.core.vocabulary import Vocabulary
from gla.importing.vocabularies import SpecialTokens, read_vocabulary

WORDS = ["a", "<end>", "2", "café", "start", "hot dog", "<pad>", "words", "END", "<start>"]
EXPECTED = Vocabulary(tuple(WORDS), start=9, end=1, banned=(6, 9))
INDICES = {word: WORDS.index(word) for word in sorted(WORDS)}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, size=10, name="words.txt", **specials):
        if not isinstance(content, str | bytes):
            content, name = json.dumps(content), "words.json"
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_vocabulary(tmp_path / name, size, SpecialTokens(**specials))

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(WORDS),
        "\ufeff" + "\r\n".join(WORDS) + "\r\n\r\n",
        "\n" + " \n\n\t".join(WORDS),
        json.dumps(INDICES),
        WORDS,
        INDICES,
        {word: str(index) for word, index in INDICES.items()},
        {word: float(index) for word, index in INDICES.items()},
        {index: word for word, index in INDICES.items()},
        {"words": WORDS, "start": 9, "end": 1, "banned": [6, 9]},
    ],
)
def test_every_form_gives_the_same_vocabulary(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize("given", [WORDS, INDICES, EXPECTED])
def test_python_objects_do_too(given):
    assert read_vocabulary(given, 10, SpecialTokens()) == EXPECTED


@pytest.mark.parametrize(
    ("words", "options", "start", "end", "banned"),
    [
        ("x <s> </s>", {}, 1, 2, (1,)),
        ("[PAD] [unused0] [UNK] [CLS] [SEP] x", {}, 3, 4, (0, 1, 2, 3)),
        ("<SOS> <EOS> <num> x", {}, 0, 1, (0,)),
        ("PAD SOS EOS UNK pad stop", {}, 1, 2, (0, 1, 3)),
        ("x endseq startseq", {}, 2, 1, (2,)),
        ("x ^ $ ?", {"start_token": "^", "end_token": 2, "ban": ["?"]}, 1, 2, (1, 3)),
        ("x <eos> <unk>", {"start_token": "<eos>", "allow": ["<unk>"]}, 1, 1, ()),
        ("x <pad> <s> </s>", {"end_token": "<pad>"}, 2, 1, (2, 3)),
    ],
)
def test_special_tokens(read, words, options, start, end, banned):
    found = read(words.replace(" ", "\n"), len(words.split()), **options)
    assert (found.start, found.end, found.banned) == (start, end, banned)


def test_an_index_with_no_word(read):
    padded = Vocabulary(("", "<s>", "</s>", "x"), 1, 2, (0, 1))
    assert read({"<s>": 1, "</s>": 2, "x": 3}, 4) == padded
    assert read("\n<s>\n</s>\nx\n", 4) == padded
    numbered = read({"1": "x"}, 3, start_token=2, end_token=0)
    assert numbered == Vocabulary(("", "x", ""), 2, 0, (2,))


def test_a_repeated_word_keeps_both_places_with_a_warning(read, caplog):
    with caplog.at_level(logging.WARNING, "gla"):
        assert read("<s>\n</s>\nx\nx\ny", 5).words[2:] == ("x", "x", "y")
    assert "'x' has several indices" in caplog.text


def test_word_pieces_get_a_warning(read, caplog):
    read("<s>\n</s>\nsurf\n##ing", 4)
    assert "word pieces" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n".join(WORDS[:-2]), {}, "8 words, but the decoder has 10; .* that your code adds"),
        ("\n".join(["word", *WORDS]), {}, "11 words, but the decoder has 10; .* heading"),
        ("\n".join([*WORDS, "a"]), {}, "11 words, .* each once"),
        ("", {}, "0 words"),
        ("<s> 0\n</s> 1\na 2", {}, "'<s> 0' have two columns"),
        ("\n".join(WORDS).encode("utf-16"), {}, "save it as UTF-8"),
        (b"\x80\x04", {"name": "vocab.pkl"}, "no pickled vocabulary"),
        (INDICES | {"b": 0}, {}, "'b' has the index 0, but each word needs one of its own"),
        (INDICES | {"a": 10}, {}, "'a' has the index 10, but .* from 0 to 9"),
        (INDICES | {"a": -1}, {}, "'a' has the index -1"),
        ({w: i for w, i in INDICES.items() if i != 3}, {}, "index 3 has none"),
        (INDICES | {"a": 0.5}, {}, "the entry 'a' is 0.5"),
        ([*WORDS[:-1], None], {}, "a vocabulary is a list of words"),
        ({"word2idx": INDICES, "size": 10}, {}, "the entry 'word2idx' is .*; a vocabulary is a"),
        (7, {}, "it is 7"),
        ([*WORDS[:-1], "^"], {}, r"start token has no usual name.* --start-token .* '\^' \(9\)"),
        (["<eos>", *WORDS[1:]], {}, r"end token could be any of '<eos>' \(0\), '<end>' \(1\)"),
        (WORDS, {"end_token": "<eos>"}, "has no token '<eos>'"),
        (WORDS, {"ban": [10]}, "has no token 10"),
        (WORDS, {"ban": range(10)}, "only special tokens"),
    ],
)
def test_the_cause_is_named(read, content, options, message):
    with pytest.raises(CheckpointError, match=message):
        read(content, **options)
