"""The seeded model through each route, against ONNX Runtime and plain numpy on the CPU.

Each route has a process of its own, so that a crash or a CUDA fault costs only its own line.
"""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gla.benchmarks.workers import in_own_process
from gla.bundle.reader import open_bundle
from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError, GpuUnavailableError, ParityError, needing_extra
from gla.kernels.native import NotCompiledError
from gla.parity.limits import LIMITS
from gla.runtime.backends import open_stages
from gla.runtime.numpy_search import numpy_search
from gla.runtime.onnx_encoder import OnnxEncoder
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
    from gla.benchmarks.doctor.seeded_bundle import plain_step, seeded_photos, write_seeded_bundle

    write_seeded_bundle(folder, precision)
    bundle, pixels = open_bundle(folder), seeded_photos(PHOTOS)
    with contextlib.closing(open_stages(bundle, route)) as stages, stages.turn():
        beams = []
        for batch in (pixels[:1], pixels[1:]):
            beams += stages.decoder.search(*stages.encoder.encode(batch)[:2], SEARCH)
    if not all(beams):
        raise ParityError(f"{stages.backend}: a photo got no caption")

    weights, vocabulary = bundle.read_weights(), bundle.vocabulary
    features, mask, *_ = OnnxEncoder(bundle, 1).encode(pixels)

    def expected(photo: int, options: SearchOptions) -> Hypothesis:
        step = plain_step(weights, np.asarray(features)[photo, None], mask[photo, None])
        return numpy_search(step, 1, bundle.manifest.decoder, vocabulary, options)[0][0]

    equal, errors = 0, []
    for photo, (found,) in enumerate(beams):
        equal += found.tokens == expected(photo, SEARCH).tokens
        # The route's own words are scored, so a near-tie is no difference here.
        own_words = replace(SEARCH, prefix=" ".join(vocabulary.words[t] for t in found.tokens))
        errors.append(np.subtract(found.word_scores, expected(photo, own_words).word_scores))
    difference = np.abs(errors).max()

    limit = LIMITS[precision].log_probabilities
    result = (
        f"{stages.backend}: {equal} of {PHOTOS} captions equal, log-probabilities within "
        f"{difference:.0e}"
    )
    if not difference <= limit or equal < LEAST_EQUAL * PHOTOS:
        raise ParityError(f"{result}; it needs {LEAST_EQUAL * PHOTOS:.0f} and {limit:.0e}")
    return result
