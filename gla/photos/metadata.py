"""What people have typed into a photo file: its XMP, and its EXIF and IPTC under XMP's names."""

import contextlib
import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from gla.errors import one_line
from gla.photos.decoding import open_image
from gla.photos.formats import UnreadablePhoto, checked_format

_EXIF: dict[int, str] = {
    ExifTags.Base.ImageDescription: "tiff:ImageDescription",
    ExifTags.Base.Artist: "dc:creator",
    ExifTags.Base.Copyright: "dc:rights",
    ExifTags.Base.Rating: "xmp:Rating",
}
_WINDOWS_EXIF: dict[int, str] = {  # in UTF-16
    ExifTags.Base.XPTitle: "dc:title",
    ExifTags.Base.XPComment: "exif:UserComment",
    ExifTags.Base.XPAuthor: "dc:creator",
    ExifTags.Base.XPKeywords: "dc:subject",
}
_IPTC = {  # by their numbers in record 2. digiKam takes all of these from a sidecar alone.
    5: "dc:title",
    10: "photoshop:Urgency",
    15: "photoshop:Category",
    20: "photoshop:SupplementalCategories",
    25: "dc:subject",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}
_PNG_TEXT = {
    "Description": "dc:description",
    "Title": "dc:title",
    "Comment": "exif:UserComment",
    "Author": "dc:creator",
    "Copyright": "dc:rights",
}


def read_metadata(photo: Path) -> tuple[bytes, list[tuple[str, list[str]]]]:
    """The XMP packet, and the other fields with their values. No pixel is decoded."""
    try:
        with photo.open("rb") as file:
            blocks = _blocks(file, checked_format(file))
            fields = list(_iptc_fields(blocks.get("iptc", b"")))
            fields += [(name, [blocks[key]]) for key, name in _PNG_TEXT.items() if key in blocks]
            with contextlib.suppress(Exception):  # as in browsers, damaged EXIF counts as absent
                fields.extend(_exif_fields(blocks.get("exif") or b""))
            fields.append(("exif:UserComment", [_text(blocks.get("comment", b""))]))
    except (UnreadablePhoto, MemoryError):
        raise
    except Exception as error:  # the readers report damage with almost any type
        raise UnreadablePhoto(f"its metadata cannot be read ({one_line(error)})") from error
    packet = blocks.get("xmp") or b""
    return packet.encode() if isinstance(packet, str) else bytes(packet), fields


def _blocks(file: BinaryIO, format: str) -> dict[Any, Any]:
    if format == "PNG":
        return _png_blocks(file)
    if format == "HEIC":
        import pillow_heif

        file.seek(0)
        return dict(pillow_heif.open_heif(file).info)
    image = open_image(file, format)
    if format == "GIF":  # Pillow passes over its XMP
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            packet = data[data.find(b"<x:xmpmeta") : data.find(b"</x:xmpmeta>") + 12]
        return image.info | {"xmp": packet}
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        iptc = image.tag.tagdata.get(TiffImagePlugin.IPTC_NAA_CHUNK, b"")
        return image.info | {"exif": image.getexif(), "iptc": iptc}
    return image.info | {"iptc": image.info.get("photoshop", {}).get(0x0404, b"")}


def _png_blocks(file: BinaryIO) -> dict[Any, Any]:
    """Text may follow the pixels, where Pillow's image finds it only by decoding them."""
    chunks = PngImagePlugin.PngStream(file)
    file.seek(8)
    with contextlib.suppress(struct.error, SyntaxError):  # the end of the file
        while True:
            kind, start, length = chunks.read()
            if kind in (b"tEXt", b"zTXt", b"iTXt", b"eXIf"):
                chunks.call(kind, start, length)
            file.seek(start + length + 4)
    blocks = dict(chunks.im_info)
    for name in ("exif", "iptc", "xmp"):  # in hexadecimal, as ImageMagick and Exiv2 keep them
        if profile := blocks.get(f"Raw profile type {name}"):
            blocks.setdefault(name, bytes.fromhex(profile.split("\n", 3)[-1]))
    return blocks


def _iptc_fields(block: bytes) -> Iterator[tuple[str, list[str]]]:
    fields: dict[str, list[str]] = {}
    position = first.start() if (first := re.search(rb"\x1c[\x01\x02]", block)) else len(block)
    while block.startswith(b"\x1c", position) and position + 5 <= len(block):
        record, number, size = struct.unpack_from(">xBBH", block, position)
        position += 5 + size
        if record == 2 and number in _IPTC:
            fields.setdefault(_IPTC[number], []).append(_text(block[position - size : position]))
    yield from fields.items()


def _exif_fields(exif: Image.Exif | bytes) -> Iterator[tuple[str, list[str]]]:
    if isinstance(exif, bytes):
        block, exif = exif, Image.Exif()
        exif.load(block)
    for tag in sorted(exif.keys() & _EXIF):
        value = exif[tag]  # Pillow reads text as Latin-1, though most programs write UTF-8
        data = value if isinstance(value, bytes) else str(value).encode("latin-1", "replace")
        yield _EXIF[tag], [_text(data)]
    for tag in sorted(exif.keys() & _WINDOWS_EXIF):
        name, text = _WINDOWS_EXIF[tag], bytes(exif[tag]).decode("utf-16-le", "ignore")
        yield name, text.split(";") if name in ("dc:creator", "dc:subject") else [text]
    camera = exif.get_ifd(ExifTags.IFD.Exif)
    if isinstance(comment := camera.get(ExifTags.Base.UserComment), bytes):
        is_wide, wide = comment.startswith(b"UNICODE"), "utf-16" + ("le", "be")[exif.endian == ">"]
        text = comment[8:].decode(wide, "ignore") if is_wide else _text(comment[8:])
        yield "exif:UserComment", [text]
    taken = str(camera.get(ExifTags.Base.DateTimeOriginal))
    if date := re.match(r"([12]\d{3}):(\d\d):(\d\d) (\d\d:\d\d:\d\d)", taken):
        offset = camera.get(ExifTags.Base.OffsetTimeOriginal, "").strip(" :")
        yield "exif:DateTimeOriginal", [date.expand(r"\1-\2-\3T\4") + offset]


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
