"""How far a bundle may be from its reference. A limit is never widened to let a model pass."""

from typing import Literal, NamedTuple

from gla.bundle.probe import ROW_LIMITS

LARGEST_HALF = 65504


class Limits(NamedTuple):
    objects: float  # two objects whose boxes or scores are further apart are not the same
    features: float  # a row's error over its length
    attention: float
    log_probabilities: float
    near_tie: float  # between the reference's scores of two choices of the search


# Reordered fp32 sums differ by about 1e-5 after a hundred layers.
LIMITS = {
    "fp32": Limits(1e-3, ROW_LIMITS["fp32"], 1e-4, 1e-3, 1e-3),
    "fp16": Limits(5e-2, ROW_LIMITS["fp16"], 1e-2, 5e-2, 5e-2),
    "int8": Limits(0.2, ROW_LIMITS["int8"], 8e-2, 0.8, 0.4),
}


class Quantity(NamedTuple):
    stage: str
    meaning: str
    limits: tuple[float, ...]  # for each precision of LIMITS
    statistic: Literal["largest", "mean", "count"] = "largest"  # a count's limit is a fraction
    # Lets a small sample be unlucky: the total of a mean or a count may be larger by this much.
    slack: tuple[float, ...] = (0, 0, 0)


def _always(limit: float) -> tuple[float, ...]:
    return (limit,) * len(LIMITS)


def _each(field: str) -> tuple[float, ...]:
    return tuple(getattr(limits, field) for limits in LIMITS.values())


# In the order in which a fault spreads, so the first that fails is nearest its cause.
QUANTITIES = {
    "weight": Quantity("layers", "weight error, in rounding steps", _always(0.501)),
    # The coarsest steps that ruling out 16-bit overflow can need are 1/31.5 of the largest weight.
    "weight_step": Quantity("layers", "int8 step over the largest weight", _always(1 / 31)),
    "overflow": Quantity("layers", "fp16 activation", _always(LARGEST_HALF)),
    "layer": Quantity("layers", "layer error", _always(1e-3)),
    # TensorRT's int8 graph holds its other weights in fp16, after SmoothQuant has rescaled them.
    "half_layer": Quantity("layers", "layer error with fp16 weights", _always(4e-3)),
    "kernel": Quantity("layers", "int8 kernel error", _always(1e-3)),
    "clipped": Quantity("quantisation", "part of an activation that int8 clips", _always(0.1)),
    "unused": Quantity("quantisation", "int8 range over the range in use", _always(3.5)),
    # The mean over one photo; libvips and Pillow are up to 3.6 apart, on a Lab TIFF.
    "pixels": Quantity("pixels", "pixel error, in grey levels", _always(4)),
    "mean_pixels": Quantity("pixels", "pixel error", _always(1.5), "mean"),
    "batch": Quantity("batches", "photos that their batch changes", _always(0), "count"),
    "masks": Quantity("masks", "wrongly masked rows", _always(0), "count"),
    "scene_row": Quantity("features", "scene row error", _each("features")),
    "unmatched": Quantity(
        "objects", "unmatched objects and nouns", (0, 0.1, 0.35), "count", (0, 8, 5)
    ),
    "support": Quantity("objects", "error of a word's support", _each("objects")),
    "attention": Quantity("attention", "attention error", _each("attention")),
    "words": Quantity("log-probabilities", "log-probability error", _each("log_probabilities")),
    "score": Quantity("tokens", "error of a caption's score per word", _each("log_probabilities")),
    "gap": Quantity("tokens", "score gap where the searches part", _each("near_tie")),
    "kl": Quantity("captions", "KL divergence per word", (1e-4, 1e-3, 0.02), "mean", (0, 0.5, 3)),
    "changed": Quantity("captions", "changed captions", (0.1, 0.2, 0.5), "count", (2, 8, 5)),
}
STAGES = tuple(dict.fromkeys(["identity", "operators", *(q.stage for q in QUANTITIES.values())]))
