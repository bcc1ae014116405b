import copy

import pytest

from gla.model.encoders.registry import load_encoder
from tests.support.frcnn import narrow_config, real_photos


@pytest.fixture(scope="package")
def photos():
    return real_photos(128)


@pytest.fixture(scope="package")
def narrow(tmp_path_factory):
    """Gives a new encoder of a kind, which the test may alter."""
    made = {}

    def make(kind="vgg16", **settings):
        key = (kind, *settings.items())
        if key not in made:
            config = narrow_config(tmp_path_factory.mktemp("frcnn"), kind, **settings)
            made[key] = load_encoder(config).requires_grad_(False)
        return copy.deepcopy(made[key])

    return make
