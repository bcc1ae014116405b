"""Measure a sound bundle and its mutants against the parity limits, as docs/export.md does.

From the repository's root: python -m tools.measure_gate BUNDLE --photos DIR --store DIR
"""

import argparse
import contextlib
import hashlib
import importlib
import pickle
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gla.bundle.reader import Bundle, open_bundle
from gla.core.shipped import checkpoint_folder
from gla.model.checkpoint import load_checkpoint
from gla.model.encoders.base import Encoding
from gla.parity.candidates import Backends, open_candidates
from gla.parity.driver import measure
from gla.parity.probe import QuantisedGraph
from gla.parity.reference import LoadedModel
from gla.parity.report import ALL_PHOTOS, Report, Run
from gla.parity.tally import describe_check, figures, share_of_limit
from gla.photos.finding import find_photos
from gla.runtime.protocols import Encoded, EncoderBackend
from gla.runtime.settings import Settings

mutants = importlib.import_module("tests.support.mutants")  # untyped, so kept from mypy
FEW = 10  # photos: any so many must pass a sound bundle, and the first so many fail a mutant
Pixels = NDArray[np.uint8]


class StoredEncoder:
    """Encodes each photo once, and keeps its outputs in a folder."""

    def __init__(self, name: str, encode: Callable[[Pixels], Encoded], folder: Path) -> None:
        self.name, self._encode, self._folder = name, encode, folder
        folder.mkdir(parents=True, exist_ok=True)

    def encode(self, pixels: Pixels, upcoming: Pixels | None = None) -> Encoded:
        files = [self._folder / f"{hashlib.sha1(p.tobytes()).hexdigest()}.npz" for p in pixels]
        if not all(file.exists() for file in files):
            found = self._encode(pixels)
            for photo, file in enumerate(files):
                np.savez(file, **found.of(photo)._asdict())
        saved = [dict(np.load(file)) for file in files]
        return Encoded(*(np.stack([one[name] for one in saved]) for name in Encoded._fields))


class Study:
    def __init__(self, checkpoint: Path, bundle: Bundle, store: Path, threads: int) -> None:
        self._checkpoint, self._bundle, self._store = checkpoint, bundle, store
        self._settings = Settings("cpu", threads=threads)
        self._model, self._candidates = cache(self._load_model), cache(self._open_stored)

    def kept(self, name: str, work: Callable[[], Any]) -> Any:
        """Differences are kept unjudged, so other limits can be tried without computing again."""
        file = self._store / f"{self._bundle.manifest.precision} {name}.pickle"
        if not file.exists():
            file.write_bytes(pickle.dumps(work()))
        return pickle.loads(file.read_bytes())

    def sound(self, photos: Sequence[Path]) -> list[Run]:
        chosen = [c for c in self._candidates() if not isinstance(c.encoder, QuantisedGraph)]
        return measure(self._model(), self._bundle, chosen, photos)[0]

    def simulated(self, photos: Sequence[Path]) -> list[tuple[Run, NDArray[np.float64]]]:
        """Each int8 graph's run as it is written, and its unused ranges [photos, tensors]."""
        chosen = [c for c in self._candidates() if isinstance(c.encoder, QuantisedGraph)]
        return [self._simulate(candidate, photos) for candidate in chosen]

    def mutant(self, damage: Any, photos: Sequence[Path]) -> list[Run]:
        default, threshold = self._candidates()[0], self._model().encoder.config.score_threshold
        with tempfile.TemporaryDirectory(dir=self._store) as scratch:
            if on_outputs := mutants.on_outputs(damage, default.encoder, threshold, Path(scratch)):
                damaged = default._replace(encoder=on_outputs, sweeps_words=False)
                return measure(self._model(), self._bundle, [damaged], photos)[0]
            folder = mutants.mutated(self._bundle.folder, Path(scratch) / "bundle", damage)
            bundle = open_bundle(folder)
            sound = {c.encoder.name: c.encoder for c in self._candidates()}
            changed = bundle.manifest.files.items() - self._bundle.manifest.files.items()
            if all(name.endswith(".json") for name, _ in changed):
                return measure(self._model(), bundle, [default], photos)[0]
            candidates = self._open(bundle)
            if any(name.startswith("encoder") for name, _ in changed):
                # Those that read the damaged graph; one decoder is enough.
                readers = {c.encoder: c for c in candidates[::-1] if "onnx" in c.encoder.name}
                candidates = [c._replace(sweeps_words=False) for c in readers.values()]
            else:
                candidates = [
                    c._replace(encoder=sound[c.encoder.name]) for c in candidates if c.sweeps_words
                ]
            return measure(self._model(), bundle, candidates, photos)[0]

    def _simulate(
        self, candidate: Backends, photos: Sequence[Path]
    ) -> tuple[Run, NDArray[np.float64]]:
        graph, unused = candidate.encoder, []
        assert isinstance(graph, QuantisedGraph)

        def encode(pixels: Pixels) -> Encoded:
            encoded = []
            for photo in pixels:
                graph.used = dict.fromkeys(graph.used, 0.0)
                encoded.append(graph.encode(photo[None]))
                unused.append(list(graph.unused_ranges().values()))
            return Encoded(*map(np.concatenate, zip(*encoded, strict=True)))

        with tempfile.TemporaryDirectory(dir=self._store) as scratch:
            each = StoredEncoder(graph.name, encode, Path(scratch))
            every_photo = candidate._replace(encoder=each, most_photos=None)
            (run,), _ = measure(self._model(), self._bundle, [every_photo], photos)
        return run, np.array(unused)

    def _load_model(self) -> LoadedModel:
        model = LoadedModel.of(load_checkpoint(self._checkpoint))
        forward = model.encoder.forward

        def encode(pixels: Pixels) -> Encoded:
            return Encoded(*(part.numpy() for part in forward(torch.tensor(pixels))))

        stored = StoredEncoder("reference", encode, self._store / "reference")
        model.encoder.forward = lambda p: Encoding(*map(torch.tensor, stored.encode(p.numpy())))
        return model

    def _open(self, bundle: Bundle) -> list[Backends]:
        with contextlib.ExitStack() as stack:  # on a CPU, there is nothing to close
            candidates, _ = open_candidates(bundle, self._settings, stack)
        return [candidate for candidate in candidates if isinstance(candidate, Backends)]

    def _open_stored(self) -> list[Backends]:
        candidates, precision = self._open(self._bundle), self._bundle.manifest.precision
        stored: dict[EncoderBackend, EncoderBackend] = {
            encoder: StoredEncoder(
                encoder.name, encoder.encode, self._store / f"{precision} {encoder.name}"
            )
            for encoder in (candidate.encoder for candidate in candidates)
            if not isinstance(encoder, QuantisedGraph)
        }
        return [c._replace(encoder=stored.get(c.encoder, c.encoder)) for c in candidates]


