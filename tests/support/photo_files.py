"""Photo files of every kind, each with the upright RGB picture that it should be read as."""

import functools
import io
import struct
import zlib
from typing import NamedTuple

import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, ImageCms

from tests.support.pictures import encoded, picture

UPRIGHT = picture(0)
GREY = UPRIGHT[..., 0]
ALPHA = picture(1)[..., 0]
# How a camera stores an upright picture under each EXIF orientation.
STORE = {
    1: lambda upright: upright,
    2: lambda upright: upright[:, ::-1],
    3: lambda upright: upright[::-1, ::-1],
    4: lambda upright: upright[::-1],
    5: lambda upright: upright.transpose(1, 0, 2),
    6: lambda upright: np.rot90(upright),
    7: lambda upright: upright.transpose(1, 0, 2)[::-1, ::-1],
    8: lambda upright: np.rot90(upright, -1),
}


class Sample(NamedTuple):
    file: bytes
    twin: np.ndarray  # uint8 [H, W] or [H, W, 3]
    mean_error: float = 0  # in grey levels: what the format loses


def exif_of(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def oriented(upright, orientation, format, **options):
    stored = np.ascontiguousarray(STORE[orientation](upright))
    if format == "HEIC":
        return heic(stored, exif=exif_of(orientation))
    return encoded(stored, format, exif=exif_of(orientation), lossless=True, **options)


def heic(pixels, **options):
    mode = "RGBA"[: pixels.shape[2]] + (";16" if pixels.itemsize == 2 else "")
    size, buffer = pixels.shape[1::-1], io.BytesIO()
    pillow_heif.encode(mode, size, pixels.tobytes(), buffer, quality=95, **options)
    return buffer.getvalue()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(levels, bits, before=b"", after=b"", claimed_size=None):
    """Grey or colour, with or without alpha, at depths that Pillow cannot write."""
    levels = np.atleast_3d(levels)
    height, width, bands = levels.shape
    wide = levels.astype(">u2").view(np.uint8).reshape(height, -1, 2)
    rows = np.packbits(np.unpackbits(wide, axis=2)[..., -bits:].reshape(height, -1), axis=1)
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[bands]
    header = struct.pack(">IIBBxxx", *(claimed_size or (width, height)), bits, kind)
    pixels = chunk(b"IDAT", zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + before
        + pixels
        + after
        + chunk(b"IEND", b"")
    )


def grey_tiff(data, size, bits, photometric=1):
    tags = {256: size[0], 257: size[1], 258: bits, 259: 1, 262: photometric, 273: 110, 278: size[1]}
    tags[279] = len(data)
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


def tiff(levels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, levels, photometric="rgb", **options)
    return buffer.getvalue()


def claiming(format, width, height, **options):
    """A small file whose header claims this size."""
    if format == "PNG":
        return png(GREY, 8, claimed_size=(width, height))
    if format == "TIFF":
        return grey_tiff(bytes(100), (width, height), 8)
    file = bytearray(encoded(UPRIGHT, format, **options))
    if format == "JPEG":
        frame = b"\xff\xc2" if options.get("progressive") else b"\xff\xc0"
        struct.pack_into(">HH", file, file.index(frame) + 5, height, width)
    else:
        layout, offset = {"GIF": ("<HH", 6), "BMP": ("<ii", 18)}[format]
        struct.pack_into(layout, file, offset, width, height)
    return bytes(file)


def over_white(colours, alpha):
    colours, alpha = np.atleast_3d(colours), alpha[..., None] / 255
    return np.rint(colours * alpha + 255 * (1 - alpha)).astype(np.uint8).squeeze()


def raw_files():
    """Each laid out as its maker does, with a preview where there is one."""

    def with_preview(photometric, **options):
        buffer = io.BytesIO()
        with tifffile.TiffWriter(buffer, **options) as writer:
            writer.write(GREY[:12, :16], subifds=2, subfiletype=1)
            writer.write(GREY[:6, :8], subfiletype=1)
            writer.write(GREY.astype(np.uint16), photometric=photometric)
        return buffer.getvalue()

    cr2 = grey_tiff(GREY.tobytes(), (64, 40), 8)
    return {
        "dng": tiff(UPRIGHT, extratags=[(50706, "B", 4, (1, 4, 0, 0))]),
        "nef": with_preview("cfa", byteorder=">"),
        "arw": with_preview("minisblack"),
        "iiq": with_preview("cfa", bigtiff=True),
        "pef": grey_tiff(GREY.tobytes(), (64, 40), 8, photometric=32803),
        "cr2": cr2[:8] + b"CR\2\0" + cr2[12:],
        "cr3": b"\0\0\0\x18ftypcrx \0\0\0\1crx isom",
        "orf": b"IIRO\x08\0\0\0",
        "raf": b"FUJIFILMCCD-RAW 0201",
        "rw2": b"IIU\0\x18\0\0\0",
    }


JPEG_XL = (b"\xff\x0a\xfa\x1f", b"\0\0\0\x0cJXL \r\n\x87\n")


def jpegs_that_lack_pixels():
    """Cut near the end, and where a decoder would take an end marker without complaint."""
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    plain, scans, restarts = (
        encoded(noise, "JPEG", **options)
        for options in ({}, {"progressive": True}, {"restart_marker_rows": 1})
    )
    return [
        *(file[:-cut] for file in (plain, scans, restarts) for cut in (12, 40)),
        scans[: scans.rindex(b"\xff\xc4")],
        restarts[: restarts.rindex(b"\xff\xd1")],
    ]


def whole_files():
    """By format: large enough that a cut falls among the pixels."""
    noise = np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8)
    formats = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
    return {format: encoded(noise, format) for format in formats} | {
        "HEIC": heic(noise),
        "JPEG progressive": encoded(noise, "JPEG", progressive=True),
        "TIFF LZW": encoded(noise, "TIFF", compression="tiff_lzw"),
        "WEBP lossless": encoded(noise, "WEBP", lossless=True),
    }


