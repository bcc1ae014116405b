"""Decoding keeps to its budget of memory, and says so when there is none."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from gla.photos import decoding, memory
from gla.photos.pixels import load_pixels
from tests.support.photo_files import UPRIGHT, claiming, exif_of, heic, tiff
from tests.support.pictures import encoded
from tests.support.stored import run_python

PEAK = """
    import re, sys
    from gla.photos.pixels import load_pixels
    from gla.runtime.batches import load_batches
    def peak():
        return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def large_jpeg(folder, height):
    """Its decoder holds 60,000 bytes a row, and fills in the rows that the file lacks."""
    path = folder / "large.jpg"
    path.write_bytes(claiming("JPEG", 10_000, height, progressive=True, subsampling=0))
    return path


def reserved_for(file):
    asked = []
    decoding.decode(io.BytesIO(file), 64, asked.append)
    return asked[0]


def test_threads_share_one_budget_whatever_the_batch_size(tmp_path):
    code = f"""{PEAK}
    from gla.photos import memory
    memory.DECODING_BYTES = 260_000_000
    memory._start_anew()
    before = peak()
    ((batch, _),) = load_batches([sys.argv[1]] * 8, 48, 8, threads=8)
    print(len(batch.readable), peak() - before)"""
    count, growth = map(int, run_python(code, large_jpeg(tmp_path, 2000))[0].split())
    assert count == 8
    assert 110e6 < growth < 280e6


def test_a_photo_past_the_budget_is_decoded_alone(monkeypatch):
    monkeypatch.setattr(memory, "_decoding", memory.Budget(100))
    with ThreadPoolExecutor(4) as pool:
        loaded = pool.map(load_pixels, [encoded(UPRIGHT)] * 8, [8] * 8, timeout=600)
        assert [photo.width for photo in loaded] == [64] * 8


def test_a_photo_that_does_not_fit_fails_alone_and_not_as_damaged(tmp_path):
    (tmp_path / "large.png").write_bytes(claiming("PNG", 25_000, 10_000))
    (tmp_path / "small.jpg").write_bytes(encoded(UPRIGHT, "JPEG"))
    code = f"""{PEAK}
    import resource
    used = 4096 * int(open("/proc/self/statm").read().split()[5])
    resource.setrlimit(resource.RLIMIT_DATA, (used + 200_000_000,) * 2)
    ((batch, _),) = load_batches(sys.argv[1:], 48, 8, threads=2)
    for photo in batch.photos:
        print(photo if isinstance(photo, str) else photo.width)"""
    files = (large_jpeg(tmp_path, 8000), tmp_path / "small.jpg", tmp_path / "large.png")
    jpeg, small, png = run_python(code, *files)[0].splitlines()
    assert (small, png) == ("64", jpeg)
    assert jpeg.startswith("there is not enough memory")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "TIFF", "WEBP", "AVIF", "HEIC"])
def test_a_photo_takes_no_more_than_is_reserved_for_it(format, tmp_path):
    def file_of(side):
        flat, turned = np.full((side, side, 4), 99, np.uint8), {"exif": exif_of(6)}
        if format == "TIFF":
            return tiff(flat.astype(np.uint16), compression="zlib", rowsperstrip=side)
        if format == "HEIC":
            return heic(flat[..., :3], enc_params={"preset": "ultrafast"})
        if format == "JPEG":
            return encoded(flat[..., :3], format, progressive=True, **turned)
        if format == "GIF":
            return encoded(Image.new("P", (side, side)), format, transparency=0)
        return encoded(flat, format, lossless=True, method=0, speed=10, **turned)

    (tmp_path / "small").write_bytes(file_of(64))
    (tmp_path / "large").write_bytes(large := file_of(3000))
    code = f"""{PEAK}
    import gla.photos.pixels
    gla.photos.pixels._PIXELS_A_STRIP //= 16  # as small a part of the whole as in a large photo
    load_pixels(sys.argv[1], 32)
    before = peak()
    load_pixels(sys.argv[2], 32)
    print(peak() - before)"""
    growth = int(run_python(code, tmp_path / "small", tmp_path / "large")[0])
    print(f"{format}: {growth / 9e6:.1f} bytes a pixel")
    assert 9e6 < growth <= reserved_for(large) + 1e6
