"""What photo managers show of a photo, by their own rules, from what exiftool reads.

The rules are those of Immich's server/src/services/metadata.service.ts; of digiKam's
loadSidecarData and the default read orders in dmetadatasettingscontainer.cpp, with sidecars turned
on; and of darktable's src/common/exif.cc.
"""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest


class Shown(NamedTuple):
    caption: str | None
    tags: set[str]  # levels are joined by /
    rating: int | None
    title: str | None = None
    rights: str | None = None
    creator: str | None = None


class Exiftool:
    """One process for all commands, since starting it takes far longer than running one."""

    def __init__(self, process):
        self._process = process

    def run(self, *arguments):
        words = [str(word.absolute()) if isinstance(word, Path) else word for word in arguments]
        print(*words, "-execute", sep="\n", file=self._process.stdin, flush=True)
        return "".join(iter(self._process.stdout.readline, "{ready}\n"))

    def write(self, path, *assignments):
        said = self.run("-overwrite_original", "-m", *assignments, Path(path))
        assert "Error" not in said, said
        assert "Warning" not in said, said

    def read(self, path, *options):
        return json.loads(self.run("-json", "-n", *options, Path(path)))[0]


@contextlib.contextmanager
def running_exiftool():
    if not shutil.which("exiftool"):
        pytest.skip("needs exiftool")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["exiftool", "-stay_open", "True", "-@", "-"]
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:
        try:
            yield Exiftool(process)
        finally:
            process.kill()


def listed(value):
    return [] if value is None else list(map(str, value if isinstance(value, list) else [value]))


def _first(tags, *names):
    return next((tags[name] for name in names if tags.get(name) not in (None, "", [])), None)


def in_immich(exiftool, photo):
    """Each tag of the sidecar replaces the photo's of that name."""
    candidates = (Path(f"{photo}.xmp"), Path(photo).with_suffix(".xmp"))
    sidecar = next(filter(Path.exists, candidates), None)
    tags = exiftool.read(photo) | (exiftool.read(sidecar) if sidecar else {})
    swapped = [
        t.translate(str.maketrans("|/", "/|")) for t in listed(tags.get("HierarchicalSubject"))
    ]
    keywords = listed(tags.get("TagsList")) or swapped or listed(tags.get("Keywords"))
    return Shown(_first(tags, "ImageDescription", "Description"), set(keywords), tags.get("Rating"))


def in_digikam(exiftool, photo):
    """A sidecar hides all of the photo's XMP, and the EXIF and IPTC fields that XMP has too."""
    sidecar = Path(f"{photo}.xmp")
    tags = exiftool.read(sidecar if sidecar.exists() else photo, "-G1", "-a")
    captions = ("XMP-dc:Description", "XMP-exif:UserComment", "XMP-tiff:ImageDescription")
    lists = ("XMP-digiKam:TagsList", "XMP-lr:HierarchicalSubject", "XMP-dc:Subject")
    return _shown(
        tags,
        _first(tags, *captions, "IFD0:ImageDescription", "IPTC:Caption-Abstract"),
        _first(tags, *lists, "IPTC:Keywords"),
    )


def in_darktable(exiftool, photo):
    """Reading a sidecar first clears what the photo gave."""
    tags = exiftool.read(f"{photo}.xmp", "-G1", "-a")
    keywords = _first(tags, "XMP-lr:HierarchicalSubject", "XMP-dc:Subject")
    return _shown(tags, tags.get("XMP-dc:Description"), keywords)


def _shown(tags, caption, keywords):
    others = ("XMP-xmp:Rating", "XMP-dc:Title", "XMP-dc:Rights", "XMP-dc:Creator")
    return Shown(caption, {k.replace("|", "/") for k in listed(keywords)}, *map(tags.get, others))


def in_all_three(exiftool, photo):
    """They must agree. Immich shows no title, rights or creator."""
    digikam = in_digikam(exiftool, photo)
    assert in_darktable(exiftool, photo) == digikam
    assert in_immich(exiftool, photo)[:3] == digikam[:3]
    return digikam