@functools.cache
def samples():
    return (
        _jpegs()
        | _pngs()
        | _profiles()
        | _orientations()
        | _tiffs()
        | _others()
        | _flawed()
        | _hdr()
        | _logos()
    )


def _jpegs():
    best = {"quality": 95, "subsampling": 0}
    inks = Image.fromarray(UPRIGHT).convert("CMYK")
    second = {"save_all": True, "append_images": [Image.fromarray(picture(1))]}
    return {
        "JPEG": Sample(encoded(UPRIGHT, "JPEG", **best), UPRIGHT, 1),
        "JPEG progressive": Sample(encoded(UPRIGHT, "JPEG", progressive=True, **best), UPRIGHT, 1),
        "JPEG grey": Sample(encoded(GREY, "JPEG", quality=95), GREY, 1),
        "JPEG CMYK": Sample(encoded(inks, "JPEG", **best), UPRIGHT, 1),
        "JPEG MPO": Sample(encoded(UPRIGHT, "MPO", **second, **best), UPRIGHT, 1),
        "JPEG with a trailer": Sample(encoded(UPRIGHT, "JPEG", **best) + b"a video", UPRIGHT, 1),
        **{
            f"JPEG {name} with no end, and trailer {seed}": Sample(
                encoded(UPRIGHT, "JPEG", **best, **options)[:-2] + _trailer(seed), UPRIGHT, 1
            )
            for name, options in {"baseline": {}, "progressive": {"progressive": True}}.items()
            for seed in range(4)
        },
        "JPEG with stray bytes": Sample(
            encoded(UPRIGHT, "JPEG", **best).replace(b"\xff\xdb", b"\0\0\xff\xdb", 1), UPRIGHT, 1
        ),
    }


def _trailer(seed):
    """As a Samsung panorama's, whose video holds bytes that look like markers."""
    video = b"\0\0\0\x18ftypmp42" + np.random.default_rng(seed).bytes(20_000)
    return b"\0\0\xe1\x08Motion_Panorama_MP4_000" + b"\xff\xd8" * (seed % 2) + video + b"SEFT"


