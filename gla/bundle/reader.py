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
        contents = _read(self.folder / name)
        _verify(self.folder / name, self.manifest.files[name], contents)
        return contents

    def read_weights(self) -> FoldedWeights:
        path = self.folder / names.DECODER_WEIGHTS
        try:
            weights = load(self.read(names.DECODER_WEIGHTS))
            self.manifest.decoder.check(weights, self.manifest.precision)
        except (SafetensorError, ValueError, KeyError) as cause:
            raise BundleError(f"{path}: does not fit the manifest: {cause}; {_REMEDY}") from cause
        return weights

    def read_probe(self) -> Probe:
        path, shape = self.folder / names.PROBE, self.manifest.decoder
        size = self.manifest.image_size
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
    checks = tuple(pool.submit(_verify, folder / name, manifest.files[name]) for name in graphs)
    pool.shutdown(wait=False)
    for name, checksum in manifest.files.items():
        if name not in graphs:
            _verify(folder / name, checksum)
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
    if not isinstance(saved := read_json(path, BundleError), dict):
        raise BundleError(f"{path}: not a manifest; {_REMEDY}")

    # Versions come first, because a later format may keep its checksums in another way.
    for field, highest in (("format_version", FORMAT_VERSION), ("weight_layout", WEIGHT_LAYOUT)):
        if isinstance(found := saved.get(field), int) and found > highest:
            raise BundleError(
                f"{path}: {field} {found} is newer than this gla reads ({highest}); upgrade gla"
            )
    checksum = _read(folder / names.MANIFEST_CHECKSUM).decode("latin-1").strip()
    _verify(path, checksum)
    try:
        return Manifest.from_json(saved)
    except ValueError as cause:
        raise BundleError(f"{path}: {cause}") from cause


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as cause:
        raise BundleError(f"{path}: {cause.strerror}; {_REMEDY}") from cause


def _verify(path: Path, checksum: str, contents: bytes | None = None) -> None:
    try:
        found = sha256_of_file(path) if contents is None else hashlib.sha256(contents).hexdigest()
    except OSError as cause:
        raise BundleError(f"{path}: {cause.strerror}; {_REMEDY}") from cause
    if found == checksum:
        return
    if path.suffix == ".json" and b"\r\n" in _read(path):  # gla writes only line feeds
        raise BundleError(
            f"{path}: its line endings were changed, as Git's autocrlf does; put '* -text' in "
            "a .gitattributes file in the bundle's folder, and copy the bundle there again"
        )
    record = names.MANIFEST_CHECKSUM if path.name == names.MANIFEST else names.MANIFEST
    raise BundleError(
        f"{path}: damaged or altered: its SHA-256 checksum is not the one in {record}; {_REMEDY}"
    )
