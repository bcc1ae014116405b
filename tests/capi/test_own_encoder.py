"""A bundle of a user's own encoder needs none of their code."""

import pytest
import torch

from gla.core.search import SearchOptions
from gla.export import export
from gla.model.beam_search import beam_search
from tests.capi.builds import run
from tests.support.own_models import seeded_stripes
from tests.support.pictures import encoded, pictures
from tests.support.tiny import make_decoder


def without_boxes(found):
    return {name: found[name] for name in ("features", "mask")}


@pytest.mark.parametrize("change", [dict, without_boxes])
def test_c_gives_the_captions_of_the_users_modules(release, tmp_path, change):
    encoder, (decoder, vocabulary) = seeded_stripes(change), make_decoder()
    photos = pictures(5, (encoder.image_size,) * 2)
    paths = [tmp_path / f"{number}.png" for number in range(len(photos))]
    for path, photo in zip(paths, photos, strict=True):
        path.write_bytes(encoded(photo))
    options = {"encoder": encoder, "vocabulary": vocabulary, "photos": tmp_path}
    bundle = export(decoder, tmp_path / "bundle", **options)

    with torch.no_grad():
        found = encoder(torch.stack([torch.tensor(photo) for photo in photos]))
    beams = beam_search(decoder, vocabulary, found["features"], found["mask"], SearchOptions())
    expected = [" ".join(vocabulary.words[token] for token in beam[0].tokens) for beam in beams]
    assert len(set(expected)) > 1
    assert run(release / "gla_caption", bundle, *paths).stdout.splitlines() == expected
