"""A shipped model's bundle, from its recipe, its checkpoint and the pretrained weights."""

import gzip
import tempfile
from pathlib import Path
from typing import IO, Any

import onnx
from numpy.typing import NDArray
from safetensors.numpy import save

from gla.bundle import manifest as names
from gla.bundle.manifest import GRAPHS, Manifest
from gla.bundle.probe import Probe
from gla.bundle.reader import open_bundle
from gla.bundle.writer import seal
from gla.core.files import read_json
from gla.core.folded import DecoderShape
from gla.core.stored_weights import read_weights
from gla.core.vocabulary import Vocabulary
from gla.errors import CheckpointError
from gla.export.fold import fold_state
from gla.export.int8.calibration import Calibration
from gla.export.precision import float_graphs, rounding_tools, write_rounded
from gla.parity.layers.files import Graphs
from gla.photos.pixels import load_pixels
from gla.zoo import recipe as files
from gla.zoo.download import fetch
from gla.zoo.recipe import Recipe, source_name
from gla.zoo.reference import PHOTO, Reference, check_layers
from gla.zoo.weightless import Tensor, Weightless


def build_bundle(model: Path, folder: Path, precision: str, *, for_gpu: bool) -> None:
    """Fill the empty `folder`. Raises ParityError unless it then gives the reference outputs."""
    recipe, checkpoint = Recipe.read(model), model / files.CHECKPOINT_FOLDER
    calibration = Calibration.from_bytes((model / files.CALIBRATION).read_bytes())
    with tempfile.TemporaryFile(dir=folder) as scratch:
        # Only int8 can leave the fp32 weights on disk: in other precisions a graph holds them all.
        aside = scratch if precision == "int8" else None
        graphs = float_graphs(filled_graphs(model, recipe, aside), precision)
        write_rounded(folder, graphs, precision, calibration, for_gpu=for_gpu)

        config = read_json(checkpoint / "config.json", CheckpointError)["decoder"]
        state = read_weights(checkpoint / "decoder.safetensors")
        weights = fold_state(state, precision, image_in_candidate=config["image_in_candidate"])
        (folder / names.DECODER_WEIGHTS).write_bytes(save(weights))
        vocabulary = Vocabulary.read(checkpoint / "vocabulary.json", CheckpointError)
        vocabulary.write(folder / names.VOCABULARY)

        reference, fields = Reference.read(model / files.REFERENCE), recipe.manifest
        pixels = load_pixels(PHOTO, fields["image_size"]).square
        Probe(pixels[None], reference.features[None], reference.mask[None]).write(folder)
        fields["decoder"] = DecoderShape(**fields["decoder"])
        fields["tools"] |= rounding_tools()
        seal(folder, Manifest(precision=precision, **fields))
        reference.check(bundle := open_bundle(folder))
        check_layers(bundle, graphs, state, config["image_in_candidate"])


def filled_graphs(model: Path, recipe: Recipe, scratch: IO[bytes] | None = None) -> Graphs:
    """The fp32 graphs that gla-export would trace. The encoder's matrices may go to `scratch`."""
    sources: dict[str, NDArray[Any]] = checkpoint_tensors(model / files.CHECKPOINT_FOLDER)
    for wanted in recipe.downloads:
        data = fetch(wanted)
        sources |= {source_name(wanted.network, t): data[at:] for t, at in wanted.offsets.items()}
    graphs = {}
    for name in GRAPHS:
        parts = (gzip.decompress((model / file).read_bytes()) for file in files.graph_files(name))
        weightless = Weightless(*map(onnx.load_from_string, parts))
        graphs[name] = weightless.filled(sources, scratch if name == names.ENCODER else None)
    return graphs


def checkpoint_tensors(checkpoint: Path) -> dict[str, Tensor]:
    return {
        source_name(file.name, name): tensor
        for file in sorted(checkpoint.glob("*.safetensors"))
        for name, tensor in read_weights(file).items()
    }
