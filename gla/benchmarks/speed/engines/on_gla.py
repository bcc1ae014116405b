"""A bundle through gla's Captioner, or through its C library."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gla.benchmarks.reports.report import Row
from gla.benchmarks.speed.engines.base import Engine, FilesToCaptions, Pipeline, Workload
from gla.bundle.reader import Bundle, start_opening
from gla.parity.libgla import Libgla
from gla.runtime.backends import open_stages
from gla.runtime.captioner import BundleCaptioner
from gla.runtime.fused_encoder import FusedEncoder
from gla.runtime.settings import Settings


@dataclass
class BundleEngine(Engine):
    bundle: Path
    library: Path | None = None

    def open(self, batch: int) -> FilesToCaptions:
        route = self.bundle, replace(self.settings, batch_size=batch)
        return Libgla(self.library, *route) if self.library else _Captioning(self, *route)


class _Captioning(Pipeline):
    """The Captioner may overlap its stages, so only their profile runs as a plain pipeline."""

    def __init__(self, engine: Engine, folder: Path, settings: Settings) -> None:
        stages = open_stages(bundle := start_opening(folder), settings)
        self._captioner, self._encoder = BundleCaptioner((bundle, stages), settings), stages.encoder
        self.backend = f"{stages.encoder.name} + {stages.decoder.name}"
        search = partial(stages.decoder.search, options=engine.work.options)
        super().__init__(engine, stages.encoder.encode, search)

    def caption(self, files: Sequence[Path]) -> list[str]:
        return [caption.text for caption in self._captioner.caption(files)]

    def profile(self, files: Sequence[Path]) -> Row:
        row = super().profile(files)
        if isinstance(self._encoder, FusedEncoder):
            runs = map(self._encoder.part_ms, [self.load(files)] * 2)
            fastest = min(runs, key=lambda parts: sum(parts.values()))
            row["encoder_parts_ms"] = {part: ms / len(files) for part, ms in fastest.items()}
        return row


def bundle_engines(
    bundle: Bundle, libgla: Path | None, work: Workload, settings: Settings
) -> Iterator[Engine]:
    precision = bundle.manifest.precision
    on_cpu = ["auto", "onnx-cpu"] if precision == "int8" else ["auto"]  # only int8 is ever fused
    for encoder in ["tensorrt", "onnx-cuda"] if settings.needs_gpu else on_cpu:
        name = "gla" if encoder == "auto" else f"gla-{encoder}"
        yield BundleEngine(name, precision, replace(settings, encoder=encoder), work, bundle.folder)
    if libgla:
        yield BundleEngine("libgla", precision, settings, work, bundle.folder, libgla)