def _pngs():
    found = {}
    for bits in (1, 2, 4, 8, 16):
        top = 2**bits - 1
        levels = np.rint(GREY / 255 * top)
        twin, key = np.rint(levels / top * 255).astype(np.uint8), int(levels[20, 30])
        keyed = png(levels, bits, chunk(b"tRNS", struct.pack(">H", key)))
        found[f"PNG grey {bits}"] = Sample(png(levels, bits), twin)
        found[f"PNG grey {bits} keyed"] = Sample(keyed, over_white(twin, (levels != key) * 255))
    for bits, scale in ((8, 1), (16, 257)):
        for name, colours in (("grey", GREY), ("colour", UPRIGHT)):
            file = png(np.dstack([colours, ALPHA]).astype(int) * scale, bits)
            found[f"PNG {name} {bits} alpha"] = Sample(file, over_white(colours, ALPHA))
        levels = UPRIGHT.astype(int) * scale
        found[f"PNG colour {bits}"] = Sample(png(levels, bits), UPRIGHT)
        key = levels[0, 0] + 1
        levels[:10], levels[10:20] = key, key - 1  # at 16 bits, these differ in the low byte only
        twin = over_white(levels // scale, (levels != key).any(axis=2) * 255)
        keyed = png(levels, bits, chunk(b"tRNS", struct.pack(">3H", *key)))
        found[f"PNG colour {bits} keyed"] = Sample(keyed, twin)
    for bits in (1, 2, 4, 8):
        palette = Image.fromarray(UPRIGHT).quantize(2**bits)
        twin, alphas = np.asarray(palette.convert("RGB")), np.linspace(0, 255, 2**bits).astype("u1")
        file = encoded(palette, bits=bits, transparency=alphas.tobytes())
        found[f"PNG palette {bits}"] = Sample(encoded(palette, bits=bits), twin)
        found[f"PNG palette {bits} alpha"] = Sample(file, over_white(twin, alphas[palette]))
    history = chunk(b"zTXt", b"History\0\0" + zlib.compress(b"edit " * 400_000))
    wrong_checksum = chunk(b"tEXt", b"Title\0a").replace(b"Title", b"Other")
    return found | {
        "PNG with 2 MB of text": Sample(
            png(STORE[6](UPRIGHT), 8, history + chunk(b"eXIf", exif_of(6)[6:])), UPRIGHT
        ),
        "PNG with 2 MB of late text": Sample(png(UPRIGHT, 8, after=history), UPRIGHT),
        "PNG with damaged text": Sample(png(UPRIGHT, 8, wrong_checksum), UPRIGHT),
    }


def _profiles():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    swapped = np.ascontiguousarray(UPRIGHT[..., ::-1])
    # One tag: a grey curve with no points, which means linear light.
    linear = struct.pack(
        ">I12s4s108sI4sII4s8x", 156, srgb[4:16], b"GRAY", srgb[20:], 1, b"kTRC", 144, 12, b"curv"
    )
    grey_profile = chunk(b"iCCP", b"linear\0\0" + zlib.compress(linear, level=0))
    light = GREY // 2 + 64
    shown = np.rint(255 * (1.055 * (light / 255) ** (1 / 2.4) - 0.055)).astype(np.uint8)
    tagged = {"icc_profile": red_is_blue, "lossless": True, "quality": 95}
    inks = Image.fromarray(UPRIGHT).convert("CMYK")
    return {
        f"{format} with a profile": Sample(encoded(swapped, format, **tagged), UPRIGHT, error)
        for format, error in {"PNG": 0.1, "WEBP": 0.1, "JPEG": 2, "AVIF": 2}.items()
    } | {
        "HEIC with a profile": Sample(heic(swapped, icc_profile=red_is_blue), UPRIGHT, 2),
        "PNG with a profile and alpha": Sample(
            encoded(np.dstack([swapped, ALPHA]), **tagged), over_white(UPRIGHT, ALPHA), 0.1
        ),
        "JPEG grey with a profile": Sample(
            encoded(light, "JPEG", icc_profile=linear, quality=95), shown, 1
        ),
        "PNG grey 16 with a profile and alpha": Sample(
            png(np.dstack([light, ALPHA]).astype(int) * 257, 16, grey_profile),
            over_white(shown, ALPHA),
            0.5,
        ),
        "PNG with a damaged profile": Sample(encoded(UPRIGHT, icc_profile=b"damaged"), UPRIGHT),
        "TIFF CMYK with an RGB profile": Sample(encoded(inks, "TIFF", icc_profile=srgb), UPRIGHT),
    }


def _orientations():
    found = {
        f"{format} orientation {turn}": Sample(oriented(UPRIGHT, turn, format), UPRIGHT)
        for format in ("PNG", "WEBP", "TIFF")
        for turn in STORE
    } | {
        f"{format} orientation {turn}": Sample(
            oriented(UPRIGHT, turn, format, quality=95), UPRIGHT, 2
        )
        for format in ("JPEG", "AVIF", "HEIC")
        for turn in STORE
    }
    exif, stored = exif_of(6), STORE[6](UPRIGHT)
    as_text = f"\nexif\n{len(exif):8}\n{exif.hex()[:8]}\n{exif.hex()[8:]}\n".encode()
    for name, metadata in {
        "EXIF": chunk(b"eXIf", exif[6:]),
        "EXIF as text": chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(as_text)),
        "XMP": chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>'),
    }.items():
        found[f"PNG with early {name}"] = Sample(png(stored, 8, before=metadata), UPRIGHT)
        found[f"PNG with late {name}"] = Sample(png(stored, 8, after=metadata), UPRIGHT)
    xmp = {"xmp": b"<tiff:Orientation>6</tiff:Orientation>", "quality": 95}
    return found | {
        "JPEG with XMP": Sample(encoded(stored, "JPEG", **xmp), UPRIGHT, 2),
        "JPEG with EXIF over XMP": Sample(oriented(UPRIGHT, 1, "JPEG", **xmp), UPRIGHT, 2),
        "PNG with damaged EXIF": Sample(
            png(UPRIGHT, 8, chunk(b"eXIf", b"no TIFF header")), UPRIGHT
        ),
        "PNG with orientation 9": Sample(encoded(UPRIGHT, exif=exif_of(9)), UPRIGHT),
    }


