"""The real models' files. tools/ship_model.py writes them again."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

import gla
from gla.core.files import sha256_of_file
from gla.core.pins import PINS
from gla.core.shipped import MODEL_NAMES, model_folder, shipped_checkpoint
from gla.photos.finding import sample_photos
from gla.zoo.building import filled_graphs
from gla.zoo.choosing import FORMER_DEFAULT
from gla.zoo.recipe import REFERENCE, Recipe
from gla.zoo.reference import PHOTO, Reference
from tests.support.stored import ROOT

each_model = pytest.mark.parametrize("name", MODEL_NAMES)


@pytest.fixture
def shared_cache(monkeypatch):
    monkeypatch.setenv("GLA_CACHE_DIR", str(ROOT / "build" / "test-cache"))


def size_of(files):
    return sum(file.stat().st_size for file in files)


@each_model
def test_the_recipe_is_of_the_shipped_checkpoint_and_the_pinned_weights(name):
    recipe = Recipe.read(model_folder(name))
    assert len(recipe.files) == len(list(model_folder(name).glob("*/*"))) - 1
    assert recipe.downloads
    for wanted in recipe.downloads:
        assert wanted.revision == PINS[wanted.network].revision


def test_the_shipped_files_stay_small():
    assert all(size_of(shipped_checkpoint(name).iterdir()) <= 20e6 for name in MODEL_NAMES)
    assert size_of([PHOTO, *PHOTO.parent.glob("*/recipe/*")]) < 2e6


@each_model
def test_the_model_card_is_of_the_shipped_weights(name):
    weights = shipped_checkpoint(name) / "decoder.safetensors"
    assert sha256_of_file(weights) in (ROOT / "docs" / "model-card.md").read_text()


def test_the_former_default_still_ships():
    assert FORMER_DEFAULT.model in MODEL_NAMES  # or the first release's jobs could not resume


@pytest.mark.slow
@each_model
def test_the_recipe_gives_what_gla_export_would_write(name, shared_cache):
    from gla.export.graphs import optimise
    from gla.model.checkpoint import LoadedModel, load_checkpoint
    from tools.ship_model import manifest_fields, reference_outputs, traced_graphs

    stale = f"run tools/ship_model.py {name}"
    folder, model = model_folder(name), LoadedModel.of(load_checkpoint(shipped_checkpoint(name)))
    recipe = Recipe.read(folder)
    manifest = json.loads(json.dumps(manifest_fields(model)))
    assert recipe.manifest | {"tools": None} == manifest | {"tools": None}, stale
    for found, now in zip(
        Reference.read(folder / REFERENCE), reference_outputs(model), strict=True
    ):
        np.testing.assert_allclose(found, now, atol=1e-3, err_msg=stale)

    filled = filled_graphs(folder, recipe)
    for file, traced in traced_graphs(model).items():
        found, now = filled.pop(file).graph, optimise(traced).graph
        for part in ("input", "output", "node"):
            is_same = getattr(found, part) == getattr(now, part)  # too long for pytest to compare
            assert is_same, f"{file} has another {part}; {stale}"
        for one, other in zip(found.initializer, now.initializer, strict=True):
            assert one.name == other.name, stale
            if one != other:  # a constant that another CPU rounded otherwise
                values = map(numpy_helper.to_array, (one, other))
                np.testing.assert_allclose(*values, rtol=1e-5, atol=1e-6, err_msg=stale)


@pytest.mark.slow
@each_model
def test_a_first_run_captions_real_photos(name, shared_cache):
    photos = {path.stem: path for path in sample_photos()}
    subjects = {"chelsea": "cat", "coffee": "cup", "motorcycle_left": "motorcycle"}
    captioner = gla.Captioner(device="cpu", model=name)
    assert captioner.backend.precision == "int8"
    for photo, subject in subjects.items():
        caption = captioner.caption(photos[photo])
        assert subject in caption.words
        assert subject in [found.label for found in caption.objects]
        assert not caption.cut_off
