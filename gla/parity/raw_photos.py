"""Photos as code reads them that ignores some of what gla honours, as Image.open() does."""

from collections.abc import Collection
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

PROFILE, ORIENTATION, TRANSPARENCY = "colour profiles", "EXIF orientation", "transparency"


def ignorable(photo: Path) -> set[str]:
    """Those of the three that the photo has."""
    try:
        with Image.open(photo) as image:
            image.load()
            has = {
                PROFILE: bool(image.info.get("icc_profile")),
                ORIENTATION: image.getexif().get(ExifTags.Base.Orientation) in range(2, 9),
                TRANSPARENCY: image.has_transparency_data,
            }
    except Exception:  # gla reads some files that Pillow alone fails on, with almost any type
        return set()
    return {name for name, is_there in has.items() if is_there}


def read_ignoring(photo: Path, ignored: Collection[str]) -> Image.Image:
    with Image.open(photo) as file:
        image = file.copy() if ORIENTATION in ignored else ImageOps.exif_transpose(file)
    profile = None if PROFILE in ignored else image.info.get("icc_profile")
    if image.has_transparency_data:
        image = image.convert("RGBA").convert("RGB" if TRANSPARENCY in ignored else "RGBA")
    image = image.copy()  # without the EXIF block that Pillow has cached
    image.info = {"icc_profile": profile}
    return image
