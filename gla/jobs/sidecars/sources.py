"""The metadata that a photo's sidecar would hide, and so must repeat."""

import re
from pathlib import Path

from gla.jobs.sidecars.xmp import MAX_BYTES, Xmp
from gla.photos.metadata import read_metadata

# Immich shows the second, which is XMP's name for EXIF's caption, and other programs the first.
CAPTIONS = CAPTION, EXIF_CAPTION = "dc:description", "tiff:ImageDescription"
COMMENTS = ("exif:UserComment", "acdsee:notes")  # digiKam and darktable show these as captions
_CAMERA_BOILERPLATE = re.compile(  # in the case that cameras use, which people seldom do
    r"((OLYMPUS|(KONICA )?MINOLTA|SANYO|KODAK|SAMSUNG|GE|TOSHIBA) )?"
    r"(DIGITAL (STILL )?CAMERA|Digital Still ?Camera)|SONY DSC|SAMSUNG( CAMERA PICTURES| CSC)?"
    r"|<(?i:Digimax|KENOX|Samsung|VLUU) .*>|Exif_JPEG_\w+|DCIM[\\/]\S*|LEAD Technologies Inc\. V.*"
    r"|default|dav|sdr|r?hdr|cof|mde|ptr|bty|(oz)?nor"
)
_APP_DATA = re.compile(  # what phones and editors leave as a comment: a code, settings or a credit
    r"Screenshot$|(?![A-Z]?[a-z]+[.!]?$)[!-~]+$|.*([=;{}_]|://|JPEG|Imaging)"
    r"|(?i:(file )?(creat|generat|optimi[sz]|compress|process|convert|edit|cropp|resiz|sav)ed"
    r"|file written|made) (with|by|using) ",
    re.S,
)
# Of a photo's own XMP, these tell how the file was made. From a sidecar, a turn or a history of
# edits would be applied a second time.
_ONLY_FOR_THE_FILE = re.compile(
    r"tiff:Orientation|darktable:(?!colorlabels|xmp_version).*"
    r"|xmpNote:HasExtendedXMP|photoshop:DocumentAncestors"
)


def typed_text(xmp: Xmp, *names: str) -> str:
    """The first of these fields' texts that is not empty, nor what a camera or an app fills in."""
    for name in names:
        text, is_comment = xmp.text(name), name in COMMENTS
        is_boilerplate = (is_comment or name in CAPTIONS) and _CAMERA_BOILERPLATE.fullmatch(text)
        if text and not (is_boilerplate or (is_comment and _APP_DATA.match(text))):
            return text
    return ""


def embedded_xmp(photo: Path) -> Xmp:
    """The photo's own XMP, with the gaps filled from its IPTC and EXIF."""
    packet, fields = read_metadata(photo)
    if len(packet) > MAX_BYTES:
        raise ValueError(f"its XMP is past the limit of {MAX_BYTES // 10**6} MB")
    xmp = Xmp()
    try:
        stored = Xmp(packet, recover=True)
    except ValueError:  # no other program can read it either
        stored = Xmp()
    for name in stored.names():
        if not _ONLY_FOR_THE_FILE.fullmatch(name):
            xmp.copy(name, stored)
    for name, values in fields:
        if name == "dc:subject":
            xmp.set(name, dict.fromkeys([*xmp.values(name), *values]))
        elif name == "exif:DateTimeOriginal" and not xmp.values("xmp:CreateDate"):
            continue  # any date in a sidecar makes Immich drop the photo's dates and time zone
        elif not typed_text(xmp, name):
            xmp.set(name, values)
    return xmp
