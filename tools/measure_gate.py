"""Run the gate's check of each layer on mutants of a bundle, which are copies damaged on purpose.

From the repository's root: python -m tools.measure_gate BUNDLE --checkpoint MODEL
It exits with status 1 if a mutant passes although it changes a layer's result by 1% or more.
"""

import argparse
import importlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gla.bundle.manifest import ENCODER, FUSED_LAYERS, GPU_ENCODER
from gla.bundle.reader import Bundle, open_bundle
from gla.core.cpus import allowed_cpus
from gla.errors import ParityError
from gla.export.exporter import trace_model
from gla.importing.sources import load_model
from gla.parity.layers.files import Graphs, LayerCheck
from gla.parity.sample import own_photos, stacked
from gla.parity.tally import Report

mutants = importlib.import_module("tests.support.mutants")  # untyped, so kept from mypy
effects = importlib.import_module("tests.support.mutant_effects")
FILES = (ENCODER, GPU_ENCODER, FUSED_LAYERS)


def damages(file: str, random_count: int) -> Iterator[tuple[str, Any]]:
    """Each mutant's name, and what it does to a bundle's folder."""
    named, at_random = mutants.GRAPH_MUTANTS, mutants.damage_a_node
    within = partial(mutants.in_graph, file)
    if file == FUSED_LAYERS:
        named, at_random = mutants.FUSED_MUTANTS, mutants.damage_an_operation
        within = mutants.in_fused
    for name, (_, change) in named.items():
        yield name, within(change)
    for seed in range(random_count):
        yield f"seed {seed}", within(partial(at_random, np.random.default_rng(seed)))


def first_fault(bundle: Bundle, graphs: Graphs, file: str, pixels: Any) -> str | None:
    report = Report(bundle.manifest.precision)
    check = LayerCheck(bundle, graphs, allowed_cpus(), report)
    try:
        check.fused(pixels) if file == FUSED_LAYERS else check.graph(file, pixels=pixels)
    except ParityError as error:
        return str(error)
    return None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--random", type=int, default=0, help="random mutants of each file")
    parser.add_argument("--file", choices=FILES, action="append", help="damage only this file")
    given = parser.parse_args(arguments)
    bundle, status = open_bundle(given.bundle), 0
    graphs = trace_model(load_model(given.checkpoint), bundle.manifest.precision)
    pixels = stacked(own_photos(bundle.manifest.image_size)[:1])
    with tempfile.TemporaryDirectory() as scratch:
        copy = replace(bundle, folder=shutil.copytree(bundle.folder, Path(scratch) / "bundle"))
        for file in filter(bundle.manifest.files.__contains__, given.file or FILES):
            if fault := first_fault(bundle, graphs, file, pixels):  # all would seem caught
                raise SystemExit(f"the undamaged bundle fails: {fault}")
            for name, damage in damages(file, given.random):
                try:
                    damage(copy.folder)
                except IndexError:  # such as a ResNet's block, in a ViT
                    print(f"{name}, in {file}: the model has no such layer")
                    continue
                if not (outcome := first_fault(copy, graphs, file, pixels)):
                    change = effects.first_change(bundle.folder, copy.folder, file, pixels)
                    if change is None:
                        outcome = "ONNX Runtime cannot run it"
                    elif change < 0.01:
                        outcome = f"passes, but changes a layer by only {change:.2%}"
                    else:
                        outcome, status = f"MISSED, and changes a layer by {change:.2%}", 1
                print(f"{name}, in {file}: {outcome}", flush=True)
                shutil.copyfile(bundle.folder / file, copy.folder / file)
    return status


if __name__ == "__main__":
    raise SystemExit(main())
