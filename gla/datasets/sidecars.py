"""A folder of text files, each of which holds a photo's captions, one to a line."""

from pathlib import Path

from gla.core.files import read_lines
from gla.datasets.images import CaptionedImage
from gla.datasets.tables import warn_of
from gla.errors import GlaError
from gla.photos.finding import Skipped, find_photos, find_sidecars


def sidecar_images(folder: Path) -> list[CaptionedImage]:
    """Each photo's photo.jpg.txt or photo.txt; in a folder without photos, every .txt file."""
    texts = [
        file
        for file in sorted(folder.rglob("*.[tT][xX][tT]"))
        if file.is_file() and "/." not in f"/{file.relative_to(folder)}"
    ]
    photos = list(find_photos([folder], Skipped()))
    sidecar_of = _sidecars_beside(photos) if photos else {t.with_suffix(""): t for t in texts}
    if not sidecar_of:
        tables = sorted(folder.glob("metadata.*"))
        advice = f"; for the captions in {tables[0].name}, name that file" if tables else ""
        raise GlaError(
            f"{folder}: no photo in it has a sidecar, as photo.txt for photo.jpg{advice}"
        )
    images = []
    for photo in photos or sidecar_of:
        name = photo.relative_to(folder).as_posix()
        lines = read_lines(sidecar_of[photo], GlaError) if photo in sidecar_of else ()
        images.append(CaptionedImage(name, name, [], [line for _, line in lines]))
    unread = sorted(set(texts).difference(sidecar_of.values()))
    warn_of(folder, "left out text files that are no photo's sidecar", unread)
    return images


def _sidecars_beside(photos: list[Path]) -> dict[Path, Path]:
    photo_of: dict[Path, Path] = {}
    for photo in photos:
        sidecar = next(filter(Path.is_file, find_sidecars(photo, ".txt")), None)
        if sidecar and (other := photo_of.setdefault(sidecar, photo)) != photo:
            raise GlaError(
                f"{sidecar} could describe {other.name} or {photo.name}; rename it to "
                f"{other.name}.txt or {photo.name}.txt"
            )
    return {photo: sidecar for sidecar, photo in photo_of.items()}
