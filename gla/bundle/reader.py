"""Opening a bundle, which is refused unless every file is as it was exported."""

import contextlib
import hashlib
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from safetensors import SafetensorError
from safetensors.numpy import load

from gla.bundle import manifest as names
from gla.bundle.manifest import FORMAT_VERSION, WEIGHT_LAYOUT, Manifest
from gla.bundle.probe import Probe
from gla.core.files import read_json, sha256_of_file
from gla.core.folded import FoldedWeights
from gla.core.vocabulary import Vocabulary
from gla.errors import BundleError

_REMEDY = "copy or export the bundle again"
Stamp: TypeAlias = list[tuple[int, int, int]]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    vocabulary: Vocabulary
    checks: tuple[Future[None], ...] = ()
    stamp: Stamp | None = None  # from before any file was read

    def wait_until_verified(self) -> None:
        """Call it after loading files by their paths: it proves that those were the ones hashed."""
        wait(self.checks)
        if self.stamp is not None and _stamp(self.folder) != self.stamp:
            raise BundleError(f"{self.folder} changed while it was being opened; open it again")
        for check in self.checks:
            check.result()

    def read(self, name: str) -> bytes:
        """A file's contents, which are checked as they are read."""
        path = self.folder / name
        try:
            data = path.read_bytes()
        except OSError as cause:
            raise BundleError(f"{path}: {cause.strerror}; {_REMEDY}") from cause
        _compare(path, hashlib.sha256(data).hexdigest(), self.manifest.files[name], names.MANIFEST)
        return data

    def read_weights(self) -> FoldedWeights:
        path = self.folder / names.DECODER_WEIGHTS
        try:
            weights = load(self.read(names.DECODER_WEIGHTS))
            self.manifest.decoder.check(weights, self.manifest.precision)
        except (SafetensorError, ValueError, KeyError) as cause:
            raise BundleError(f"{path}: does not fit the manifest: {cause}; {_REMEDY}") from cause
        return weights

    def read_probe(self) -> Probe:
        path, size, shape = (
            self.folder / names.PROBE,
            self.manifest.image_size,
            self.manifest.decoder,
        )
        try:
            probe = Probe(**load(self.read(names.PROBE)))
            photos = max(len(probe.pixels), 1)
        except (SafetensorError, TypeError, KeyError) as cause:
            raise BundleError(f"{path}: not a probe: {cause}; {_REMEDY}") from cause
        if [(part.dtype.name, *part.shape) for part in probe] != [
            ("uint8", photos, size, size, 3),
            ("float32", photos, shape.features, shape.feature_width),
            ("bool", photos, shape.features),
        ]:
            raise BundleError(f"{path}: does not fit the manifest; {_REMEDY}")
        return probe


def open_bundle(path: str | os.PathLike[str]) -> Bundle:
    bundle = start_opening(path)
    bundle.wait_until_verified()
    return bundle


def start_opening(path: str | os.PathLike[str]) -> Bundle:
    """The encoder's graphs are still being hashed, which takes about as long as loading them."""
    folder = Path(path).absolute()
    stamp, manifest = _stamp(folder), read_manifest(folder)
    pool = ThreadPoolExecutor(2, "gla-checksums")
    graphs = [name for name in manifest.files if name in (names.ENCODER, *names.OPTIONAL_CONTENTS)]
    checks = tuple(
        pool.submit(_verify, folder / n, manifest.files[n], names.MANIFEST) for n in graphs
    )
    pool.shutdown(wait=False)
    for name, checksum in manifest.files.items():
        if name not in graphs:
            _verify(folder / name, checksum, names.MANIFEST)
    vocabulary = Vocabulary.read(folder / names.VOCABULARY, BundleError)
    if len(vocabulary) != manifest.decoder.words:
        raise BundleError(
            f"{folder / names.VOCABULARY}: {len(vocabulary)} words, but the manifest says "
            f"{manifest.decoder.words}; {_REMEDY}"
        )
    return Bundle(folder, manifest, vocabulary, checks, stamp)


def _stamp(folder: Path) -> Stamp:
    """Differs once the folder, a link to it or a file is written or replaced, even if put back."""
    paths = [folder, *(folder / name for name in (*names.CONTENTS, *names.OPTIONAL_CONTENTS))]
    stamp = []
    for path, follows in [(folder, False), *((path, True) for path in paths)]:
        with contextlib.suppress(OSError, ValueError):  # a missing file is reported when it is read
            status = path.stat(follow_symlinks=follows)
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamp


def read_manifest(folder: Path) -> Manifest:
    path = folder / names.MANIFEST
    if not os.path.isdir(folder):
        raise BundleError(
            f"{folder}: no such folder; a bundle is the folder that gla-export writes"
        )
    if not os.path.exists(path) and os.path.exists(folder / "config.json"):
        raise BundleError(f"{folder} is a checkpoint; make a bundle of it with gla-export")
    saved = read_json(path, BundleError)

    # Versions come first, because a later format may keep its checksums in another way.
    for field, highest in (("format_version", FORMAT_VERSION), ("weight_layout", WEIGHT_LAYOUT)):
        found = saved.get(field) if isinstance(saved, dict) else None
        if isinstance(found, int) and found > highest:
            raise BundleError(
                f"{path}: {field} {found} is newer than this gla reads ({highest}); upgrade gla"
            )
    checksum = folder / names.MANIFEST_CHECKSUM
    try:
        _verify(path, checksum.read_bytes().decode("latin-1").strip(), checksum.name)
        return Manifest.from_json(saved)
    except OSError as cause:
        raise BundleError(f"{checksum}: {cause.strerror}; {_REMEDY}") from cause
    except ValueError as cause:
        raise BundleError(f"{path}: {cause}") from cause


def _verify(path: Path, checksum: str, recorded_in: str) -> None:
    try:
        found = sha256_of_file(path)
    except OSError as cause:
        raise BundleError(f"{path}: {cause.strerror}; {_REMEDY}") from cause
    _compare(path, found, checksum, recorded_in)


def _compare(path: Path, found: str, checksum: str, recorded_in: str) -> None:
    if found != checksum:
        if path.suffix == ".json" and b"\r\n" in path.read_bytes():  # gla writes only line feeds
            raise BundleError(
                f"{path}: its line endings were changed, as Git's autocrlf does; put '* -text' in "
                "a .gitattributes file in the bundle's folder, and copy the bundle there again"
            )
        raise BundleError(
            f"{path}: damaged or altered: its SHA-256 checksum is not the one in {recorded_in}; "
            f"{_REMEDY}"
        )
