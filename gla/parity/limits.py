"""How far a bundle may be from its reference. These are never widened to pass."""

from dataclasses import dataclass

from gla.errors import ParityError


@dataclass(frozen=True)
class Limits:
    objects: float  # of a score, and of a box's corners as fractions of the photo
    features: float  # of a row, relative to its length
    attention: float
    log_probabilities: float
    near_tie: float  # between the reference's scores of two choices
    stray_objects: float = 0.0  # the share of all objects that may miss the first two limits


LIMITS = {
    # Reordered fp32 sums differ by about 1e-5 after a hundred layers.
    "fp32": Limits(
        objects=1e-3, features=1e-3, attention=1e-4, log_probabilities=1e-3, near_tie=1e-3
    ),
    # One rounding is up to 5e-4 of a value. The limits allow a hundred to fall the same way, one
    # for each layer, and twenty in attention, which is a few layers deep.
    "fp16": Limits(
        objects=5e-2, features=5e-2, attention=1e-2, log_probabilities=5e-2, near_tie=5e-2
    ),
    # One rounding is up to 4e-3 of a tensor's range, eight times fp16's, and so are the limits,
    # but for objects: boxes further apart than 0.2 are not the same object. Noise of this size
    # also changes which of a detector's rival guesses wins, so one object in five may stray.
    "int8": Limits(
        objects=0.2,
        features=0.4,
        attention=8e-2,
        log_probabilities=0.4,
        near_tie=0.4,
        stray_objects=0.2,
    ),
}


class Tally:
    """The largest difference seen at each stage. It raises on one that is past the limit."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.largest: dict[str, float] = {}
        self.objects = self.strays = 0  # over all photos

    def check_strays(self) -> None:
        """Call it after the last photo."""
        if self.strays > self.limits.stray_objects * self.objects:
            raise fault(
                "objects",
                f"{self.strays} of {self.objects} objects are found on one side only, or differ "
                f"past the limits, and at most {self.limits.stray_objects:.0%} may",
            )

    def record(self, stage: str, difference: float, where: str) -> None:
        limit = getattr(self.limits, stage)
        if not difference <= limit:
            raise fault(stage, f"{where} differs by {difference:.3g}, and the limit is {limit:g}")
        self.largest[stage] = max(self.largest.get(stage, 0.0), float(difference))


def fault(stage: str, detail: str) -> ParityError:
    return ParityError(f"parity failed at the {stage.replace('_', '-')} stage: {detail}")
