"""How far a bundle may be from its reference. A limit is never widened to let a model pass.

docs/export.md has the measurements that those of fp16 and int8 lie between.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gla.errors import ParityError


class Bound(NamedTuple):
    """A limit on one statistic, over all photos, of one of `tally.QUANTITIES`."""

    quantity: str
    statistic: Literal["maximum", "median", "90th percentile", "mean"]
    limit: float
    # Lets a small sample be unlucky: a percentile leaves out this many of the largest values,
    # and a mean's total may be larger by this much.
    slack: float = 0


@dataclass(frozen=True)
class Limits:
    objects: float  # boxes further apart are different objects; a near-tie at the score threshold
    features: float  # of the scene row; rows without a box that are further apart are unmatched
    attention: float
    log_probabilities: float
    near_tie: float  # between the reference's scores of two choices
    statistical: tuple[Bound, ...]
    is_exact: bool = False  # only a near-tie may change an object or a caption

    @property
    def bounds(self) -> tuple[Bound, ...]:
        worst = {
            # The mean over one photo; libvips and Pillow are up to 3.6 apart, on a Lab TIFF.
            "pixels": 4,
            "scene_row": self.features,
            "attention": self.attention,
            "log_probabilities": self.log_probabilities,
            "sweep_log_probabilities": self.log_probabilities,
            "sweep_attention": self.attention,
            "near_tie": self.near_tie,
            "search_score": self.log_probabilities,
            "search_attention": self.attention,
        }
        if self.is_exact:
            worst |= dict.fromkeys(("boxes", "scores"), self.objects)
            worst |= dict.fromkeys(("object_rows", "boxless_rows", "row_lengths"), self.features)
            worst |= {"caption_score": self.log_probabilities, "caption_near_tie": self.near_tie}
        maxima = (Bound(quantity, "maximum", limit) for quantity, limit in worst.items())
        return (
            *maxima,
            Bound("pixels", "median", 1.5),
            Bound("masks", "mean", 0),
            *self.statistical,
        )


LIMITS = {
    # Reordered fp32 sums differ by about 1e-5 after a hundred layers.
    "fp32": Limits(
        objects=1e-3,
        features=1e-3,
        attention=1e-4,
        log_probabilities=1e-3,
        near_tie=1e-3,
        is_exact=True,
        statistical=(
            Bound("unmatched", "mean", 0),
            Bound("labels", "mean", 0),
            Bound("unmatched_rows", "mean", 0),
            Bound("encoder_near_ties", "mean", 0.1, slack=2),
            Bound("search_near_ties", "mean", 0.1, slack=2),
            Bound("divergence", "mean", 1e-4),
            Bound("top_word", "mean", 0.005, slack=2),
        ),
    ),
    "fp16": Limits(
        objects=5e-2,
        features=5e-2,
        attention=1e-2,
        log_probabilities=5e-2,
        near_tie=5e-2,
        statistical=(
            Bound("unmatched", "mean", 0.1, slack=8),
            Bound("boxes", "median", 0.004, slack=2),
            Bound("boxes", "90th percentile", 0.01, slack=10),
            Bound("scores", "median", 0.02, slack=2),
            Bound("scores", "90th percentile", 0.05, slack=10),
            Bound("labels", "mean", 0.05, slack=3),
            Bound("encoder_near_ties", "mean", 0.5, slack=6),
            Bound("scene_row", "median", 0.015),
            Bound("scene_row", "90th percentile", 0.025),
            Bound("object_rows", "median", 0.02, slack=2),
            Bound("object_rows", "90th percentile", 0.05, slack=10),
            Bound("row_order", "median", 1.25),
            Bound("unmatched_rows", "mean", 0.05, slack=8),
            Bound("boxless_rows", "median", 0.02),
            Bound("row_lengths", "median", 0.005),
            Bound("row_lengths", "maximum", 0.25),
            Bound("log_probabilities", "median", 0.02),
            Bound("search_near_ties", "mean", 0.2, slack=8),
            Bound("divergence", "mean", 0.001, slack=0.5),
            Bound("top_word", "mean", 0.03, slack=8),
            Bound("caption_score", "median", 0.02),
            Bound("changed_captions", "mean", 0.2, slack=8),
        ),
    ),
    "int8": Limits(
        objects=0.2,
        features=0.4,
        attention=8e-2,
        log_probabilities=0.8,
        near_tie=0.4,
        statistical=(
            Bound("unmatched", "mean", 0.35, slack=5),
            Bound("boxes", "median", 0.02, slack=2),
            Bound("boxes", "90th percentile", 0.06, slack=20),
            Bound("scores", "median", 0.07, slack=2),
            Bound("scores", "90th percentile", 0.25, slack=20),
            Bound("labels", "mean", 0.2, slack=4),
            Bound("encoder_near_ties", "mean", 0.5, slack=6),
            Bound("scene_row", "median", 0.2),
            Bound("scene_row", "90th percentile", 0.3),
            Bound("object_rows", "median", 0.2, slack=2),
            Bound("object_rows", "90th percentile", 0.4, slack=15),
            Bound("row_order", "median", 1.25, slack=1),
            Bound("unmatched_rows", "mean", 0.15, slack=8),
            Bound("boxless_rows", "median", 0.2),
            Bound("row_lengths", "median", 0.03),
            Bound("row_lengths", "maximum", 0.4),
            Bound("unused_range", "maximum", 3.5),
            Bound("log_probabilities", "median", 0.25),
            Bound("search_near_ties", "mean", 0.4, slack=6),
            Bound("divergence", "mean", 0.02, slack=3),
            Bound("top_word", "mean", 0.1, slack=8),
            Bound("caption_score", "median", 0.1),
            Bound("changed_captions", "mean", 0.5, slack=5),
        ),
    ),
}


def fault(stage: str, detail: str) -> ParityError:
    return ParityError(f"parity failed at the {stage.replace('_', '-')} stage: {detail}")
