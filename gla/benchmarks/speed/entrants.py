"""The engines that a throughput run takes, and how each is made ready."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from gla.benchmarks.libgla import Libgla
from gla.benchmarks.reports.report import Row
from gla.benchmarks.source import Source
from gla.benchmarks.speed.baselines.runtimes import BUILT_BASELINES, Built
from gla.benchmarks.speed.pipelines import FilesToCaptions, Gla, open_built, open_eager
from gla.benchmarks.speed.selection import EAGER, Selection
from gla.benchmarks.speed.workers import Opener
from gla.bundle.reader import Bundle
from gla.runtime.settings import Settings

_CPU_ROUTES = {"gla": "auto"}
_GPU_ROUTES = {"gla-tensorrt": "tensorrt", "gla-onnx-cuda": "onnx-cuda"}


@dataclass(frozen=True)
class Entrant:
    engine: str
    precision: str
    prepare: Callable[[int], Opener]  # for a batch size; it builds what the cache lacks
    bundle: Bundle | None = None

    def fields(self, batch: int) -> Row:
        fields = {"engine": self.engine, "precision": self.precision, "batch": batch}
        return fields | ({"bundle": self.bundle.folder.name} if self.bundle else {})


def entrants_of(
    bundles: Sequence[Bundle],
    source: Source | None,
    photos: Sequence[Path],
    libgla: Path | None,
    settings: Settings,
    selection: Selection,
) -> list[Entrant]:
    known = _baselines(source, bundles[0], photos, settings) if source else []
    for bundle in bundles:
        known += _ours(bundle, libgla, settings)
    chosen = selection.among([(entrant.engine, entrant.precision) for entrant in known])
    return [entrant for entrant in known if (entrant.engine, entrant.precision) in chosen]


def _baselines(
    source: Source, bundle: Bundle, photos: Sequence[Path], settings: Settings
) -> list[Entrant]:
    eager = partial(open_eager, source.folder, settings)
    if settings.needs_gpu:
        return [Entrant(EAGER, "fp16", lambda batch: eager)]
    graphs = cache(lambda: source.graphs(photos))
    sizes = bundle.manifest.image_size, bundle.manifest.decoder.hidden_width

    def prepare(engine: str, precision: str, batch: int) -> Opener:
        built = Built.of(graphs(), engine, precision, batch, settings.thread_count)
        return partial(open_built, built, source.vocabulary, *sizes)

    return [
        Entrant(EAGER, "fp32", lambda batch: eager),
        *(Entrant(*pair, partial(prepare, *pair)) for pair in BUILT_BASELINES),
    ]


def _ours(bundle: Bundle, libgla: Path | None, settings: Settings) -> list[Entrant]:
    def entrant(engine: str, encoder: str, open_engine: Callable[..., FilesToCaptions]) -> Entrant:
        def prepare(batch: int) -> Opener:
            route = replace(settings, encoder=encoder, batch_size=batch)
            return partial(open_engine, bundle.folder, route)

        return Entrant(engine, bundle.manifest.precision, prepare, bundle)

    routes = _GPU_ROUTES if settings.needs_gpu else _CPU_ROUTES
    ours = [entrant(engine, encoder, Gla) for engine, encoder in routes.items()]
    return [*ours, entrant("libgla", "auto", partial(Libgla, libgla))] if libgla else ours
