"""What a graph's tensors look like on real photos, in few enough bytes to ship with a model."""

import json
import lzma
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from gla.errors import ParityError
from gla.parity.layers.evaluation import FloatRun, NodeRunner

Floats = NDArray[np.float32]
_CODES_AN_OCTAVE, _CODES_A_DEVIATION = 4, 16


class Range(NamedTuple):
    low: float
    high: float


class Channels(NamedTuple):
    """Each channel's statistics, over all photos."""

    sizes: Floats  # the largest magnitude
    deviations: Floats
    means: Floats

    def divided(self, by: Floats) -> "Channels":
        return Channels(*(part / by for part in self))

    def codes(self) -> NDArray[np.int8]:
        """A byte for each, on a logarithmic scale [3, channels]."""

        def rounded(values: Floats) -> NDArray[np.int8]:
            return np.asarray(np.rint(values).clip(-127, 127), np.int8)

        # A constant channel has no deviation to measure its mean in, so it is given a slight one.
        deviations = np.maximum(self.deviations, np.abs(self.means) / 1000)
        scales = rounded(_CODES_AN_OCTAVE * np.log2(np.stack([self.sizes, deviations]) + 1e-30))
        deviations = np.exp2(scales[1] / _CODES_AN_OCTAVE)
        means = rounded(_CODES_A_DEVIATION * np.arcsinh(self.means / deviations))
        return np.vstack([scales, means])

    @classmethod
    def from_codes(cls, codes: NDArray[np.int8]) -> "Channels":
        sizes, deviations = np.exp2(codes[:2].astype(np.float32) / _CODES_AN_OCTAVE)
        means = deviations * np.sinh(codes[2].astype(np.float32) / _CODES_A_DEVIATION)
        return cls(sizes, deviations, means)


@dataclass(frozen=True)
class Calibration:
    """By tensor name, so it fits only the graph that it was measured on."""

    codes: dict[str, NDArray[np.int8]]  # the Channels of each layer's input
    positions: dict[str, int]  # how many values a channel has in one photo
    ranges: dict[str, Range]  # after SmoothQuant

    def range(self, name: str, measured_as: str, divisors: Floats) -> Range:
        """Of the tensor `name`, which is the tensor `measured_as` with its channels divided."""
        return self.ranges[name]

    def fractions_without_each_photo(self, name: str) -> Floats:
        """How much of each channel's size the other photos reach [photos, channels]."""
        return np.ones((1, 1), np.float32)  # only ranges depend on it, and those are stored

    def to_bytes(self) -> bytes:
        widths = {name: codes.shape[1] for name, codes in self.codes.items()}
        header = json.dumps([widths, self.positions, self.ranges]).encode()
        codes = np.hstack([np.empty((3, 0), np.int8), *self.codes.values()])
        return lzma.compress(header + b"\n" + codes.tobytes())

    @staticmethod
    def from_bytes(data: bytes) -> "Calibration":
        header, _, body = lzma.decompress(data).partition(b"\n")
        widths, positions, ranges = json.loads(header)
        ends = np.cumsum(list(widths.values()), dtype=int)
        codes = np.split(np.frombuffer(body, np.int8).reshape(3, -1), ends, axis=1)[:-1]
        return Calibration(
            dict(zip(widths, codes, strict=True)),
            positions,
            {name: Range(*bounds) for name, bounds in ranges.items()},
        )


@dataclass(frozen=True)
class Recording(Calibration):
    """Works out each range as it is asked for, since that needs every photo's extremes."""

    extremes: dict[str, Floats]  # [2, photos, channels]

    def range(self, name: str, measured_as: str, divisors: Floats) -> Range:
        """What nine photos in ten stay within, so that one odd photo does not coarsen all."""
        lows, highs = self.extremes[measured_as] / divisors
        low, high = np.quantile(lows.min(1), 0.1), np.quantile(highs.max(1), 0.9)
        self.ranges[name] = Range(min(float(low), 0.0), max(float(high), 1e-6))
        return self.ranges[name]

    def fractions_without_each_photo(self, name: str) -> Floats:
        sizes = np.abs(self.extremes[name]).max(0) + 1e-30
        ranked = np.sort(sizes, axis=0)[-2:]
        return np.asarray(np.where(sizes == ranked[-1], ranked[0] / ranked[-1], 1), np.float32)


def record(
    model: onnx.ModelProto,
    channel_axes: Mapping[str, int],
    layer_inputs: Iterable[str],
    photos: Iterable[NDArray[np.uint8]],
    threads: int,
) -> Recording:
    recording = Recording({}, {}, {}, {})
    runner = NodeRunner(model, threads)  # a whole session would hold the weights twice more
    seen: dict[str, list[Floats]] = {name: [] for name in channel_axes}
    for pixels in photos:
        run = FloatRun(model.graph, runner, {"pixels": pixels[None]}, channel_axes)
        for name in channel_axes:
            values = run.take(name)
            others = tuple(np.delete(np.arange(values.ndim), channel_axes[name]))
            summary = np.stack([of(values, others) for of in (np.min, np.max, np.mean, np.var)])
            if not np.isfinite(summary).all():
                raise ParityError(f"cannot calibrate int8: the encoder's {name} is not finite")
            seen[name].append(summary)
            recording.positions[name] = values.size // values.shape[channel_axes[name]]
    for name, rows in seen.items():
        recording.extremes[name] = np.stack(rows, 1)[:2]
    for name in layer_inputs:
        lows, highs, means, variances = np.stack(seen[name], 1)
        deviations = np.sqrt(variances.mean(0) + means.var(0))
        sizes = np.maximum(highs, -lows).max(0)
        recording.codes[name] = Channels(sizes, deviations, means.mean(0)).codes()
    return recording