def print_sound(run: Run) -> None:
    row, _ = run.judge()
    print("\n{encoder} + {decoder} in {decoder_precision}: {faults} faults".format_map(row))
    print(f"{'check':64}{'all photos':>14}{'limit':>9}{f'hardest {FEW}':>14}{'limit':>9}")
    for bound in run.bounds:
        hardest = run.tally.of({ALL_PHOTOS, *run.tally.hardest(bound, run.captions, FEW)})
        checks = [check for part in (run.tally, hardest) for check in part.judge([bound])[0]]
        if checks:
            cells = "".join("{1:>14}{2:>9}".format(*figures(check)) for check in checks)
            verdict = "" if all(check["passed"] for check in checks) else "  FAILED"
            print(f"{figures(checks[0])[0]:64}{cells}{verdict}")


def print_mutant(name: str, runs: Sequence[Run]) -> None:
    report = Report.of(runs, [])
    stage = next((f["stage"] for f in report.findings if f["verdict"] == "fault"), None)
    print(f"\n{name}: " + (f"fails at the {stage} stage" if stage else "PASSES"))
    checks = sorted((check for row in report.rows for check in row["checks"]), key=share_of_limit)
    worst = {(check["quantity"], check["statistic"]): check for check in checks}
    for check in [check for check in worst.values() if not check["passed"]] or checks[-1:]:
        print(f"  {share_of_limit(check):8.3g} x  {describe_check(check)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--photos", type=Path, required=True, help="none that calibrated int8")
    parser.add_argument("--sample", type=int, default=300, help="take the first so many, by name")
    parser.add_argument("--simulated", type=int, default=0, help="photos for int8's slow graphs")
    parser.add_argument("--mutants", nargs="*", help="their names; by default, all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--store", type=Path, required=True, help="keeps results; for one bundle of each precision"
    )
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    given.store.mkdir(parents=True, exist_ok=True)
    bundle, photos = open_bundle(given.bundle), sorted(find_photos([given.photos]))
    study = Study(checkpoint_folder(given.checkpoint), bundle, given.store, given.threads)

    if count := given.sample:
        for run in study.kept(f"sound {count}", partial(study.sound, photos[:count])):
            print_sound(run)
    if count := given.simulated:
        work = partial(study.simulated, photos[:count])
        for run, unused in study.kept(f"simulated {count}", work):
            print_sound(run)
            sizes = {"all photos": 0, f"the hardest {FEW}": -FEW, "the hardest one": -1}
            for size, place in sizes.items():
                print(f"unused int8 range, on {size}: {np.sort(unused, 0)[place].max():.3g}")
    known = mutants.MUTANTS | mutants.MILD_MUTANTS
    for name in known if given.mutants is None else given.mutants:
        print_mutant(name, study.kept(name, partial(study.mutant, known[name][1], photos[:FEW])))


if __name__ == "__main__":
    main()