def _tiffs():
    deep = GREY.astype("<u2") * 257
    twelve = np.unpackbits(deep.astype(">u2").view(np.uint8).reshape(-1, 2), axis=1)[:, :12]
    black = picture(2)[..., :1]
    inks = Image.frombytes("CMYK", (64, 40), np.dstack([255 - UPRIGHT, black]).tobytes())
    palette = Image.fromarray(UPRIGHT).quantize()
    big_endian = Image.frombytes("I;16B", (64, 40), deep.astype(">u2").tobytes())
    planes = UPRIGHT.transpose(2, 0, 1).astype(np.uint16) * 256 + 128
    masked, spare = np.dstack([UPRIGHT, ALPHA]), {"extrasamples": ["unspecified"]}
    luma_chroma = Image.fromarray(UPRIGHT).convert("YCbCr")
    return {
        "TIFF after a thumbnail": Sample(_pages(1, 0), UPRIGHT),
        "BigTIFF after two thumbnails": Sample(_pages(1, 3, 2, bigtiff=True), UPRIGHT),
        "TIFF of two pages": Sample(_pages(2, 2), UPRIGHT[::4, ::4]),
        "TIFF of thumbnails only": Sample(_pages(1, 1), UPRIGHT[::4, ::4]),
        "TIFF tiled": Sample(tiff(UPRIGHT, tile=(16, 48)), UPRIGHT),
        "TIFF planes": Sample(tiff(planes, planarconfig="separate"), UPRIGHT),
        "TIFF planes big-endian": Sample(
            tiff(planes, planarconfig="separate", byteorder=">"), UPRIGHT
        ),
        "TIFF with a spare channel": Sample(tiff(masked, byteorder=">", **spare), UPRIGHT),
        "BigTIFF with a spare channel": Sample(tiff(masked, bigtiff=True, **spare), UPRIGHT),
        "TIFF YCbCr": Sample(encoded(luma_chroma, "TIFF", compression="tiff_lzw"), UPRIGHT, 1),
        "TIFF YCbCr JPEG": Sample(
            encoded(luma_chroma, "TIFF", compression="jpeg", quality=95), UPRIGHT, 2
        ),
        "TIFF LZW": Sample(encoded(UPRIGHT, "TIFF", compression="tiff_lzw"), UPRIGHT),
        "TIFF 1 bit": Sample(encoded(GREY > 99, "TIFF"), (GREY > 99).astype(np.uint8) * 255),
        "TIFF 12 bits": Sample(grey_tiff(np.packbits(twelve).tobytes(), (64, 40), 12), GREY),
        "TIFF 16 bits": Sample(encoded(deep, "TIFF"), GREY),
        "TIFF 16 bits big-endian": Sample(encoded(big_endian, "TIFF"), GREY),
        "TIFF white is zero": Sample(grey_tiff((~deep).tobytes(), (64, 40), 16, 0), GREY),
        "TIFF palette": Sample(encoded(palette, "TIFF"), np.asarray(palette.convert("RGB"))),
        "TIFF palette LZW": Sample(
            encoded(palette, "TIFF", compression="tiff_lzw"), np.asarray(palette.convert("RGB"))
        ),
        "TIFF CMYK": Sample(
            encoded(inks, "TIFF"), np.rint(UPRIGHT * (1 - black / 255)).astype("u1")
        ),
        "TIFF alpha": Sample(
            encoded(np.dstack([UPRIGHT, ALPHA]), "TIFF"), over_white(UPRIGHT, ALPHA)
        ),
    }


