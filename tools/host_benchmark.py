"""How well the host feeds a device, with a stand-in that sleeps in the device's place.

The stand-in replays what the model gave on the CPU for one photo. These are not GPU timings, and
they leave out the driver's calls and the one copy of the pixels, to pinned memory.
"""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np

from gla.core.search import Hypothesis, SearchOptions
from gla.kernels.arrays import Beams
from gla.photos.finding import find_photos
from gla.photos.pixels import Photo, Pixels, load_pixels
from gla.runtime.captioner import BundleCaptioner, search_options_of
from gla.runtime.protocols import Encoded
from gla.runtime.settings import GPU_BATCH, Settings
from gla.zoo.choosing import open_chosen


class SleepingDevice:
    """An encoder and a decoder, which each take half of `seconds` for a photo."""

    name = "stand-in"

    def __init__(self, encoded: Encoded, beams: Beams, seconds: float) -> None:
        self._encoded, self._beams, self._seconds = encoded, beams, seconds
        self.sleeps: list[tuple[float, float]] = []  # when each began, and when it was due to end

    def encode(self, pixels: Any, upcoming: Any = None) -> Encoded:
        self._sleep(len(pixels))
        return Encoded(*(part.repeat(len(pixels), 0) for part in self._encoded.outputs().values()))

    def search(self, features: Any, mask: Any, options: SearchOptions) -> list[list[Hypothesis]]:
        self._sleep(len(mask))
        return Beams._make(part.repeat(len(mask), 0) for part in self._beams).hypotheses(options)

    def _sleep(self, photos: int) -> None:
        start, seconds = time.perf_counter(), photos * self._seconds / 2
        self.sleeps.append((start, start + seconds))
        time.sleep(seconds)


def as_arrays(beam: Sequence[Hypothesis], rows: int, options: SearchOptions) -> Beams:
    """One photo's beam as a decoder's kernels leave it, so that unpacking it is measured too."""
    beams = Beams.allocate(1, rows, options)
    for slot, found in enumerate(beam):
        beams.scores[0, slot], beams.lengths[0, slot] = found.score, len(found.tokens)
        words = np.s_[0, slot, : len(found.tokens)]
        beams.tokens[words], beams.word_scores[words] = found.tokens, found.word_scores
        beams.attention[words] = found.attention
    return beams


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
@click.option("--bundle", help="A bundle to use in place of the default model.")
@click.option("--device-ms", default=5.0, help="The stand-in's time for one photo.")
@click.option("--batches", default=40, help=f"How many batches of {GPU_BATCH} photos to run.")
def main(photos: Path, bundle: str | None, device_ms: float, batches: int) -> None:
    paths, settings = list(find_photos([photos])), Settings("cpu", batch_size=GPU_BATCH)
    model, stages = open_chosen(bundle, None, None, settings)
    options = search_options_of(model, {})
    encoded = stages.encoder.encode(load_pixels(paths[0], model.manifest.image_size).square[None])
    (beam,) = stages.decoder.search(encoded.features, encoded.mask, options)
    beams = as_arrays(beam, model.manifest.decoder.features, options)
    device: Any = SleepingDevice(encoded, beams, device_ms / 1000)
    captioner = BundleCaptioner((model, replace(stages, encoder=device, decoder=device)), settings)
    count, decoding = batches * GPU_BATCH, []

    def timed_load(photo: Photo, size: int) -> Pixels:
        start = time.thread_time()
        pixels = load_pixels(photo, size)
        decoding.append(time.thread_time() - start)
        return pixels

    with mock.patch("gla.runtime.batches.load_pixels", timed_load):
        start = time.process_time()
        for result in captioner.caption_iter(itertools.islice(itertools.cycle(paths), count)):
            if result.error:
                raise click.ClickException(str(result.error))
        outside_decoding = time.process_time() - start - sum(decoding)

    busy = sum(end - begin for begin, end in device.sleeps)
    click.echo(
        f"These are not GPU timings: a stand-in slept {device_ms:g} ms a photo.\n"
        f"{count} photos, at batch {GPU_BATCH} on {settings.thread_count} threads\n"
        f"device busy: {busy / (device.sleeps[-1][1] - device.sleeps[0][0]):.1%}\n"
        f"decoding: {1000 * sum(decoding) / count:.2f} ms of CPU a photo\n"
        f"outside decoding: {1000 * outside_decoding / count:.3f} ms of CPU a photo"
    )


if __name__ == "__main__":
    main()
