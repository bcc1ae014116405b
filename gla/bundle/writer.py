"""Sealing a folder of exported files into a bundle."""

from dataclasses import asdict, replace
from pathlib import Path

from gla.bundle.manifest import CONTENTS, MANIFEST, MANIFEST_CHECKSUM, OPTIONAL_CONTENTS, Manifest
from gla.core.files import sha256_of_file, write_json


def seal(folder: Path, manifest: Manifest) -> None:
    """Write `manifest`, with the checksums of the files as they are now, and its own checksum."""
    present = (*CONTENTS, *(name for name in OPTIONAL_CONTENTS if (folder / name).exists()))
    files = {name: sha256_of_file(folder / name) for name in present}
    write_json(folder / MANIFEST, asdict(replace(manifest, files=files)))
    (folder / MANIFEST_CHECKSUM).write_text(sha256_of_file(folder / MANIFEST) + "\n", "ascii")