def _pages(*kinds, **options):
    """Only the last page has the full size."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, **options) as writer:
        for kind in kinds[:-1]:
            writer.write(UPRIGHT[::4, ::4], subfiletype=kind)
        writer.write(UPRIGHT, subfiletype=kinds[-1], compression="zlib")
    return buffer.getvalue()


def hdr_signal(nits, curve):
    """BT.2100's curves, from the light that a display gives to levels from 0 to 1."""
    if curve == "PQ":
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 / (nits @ [0.2627, 0.6780, 0.0593] / 1000 + 1e-9)[..., None] ** (1 / 6)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def _hdr():
    twin = (UPRIGHT * 0.85).astype(np.uint8)  # under the knee, so that it must come back as it is
    light = np.where(twin <= 10, twin / 255 / 12.92, ((twin / 255 + 0.055) / 1.055) ** 2.4)
    from_srgb = {
        9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
        12: [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]],
    }
    found = {}
    for curve, transfer, primaries in (("PQ", 16, 9), ("HLG", 18, 9), ("PQ", 16, 12)):
        signal = hdr_signal(203 * light @ np.transpose(from_srgb[primaries]), curve)
        deep, name = np.rint(signal * 65535).astype("<u2"), f"{curve} with primaries {primaries}"
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        file = heic(deep, save_nclx_profile=True, matrix_coefficients=9, chroma=444, **codes)
        found[f"HEIC {name}"] = Sample(file, twin, 2)
        avif = encoded(np.rint(signal * 255).astype("u1"), "AVIF", quality=100, subsampling="4:4:4")
        at = avif.index(b"nclx") + 4
        file = avif[:at] + struct.pack(">HH", primaries, transfer) + avif[at + 4 :]
        found[f"AVIF {name}"] = Sample(file, twin, 4)  # Pillow writes only 8 bits of YCbCr
        file = png(deep, 16, chunk(b"cICP", bytes((primaries, transfer, 0, 1))))
        found[f"PNG {name}"] = Sample(file, twin, 1.5)
    return found | {"HEIC with a gain map": Sample(_with_gain_map(), UPRIGHT, 2)}


