"""A TIFF's tags, read without Pillow, which gives up on some that are damaged or 64-bit."""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

_CODE_OF_TYPE = {3: "H", 4: "I", 13: "I", 16: "Q", 18: "Q"}  # whole numbers and offsets
_MOST_ENTRIES, _MOST_VALUES = 4096, 8


class Entry(NamedTuple):
    position: int  # in the file
    tag: int
    values: tuple[int, ...]  # the first few, if they are whole numbers


def tiff_entries(tiff: IO[bytes], directory: int | None = None) -> Iterator[Entry]:
    """Those of the first picture, or of the directory at that offset, as far as the file goes."""
    tiff.seek(0)
    start = tiff.read(4)
    order, word = "<" if start.startswith(b"II") else ">", "Q" if 43 in start[2:] else "I"
    word_bytes = struct.calcsize(word)

    def read(position: int, layout: str) -> tuple[int, ...]:
        size = struct.calcsize(order + layout)
        tiff.seek(min(position, 2**40))
        return struct.unpack(order + layout, tiff.read(size).ljust(size, b"\0"))

    if directory is None:
        (directory,) = read(word_bytes, word)
    count_code = "Q" if word == "Q" else "H"
    for index in range(min(*read(directory, count_code), _MOST_ENTRIES)):
        position = directory + struct.calcsize(count_code) + index * (4 + 2 * word_bytes)
        tag, kind, count, elsewhere = read(position, f"HH2{word}")
        if code := _CODE_OF_TYPE.get(kind):
            fits = count * struct.calcsize(code) <= word_bytes
            place = position + 4 + word_bytes if fits else elsewhere
            yield Entry(position, tag, read(place, code * min(count, _MOST_VALUES)))
        else:
            yield Entry(position, tag, ())
