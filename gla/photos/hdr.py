"""HDR photos, tone-mapped to sRGB. capi/src/photos/hdr.cpp does the same."""

import io
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Primaries and transfer curves are known by their numbers in ITU-T H.273.
_PQ, _HLG = 16, 18
_SRGB_OF_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}  # BT.2020 and Display P3
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_WHITE_NITS, _HLG_PEAK_NITS, _PQ_PEAK_NITS = 203, 1000, 10_000  # as in ITU-R BT.2408
_KNEE = 0.75  # of white: less light is kept as it is, and more is compressed
_STEPS = 4095  # of linear light


def note_colour_codes(image: Image.Image, file: IO[bytes], format: str) -> None:
    """Put the file's primaries and transfer curve in `image.info`, where pillow-heif does."""
    file.seek(0)
    codes = None
    if format in ("HEIC", "AVIF"):
        codes = _heif_codes(memoryview(file.read()))
    elif format == "PNG" and (chunk := re.search(rb"(?s)\0\0\0\x04cICP(..)", file.read(2**16))):
        codes = tuple(chunk[1])
    if codes:
        names = ("color_primaries", "transfer_characteristics")
        image.info["nclx_profile"] = dict(zip(names, codes, strict=True))


def is_hdr(image: Image.Image) -> bool:
    return image.info.get("nclx_profile", {}).get("transfer_characteristics") in (_PQ, _HLG)


def tone_mapped(image: Image.Image, codes: dict[str, int]) -> Image.Image:
    levels, signal = np.asarray(image.convert("RGB")), np.linspace(0, 1, 256)
    if codes["transfer_characteristics"] == _PQ:
        root = signal ** (32 / 2523)
        light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (
            8192 / 1305
        )
        nits = (_PQ_PEAK_NITS * light).astype(np.float32)[levels]  # [H, W, 3]
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)[levels]
        nits = _HLG_PEAK_NITS * scene * (scene @ _LUMINANCE)[..., None] ** 0.2
    matrix = np.array(_SRGB_OF_PRIMARIES.get(codes["color_primaries"], np.eye(3)), np.float32)
    return Image.fromarray(_to_srgb(np.maximum(nits @ matrix.T / _WHITE_NITS, 0)))


def _to_srgb(light: NDArray[np.float32]) -> NDArray[np.uint8]:
    """A pixel's channels are dimmed together, which keeps its hue."""
    peak = np.maximum(light.max(-1, keepdims=True), _KNEE)
    excess = peak - _KNEE
    light = light * (_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak
    steps = np.linspace(0, 1, _STEPS + 1)
    curve = np.where(steps <= 0.0031308, 12.92 * steps, 1.055 * steps ** (1 / 2.4) - 0.055)
    levels = np.rint(255 * curve).astype(np.uint8)
    return np.asarray(levels[np.rint(light * _STEPS).astype(np.uint16)])


def _heif_codes(file: memoryview) -> tuple[int, ...] | None:
    """Those of the primary picture, since a gain map beside it has its own."""
    try:
        meta = dict(_boxes(dict(_boxes(file))[b"meta"][4:]))
        parts = dict(_boxes(meta[b"iprp"]))
        properties = list(_boxes(parts[b"ipco"]))
        own = [properties[i] for i in _properties_of(meta[b"pitm"][4:], parts[b"ipma"])]
    except LookupError:  # a sequence need not have a primary picture
        return None
    # A grid may leave the colours to its tiles, which come first.
    for kind, body in own if b"colr" in dict(own) else properties:
        if kind == b"colr" and bytes(body[:4]) == b"nclx":
            return int.from_bytes(body[4:6]), int.from_bytes(body[6:8])
    return None


def _properties_of(item: memoryview, associations: memoryview) -> list[int]:
    id_bytes, index_bytes = 4 if associations[0] else 2, 1 + associations[3] % 2
    entries = io.BytesIO(associations[8:])
    while found := entries.read(id_bytes):
        count = int.from_bytes(entries.read(1))
        numbers = [int.from_bytes(entries.read(index_bytes)) for _ in range(count)]
        if int.from_bytes(found) == int.from_bytes(item):
            flag = 1 << 8 * index_bytes - 1  # marks a property as essential
            return [number % flag - 1 for number in numbers if number % flag]
    return []


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while size := int.from_bytes(data[:4]):
        start, size = (16, int.from_bytes(data[8:16])) if size == 1 else (8, size)
        yield bytes(data[4:8]), data[start:size]
        data = data[max(size, start) :]
