"""A shipped model's bundle, from its recipe, its checkpoint and the pretrained weights."""

import gzip
import math
import tempfile
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import save

from gla.bundle import manifest as names
from gla.bundle.manifest import Manifest
from gla.bundle.probe import Probe
from gla.bundle.writer import seal
from gla.core.files import read_json
from gla.core.stored_weights import read_weights
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError
from gla.export.fold import fold_state
from gla.export.int8.calibration import Calibration
from gla.export.precision import write_graphs
from gla.photos.pixels import load_pixels
from gla.runtime.onnx_session import import_onnxruntime
from gla.version import VERSION
from gla.zoo.download import fetch
from gla.zoo.recipe import (
    CALIBRATION,
    CHECKPOINT_FOLDER,
    REFERENCE,
    Recipe,
    graph_files,
    source_name,
)
from gla.zoo.reference import PHOTO, Reference, check_layers
from gla.zoo.weightless import Tensor, Weightless

GRAPHS = (names.ENCODER, names.DECODER_PREPARE, names.DECODER_STEP)


def build_bundle(model: Path, folder: Path, precision: str, *, for_gpu: bool) -> None:
    """Fill the empty `folder`. Raises ParityError unless it then gives the reference outputs."""
    # Only int8 can leave the fp32 weights on disk: in other precisions the graph holds them all.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        _build(model, folder, precision, for_gpu, scratch if precision == "int8" else None)


def _build(
    model: Path, folder: Path, precision: str, for_gpu: bool, scratch: IO[bytes] | None
) -> None:
    recipe, checkpoint = Recipe.read(model), model / CHECKPOINT_FOLDER
    calibration = Calibration.from_bytes((model / CALIBRATION).read_bytes())
    graphs = write_graphs(
        folder, filled_graphs(model, recipe, scratch), precision, calibration, for_gpu=for_gpu
    )

    config = read_json(checkpoint / "config.json", CheckpointError)["decoder"]
    state = read_weights(checkpoint / "decoder.safetensors")
    weights = fold_state(state, precision, image_in_candidate=config["image_in_candidate"])
    (folder / names.DECODER_WEIGHTS).write_bytes(save(weights))
    Vocabulary.read(checkpoint / "vocabulary.json", CheckpointError).write(
        folder / names.VOCABULARY
    )

    reference = Reference.read(model / REFERENCE)
    pixels = load_pixels(PHOTO, recipe.manifest["image_size"]).square
    Probe(pixels[None], reference.features[None], reference.mask[None]).write(folder)

    tools = {
        "gla": VERSION,
        "onnx": onnx.__version__,
        "onnxruntime": import_onnxruntime().__version__,
    }
    fields = recipe.manifest | {
        "format_version": names.FORMAT_VERSION,
        "weight_layout": names.WEIGHT_LAYOUT,
        "precision": precision,
        "tools": recipe.manifest["tools"] | tools,
        "parity": [],
        "files": dict.fromkeys(names.CONTENTS, ""),
    }
    seal(folder, Manifest.from_json(fields))
    reference.check(folder, precision)
    check_layers(folder, graphs, state, config["image_in_candidate"])


def filled_graphs(
    model: Path, recipe: Recipe, scratch: IO[bytes] | None = None
) -> dict[str, onnx.ModelProto]:
    """The fp32 graphs that gla-export would trace. The encoder's matrices may go to `scratch`."""
    trained = checkpoint_tensors(model / CHECKPOINT_FOLDER)
    pretrained: dict[str, NDArray[np.uint8]] = {}  # each tensor's bytes, and those after it
    for wanted in recipe.downloads:
        data = fetch(wanted)
        pretrained |= {
            source_name(wanted.network, t): data[at:] for t, at in wanted.offsets.items()
        }

    def source(name: str, shape: tuple[int, ...]) -> Tensor:
        if name in trained:
            return trained[name]
        return np.frombuffer(pretrained[name].data, "<f4", math.prod(shape)).reshape(shape)

    return {
        name: _weightless(model, name).filled(source, scratch if name == names.ENCODER else None)
        for name in GRAPHS
    }


def checkpoint_tensors(checkpoint: Path) -> dict[str, Tensor]:
    return {
        source_name(file.name, name): tensor
        for file in sorted(checkpoint.glob("*.safetensors"))
        for name, tensor in read_weights(file).items()
    }


def _weightless(model: Path, graph: str) -> Weightless:
    files = (model / name for name in graph_files(graph))
    return Weightless(*(onnx.load_from_string(gzip.decompress(f.read_bytes())) for f in files))