def _with_gain_map():
    """As from iOS 18: the EXIF also describes a tmap item, whose curve is PQ."""
    pictures, buffer = pillow_heif.HeifFile(), io.BytesIO()
    for transfer in (16, 13, 13):
        added = pictures.add_frombytes("RGB", (64, 40), UPRIGHT.tobytes())
        added.info["nclx_profile"] = {
            "color_primaries": 1,
            "transfer_characteristics": transfer,
            "matrix_coefficients": 6,
            "full_range_flag": 1,
        }
    added.info["exif"] = exif_of(1)
    pictures.save(buffer, quality=95, primary_index=2, save_nclx_profile=True)
    file = bytearray(buffer.getvalue().replace(b"hvc1", b"tmap", 1))
    at = file.index(b"cdsc")
    file[at + 6 : at + 10] = struct.pack(">4H", 3, 3, 1, 2)
    for kind, growth in ((b"cdsc", 4), (b"iref", 4), (b"meta", 4), (b"ftyp", -4)):
        size = file.index(kind) - 4
        struct.pack_into(">I", file, size, int.from_bytes(file[size : size + 4]) + growth)
    end = int.from_bytes(file[:4])
    del file[end : end + 4]  # the last brand makes room, so that the pixels keep their place
    return bytes(file)


def logo(colour, white_rows=0):
    """RGBA, and what that is over white and over grey. 20 rows show."""
    pixels = np.zeros((40, 64, 4), np.uint8)
    pixels[10:30, 8:56] = (*colour, 255)
    pixels[10 : 10 + white_rows, 8:56] = 255
    pixels[10:30, 8, 3] = 100
    alpha = pixels[..., 3:] / 255
    over = [np.rint(pixels[..., :3] * alpha + level * (1 - alpha)) for level in (255, 128)]
    return pixels, *np.uint8(over)


def _logos():
    white, _, on_grey = logo((255, 255, 255))
    grey_16 = png(white[..., 2:].astype(int) * 257, 16)
    found = {
        f"{format} white logo": Sample(encoded(white, format, lossless=True), on_grey)
        for format in ("PNG", "WEBP", "TIFF")
    } | {
        "PNG white logo, grey 16": Sample(grey_16, on_grey),
        "PNG with nothing to show": Sample(encoded(white * np.uint8([1, 1, 1, 0])), on_grey | 255),
    }
    for rows, background in ((5, 1), (6, 2)):
        versions = logo((200, 0, 0), rows)
        found[f"PNG logo with {rows} white rows"] = Sample(
            encoded(versions[0]), versions[background]
        )
    return found


def _others():
    see_through, on_white = np.dstack([UPRIGHT, ALPHA]), over_white(UPRIGHT, ALPHA)
    palette = Image.fromarray(UPRIGHT).quantize()
    quantised = np.asarray(palette.convert("RGB"))
    moving = {"save_all": True, "append_images": [Image.fromarray(picture(1))], "lossless": True}
    keyed = over_white(quantised, (np.asarray(palette) != 3) * 255)
    return {
        "BMP": Sample(encoded(UPRIGHT, "BMP"), UPRIGHT),
        "BMP palette": Sample(encoded(palette, "BMP"), quantised),
        "GIF animated": Sample(encoded(palette, "GIF", **moving), quantised),
        "GIF keyed": Sample(encoded(palette, "GIF", transparency=3), keyed),
        "PNG animated": Sample(encoded(UPRIGHT, **moving), UPRIGHT),
        "WEBP animated": Sample(encoded(UPRIGHT, "WEBP", **moving), UPRIGHT),
        "WEBP lossy": Sample(encoded(UPRIGHT, "WEBP", quality=95), UPRIGHT, 2),
        "WEBP alpha": Sample(encoded(see_through, "WEBP", lossless=True), on_white),
        "AVIF alpha": Sample(encoded(see_through, "AVIF", quality=95), on_white, 2),
        "HEIC alpha": Sample(heic(see_through), on_white, 2),
        "HEIC 10 bits": Sample(heic(UPRIGHT.astype("<u2") * 257), UPRIGHT, 2),
        "PNG 1 x 1": Sample(encoded(UPRIGHT[:1, :1]), UPRIGHT[:1, :1]),
        "PNG 4000 x 8": Sample(encoded(picture(0, (4000, 8))), picture(0, (4000, 8))),
        "PNG 8 x 4000": Sample(encoded(picture(0, (8, 4000))), picture(0, (8, 4000))),
    }


