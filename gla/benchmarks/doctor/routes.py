"""The seeded model through each route, against plain ONNX Runtime on the CPU.

Each route has a process of its own, so that a crash or a CUDA fault costs only its own line.
"""

import contextlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gla.benchmarks.workers import in_own_process
from gla.bundle.reader import open_bundle
from gla.core.search import SearchOptions
from gla.errors import GlaError, GpuUnavailableError, ParityError, needing_extra
from gla.kernels.native import NotCompiledError
from gla.parity.limits import LIMITS
from gla.runtime.backends import open_stages
from gla.runtime.onnx_session import import_onnxruntime
from gla.runtime.settings import Settings

PASSED, UNAVAILABLE, FAILED = "ok", "cannot run", "FAILED"
PHOTOS = 20  # with a beam of 3, enough rows for the CUDA kernels' larger tiles
LEAST_EQUAL = 0.75  # of the captions, since rounding may settle a near-tie either way
SEARCH = SearchOptions(3, 4, 4, n_best=1, no_repeat_ngram_size=1, prefix="w1", banned_words=("w2",))
HANG_SECONDS = 300


class Outcome(NamedTuple):
    status: str
    detail: str


def routes(gpu_index: int) -> list[Settings]:
    on_gpu = (Settings(f"cuda:{gpu_index}", name) for name in ("cpu", "onnx-cuda", "tensorrt"))
    return [Settings("cpu", decoder="fused"), *on_gpu]


def flags_of(route: Settings) -> str:
    encoder = "" if route.encoder == "auto" else f" --encoder-backend {route.encoder}"
    return f"--device {route.device}{encoder}"


def try_route(route: Settings) -> Outcome:
    try:
        (outcome,) = in_own_process(map, check_route, [route], timeout=HANG_SECONDS)
    except GlaError as error:
        return Outcome(FAILED, str(error))
    return Outcome(*outcome)


def check_route(route: Settings) -> Outcome:
    """In this process."""
    try:
        import_onnxruntime()
        with needing_extra("gpu" if route.needs_gpu else "cpu", "the seeded model"):
            import onnx  # noqa: F401
    except GlaError as error:
        return Outcome(UNAVAILABLE, str(error))
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = [_compare(Path(folder, name), name, route) for name in ("fp32", "fp16")]
    except (GpuUnavailableError, NotCompiledError) as error:
        return Outcome(UNAVAILABLE, str(error))
    except GlaError as error:
        return Outcome(FAILED, str(error))
    return Outcome(PASSED, "\n".join(found))


def _compare(folder: Path, precision: str, route: Settings) -> str:
    from gla.benchmarks.doctor.seeded_bundle import seeded_photos, write_seeded_bundle

    write_seeded_bundle(folder, precision)
    bundle, pixels = open_bundle(folder), seeded_photos(PHOTOS)
    with contextlib.closing(open_stages(bundle, route)) as stages, stages.turn():
        beams = []
        for batch in (pixels[:1], pixels[1:]):
            beams += stages.decoder.search(*stages.encoder.encode(batch)[:2], SEARCH)
    if not all(beams):
        raise ParityError(f"{stages.backend}: a photo got no caption")

    plain = open_stages(bundle, Settings("cpu", decoder="onnx"))
    photos = plain.encoder.encode(pixels)[:2]
    expected = plain.decoder.search(*photos, SEARCH)
    equal = sum(
        ours.tokens == theirs.tokens for (ours,), (theirs,) in zip(beams, expected, strict=True)
    )
    # The route's own words are scored, so a near-tie is no difference here.
    words = np.array([(bundle.vocabulary.start, *best.tokens) for (best,) in beams])
    forced = plain.decoder.force(*photos, words[:, :-1]).log_probabilities
    scores = np.take_along_axis(forced, words[:, 1:, None], axis=2)[..., 0]
    difference = np.abs(scores - [best.word_scores for (best,) in beams]).max()

    limit = LIMITS[precision].log_probabilities
    result = (
        f"{stages.backend}: {equal} of {PHOTOS} captions equal, log-probabilities within "
        f"{difference:.0e}"
    )
    if not difference <= limit or equal < LEAST_EQUAL * PHOTOS:
        raise ParityError(f"{result}; it needs {LEAST_EQUAL * PHOTOS:.0f} and {limit:.0e}")
    return result
