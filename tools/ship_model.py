"""Write the recipe of a shipped model, from its checkpoint. CONTRIBUTING.md says when."""

import argparse
import gzip
import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import torch
from safetensors.numpy import load_file

from gla.bundle.manifest import ENCODER, GRAPHS
from gla.core.files import sha256_of_file
from gla.core.pins import WEIGHTS_FILE, Pin
from gla.core.search import SearchOptions
from gla.core.shipped import MODEL_NAMES, model_folder
from gla.export.exporter import manifest_of
from gla.export.graphs import optimise, trace_decoder, trace_encoder
from gla.export.int8.plan import calibrate
from gla.export.simplify import simplify
from gla.model.beam_search import beam_search
from gla.model.checkpoint import LoadedModel, load_checkpoint
from gla.photos.finding import find_photos
from gla.photos.pixels import load_pixels
from gla.zoo import recipe as files
from gla.zoo.building import checkpoint_tensors
from gla.zoo.recipe import ByteRange, Recipe, source_name
from gla.zoo.reference import PHOTO, Reference
from gla.zoo.weightless import without_weights

_OF_EACH_BUILD = ("format_version", "weight_layout", "precision", "parity", "files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODEL_NAMES)
    parser.add_argument("--photos", type=Path, required=True, help="about 32, to calibrate int8 on")
    given = parser.parse_args()
    folder, photos = model_folder(given.model), list(find_photos([given.photos]))
    model = LoadedModel.of(load_checkpoint(folder / files.CHECKPOINT_FOLDER))
    networks = {name: (pin, _downloaded(name, pin)) for name, pin in model.encoder.pins.items()}
    graphs = {name: (graph, optimise(graph)) for name, graph in traced_graphs(model).items()}
    write_recipe(folder, model, graphs, networks, photos)


def traced_graphs(model: LoadedModel) -> dict[str, onnx.ModelProto]:
    graphs = trace_encoder(model.encoder), *trace_decoder(model.decoder, model.encoder.rows)
    return dict(zip(GRAPHS, graphs, strict=True))


def write_recipe(
    folder: Path,
    model: LoadedModel,
    graphs: Mapping[str, tuple[onnx.ModelProto, onnx.ModelProto]],
    networks: Mapping[str, tuple[Pin, Path]],
    photos: Sequence[Path],
) -> None:
    """Each of `graphs` is given as traced and as optimised, and each network with its file."""
    size = model.encoder.config.image_size
    pixels = [load_pixels(photo, size).square for photo in photos]
    calibration = calibrate(simplify(graphs[ENCODER][1]), pixels)
    sources = checkpoint_tensors(folder / files.CHECKPOINT_FOLDER)
    for network, (_, path) in networks.items():
        sources |= {source_name(network, name): t for name, t in load_file(path).items()}

    shutil.rmtree(folder / files.RECIPE_FOLDER, ignore_errors=True)
    (folder / files.RECIPE_FOLDER).mkdir()
    used = set()
    for name, (traced, optimised) in graphs.items():
        weightless = without_weights(traced, optimised, sources)
        used |= {tensor.name for tensor in weightless.weight_map.graph.input}
        for file, graph in zip(files.graph_files(name), weightless, strict=True):
            (folder / file).write_bytes(gzip.compress(graph.SerializeToString(), mtime=0))
    (folder / files.CALIBRATION).write_bytes(calibration.to_bytes())
    reference_outputs(model).write(folder / files.REFERENCE)

    Recipe(
        manifest_fields(model),
        [_byte_range(name, pin, path, used) for name, (pin, path) in networks.items()],
        {
            str(file.relative_to(folder)): sha256_of_file(file)
            for file in sorted(folder.glob("*/*"))
        },
    ).write(folder)


def manifest_fields(model: LoadedModel) -> dict[str, object]:
    manifest = asdict(manifest_of(model, "fp32"))
    return {name: value for name, value in manifest.items() if name not in _OF_EACH_BUILD}


@torch.no_grad()
def reference_outputs(model: LoadedModel) -> Reference:
    pixels = load_pixels(PHOTO, model.encoder.config.image_size).square
    features, mask, *_ = model.encoder(torch.tensor(pixels[None]))
    ((best, *_),) = beam_search(model.decoder, model.vocabulary, features, mask, SearchOptions())
    tokens = np.array([model.vocabulary.start, *best.tokens])
    return Reference(features[0].numpy(), mask[0].numpy(), tokens, np.array(best.word_scores, "f"))


def _downloaded(network: str, pin: Pin) -> Path:
    path = Path(huggingface_hub.hf_hub_download(network, WEIGHTS_FILE, revision=pin.revision))
    if sha256_of_file(path) != pin.sha256:
        raise SystemExit(f"{path} does not have its pinned checksum; delete it")
    return path


def _byte_range(network: str, pin: Pin, path: Path, used: set[str]) -> ByteRange:
    """A safetensors file is the size of its header, the header in JSON, and then the tensors."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        places = {
            n: t["data_offsets"] for n, t in header.items() if source_name(network, n) in used
        }
        first, end = min(places.values())[0], max(places.values())[1]
        start = file.seek(file.tell() + first)
        checksum = hashlib.sha256(file.read(end - first)).hexdigest()
    offsets = {name: begin - first for name, (begin, _) in places.items()}
    return ByteRange(network, pin.revision, start, end - first, checksum, offsets)


if __name__ == "__main__":
    main()
