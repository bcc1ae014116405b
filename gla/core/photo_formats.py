"""The formats of photo files, known by their first bytes."""

import re

SIGNATURE_BYTES = 64
RAW = "camera raw"
# Known only so that a user is told what they are.
_REFUSED = {
    RAW: rb"II\*\0....CR\x02|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|....ftypcrx |II....HEAPCCDR|FOVb|\0MRM",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
}
# Pillow reads many more, some through outside programs; a caption service should not.
_READ = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....)+avi[fs])",
    "HEIC": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
FORMATS = tuple(_READ)


def format_of(start: bytes) -> str | None:
    """That of a file which starts with these SIGNATURE_BYTES. gla reads only those in FORMATS."""
    signatures = (_REFUSED | _READ).items()  # in this order, since some raw files are TIFFs too
    return next((name for name, signature in signatures if re.match(signature, start, re.S)), None)