def _flawed():
    """Every pixel is there, but an end marker is missing or some metadata is damaged."""
    best = {"quality": 95, "subsampling": 0}
    jpeg, stored = encoded(UPRIGHT, "JPEG", **best), np.ascontiguousarray(STORE[6](UPRIGHT))
    found = {
        f"JPEG {name} less {cut}": Sample(
            encoded(UPRIGHT, "JPEG", **best, **options)[:-cut], UPRIGHT, 1
        )
        for name, options in {
            "baseline": {},
            "progressive": {"progressive": True},
            "with restarts": {"restart_marker_blocks": 4},
            "with a thumbnail": {"exif": exif_of(1) + jpeg},
        }.items()
        for cut in (1, 2)
    }

    def with_segment(file, marker, data):
        return file[:2] + struct.pack(">BBH", 0xFF, marker, 2 + len(data)) + data + file[2:]

    # Orientation, then an XResolution that is an empty text, then a ResolutionUnit.
    entries = struct.pack("<" + "HHII" * 3, 274, 3, 1, 6, 282, 2, 1, 0, 296, 3, 1, 2)
    bad_exif = b"Exif\0\0II*\0\x08\0\0\0\3\0" + entries + bytes(4)
    turned = with_segment(encoded(stored, "JPEG", **best), 0xE1, bad_exif)
    found["JPEG with no resolution"] = Sample(turned, UPRIGHT, 1)
    found["JPEG with no resolution or end"] = Sample(turned[:-2], UPRIGHT, 1)
    for name, (marker, data) in {
        "JFIF": (0xE0, b"JFIF\0"),
        "ICC": (0xE2, b"ICC_PROFILE\0"),
        "Photoshop": (0xED, b"Photoshop 3.0\08BIM\4\4"),
        "Adobe": (0xEE, b"Adobe"),
    }.items():
        found[f"JPEG with a cut {name} segment"] = Sample(
            with_segment(jpeg, marker, data), UPRIGHT, 1
        )
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile[16] |= 0x80
    for format, error in {"JPEG": 1, "PNG": 0, "TIFF": 0}.items():
        file = encoded(UPRIGHT, format, icc_profile=bytes(profile), **best)
        found[f"{format} with no colour space"] = Sample(file, UPRIGHT, error)
    for kind in (b"pHYs", b"gAMA", b"sRGB"):
        found[f"PNG with an empty {kind}"] = Sample(png(UPRIGHT, 8, chunk(kind, b"")), UPRIGHT)
    centimetres = tiff(UPRIGHT, resolution=(9, 9), resolutionunit="centimeter")
    as_text = centimetres.replace(struct.pack("<HHI", 282, 5, 1), struct.pack("<HHI", 282, 2, 8))
    avif = encoded(UPRIGHT, "AVIF", quality=95, exif=bad_exif[:14] + bytes(6))
    xmp = b'<x tiff:Orientation="6"/>'
    return found | {
        "PNG with no end": Sample(png(UPRIGHT, 8)[:-12], UPRIGHT),
        "TIFF with text for a resolution": Sample(as_text, UPRIGHT),
        "TIFF with numbers for XMP": Sample(tiff(UPRIGHT, extratags=[(700, "H", 1, 7)]), UPRIGHT),
        "AVIF with damaged EXIF": Sample(avif.replace(b"II*\0", b"none"), UPRIGHT, 2),
        "AVIF with XMP": Sample(encoded(UPRIGHT, "AVIF", quality=95, xmp=xmp), UPRIGHT, 2),
        "AVIF turned, with XMP": Sample(
            oriented(UPRIGHT, 8, "AVIF", quality=95, xmp=xmp), UPRIGHT, 2
        ),
    }
