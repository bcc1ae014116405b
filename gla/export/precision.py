"""The fp32 graphs, as a bundle of each precision holds them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx

from gla.bundle.manifest import ENCODER, GPU_ENCODER
from gla.export.half import to_half
from gla.export.int8.cpu_form import cpu_form
from gla.export.int8.gpu_form import gpu_form
from gla.export.int8.plan import Plan
from gla.export.simplify import simplify
from gla.parity.gate import photo_batches

log = logging.getLogger("gla")
CALIBRATION_PHOTOS = 32


def in_precision(
    graphs: Mapping[str, onnx.ModelProto], precision: str, photos: Sequence[Path], image_size: int
) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Each file's name and graph, one at a time because they are large."""
    for name, graph in graphs.items():
        if precision == "fp32":
            yield name, simplify(graph) if name == ENCODER else graph
        elif precision == "fp16" or name != ENCODER:
            # Not simplified: rounded after folding, the default detector misses the fp16 limits.
            yield name, to_half(graph, name)
        else:
            chosen = spread(photos, CALIBRATION_PHOTOS)
            log.info("calibrating int8 on %d photos", len(chosen))
            pixels = (photo for batch, _ in photo_batches(chosen, image_size) for photo in batch)
            plan = Plan(simplify(graph), pixels)
            count = sum(layer.is_int8 for layer in plan.layers.values())
            log.info("%d of the encoder's %d layers go to int8", count, len(plan.layers))
            yield ENCODER, cpu_form(plan)
            yield GPU_ENCODER, to_half(gpu_form(plan), GPU_ENCODER)


def spread(photos: Sequence[Path], most: int) -> list[Path]:
    """From all over the list, since neighbours in a folder tend to look alike."""
    count = min(most, len(photos))
    return [photos[number * len(photos) // count] for number in range(count)]
