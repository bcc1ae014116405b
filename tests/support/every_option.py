"""A value other than the default for every search option, and what the tiny bundle then says."""

import functools
import json
import shutil

import gla
from gla.core.search import OPTION_NAMES
from tests.support.captioning import reseal
from tests.support.pictures import encoded, pictures
from tests.support.stored import BUNDLE

EVERY_OPTION = {
    "beam_size": 6,
    "min_length": 5,
    "max_length": 12,
    "length_penalty": 1.5,
    "n_best": 4,
    "no_repeat_ngram_size": 2,
    "prefix": "W7, w3",
    "banned_words": [f"W{number}" for number in range(10, 50)],  # the model lacks the last ten
}
PHOTOS = pictures(6, (48, 48))


def texts_of(captions):
    return [[each.text for each in (best, *best.alternatives)] for best in captions]


@functools.cache
def expected_texts():
    """Each photo's captions, best first. They differ if any one option is lost."""
    assert tuple(EVERY_OPTION) == OPTION_NAMES
    with gla.Captioner(BUNDLE, "cpu") as captioner:
        expected = texts_of(captioner.caption(PHOTOS, **EVERY_OPTION))
        for name in OPTION_NAMES:
            others = EVERY_OPTION | {name: 4 if name == "beam_size" else None}
            assert texts_of(captioner.caption(PHOTOS, **others)) != expected, name
    return expected


def bundle_with_defaults(folder, defaults):
    return reseal(shutil.copytree(BUNDLE, folder), search_defaults=defaults)


def as_flags(options):
    short = {"beam_size": "beam", "banned_words": "ban"}
    return [
        f"--{short.get(name, name.replace('_', '-'))}={value}"
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]


def save_all_photos(folder):
    paths = [folder / f"{number}.png" for number in range(len(PHOTOS))]
    for path, photo in zip(paths, PHOTOS, strict=True):
        path.write_bytes(encoded(photo))
    return paths


def texts_of_details(jsonl):
    records = map(json.loads, jsonl.splitlines())
    return [[each["caption"] for each in (best, *best["alternatives"])] for best in records]
