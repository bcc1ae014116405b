"""Run the gate's check of each layer on mutants of a bundle, which are copies damaged on purpose.

From the repository's root: python -m tools.measure_gate BUNDLE --checkpoint MODEL
"""

import argparse
import contextlib
import importlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gla.bundle.manifest import ENCODER, FUSED_LAYERS, GPU_ENCODER
from gla.bundle.reader import Bundle, open_bundle
from gla.core.cpus import allowed_cpus
from gla.core.shipped import checkpoint_folder
from gla.export.exporter import trace_model
from gla.model.checkpoint import load_checkpoint
from gla.parity.layers.comparison import LayerFault
from gla.parity.layers.files import LayerCheck
from gla.parity.reference import LoadedModel
from gla.parity.sample import own_photos, stacked
from gla.parity.tally import describe_fault, faults_among

mutants = importlib.import_module("tests.support.mutants")  # untyped, so kept from mypy


def damages(bundle: Bundle, random_count: int) -> Iterator[tuple[str, str, Any]]:
    """Each mutant's file and name, and what it does to a bundle's folder."""
    for file in (ENCODER, GPU_ENCODER, FUSED_LAYERS):
        if file not in bundle.manifest.files:
            continue
        named, at_random = mutants.GRAPH_MUTANTS, mutants.damage_a_node
        within = partial(mutants.in_graph, file)
        if file == FUSED_LAYERS:
            named, at_random = mutants.FUSED_MUTANTS, mutants.damage_an_operation
            within = mutants.in_fused
        for name, (_, change) in named.items():
            yield file, name, within(change)
        for seed in range(random_count):
            yield file, f"seed {seed}", within(partial(at_random, np.random.default_rng(seed)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--random", type=int, default=0, help="random mutants of each file")
    given = parser.parse_args()
    bundle = open_bundle(given.bundle)
    model = LoadedModel.of(load_checkpoint(checkpoint_folder(given.checkpoint)))
    graphs = trace_model(model, bundle.manifest.precision)
    pixels = stacked(own_photos(bundle.manifest.image_size)[:1])
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(bundle.folder, Path(scratch) / "bundle")
        for file, name, damage in damages(bundle, given.random):
            try:
                damage(folder)
            except IndexError:  # such as a ResNet's block, in a model that has none
                print(f"{name}, in {file}: the model has no such layer")
                continue
            check = LayerCheck(replace(bundle, folder=folder), graphs, allowed_cpus())
            with contextlib.suppress(LayerFault):
                check.fused(pixels) if file == FUSED_LAYERS else check.graph(file, pixels=pixels)
            faults = faults_among(each for tally in check.tallies for each in tally.checks())
            print(f"{name}, in", describe_fault(faults[0]) if faults else f"{file}: PASSES")
            shutil.copyfile(bundle.folder / file, folder / file)


if __name__ == "__main__":
    main()
