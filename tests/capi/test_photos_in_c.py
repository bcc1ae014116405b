"""capi/src/photos alone, against the Python package's pixels."""

import io
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gla.photos.formats import MAX_BYTES, MAX_PIXELS, MAX_SIDE
from gla.photos.pixels import load_pixels
from tests.support.photo_files import (
    JPEG_XL,
    STORE,
    UPRIGHT,
    claiming,
    jpegs_that_lack_pixels,
    logo,
    oriented,
    raw_files,
    samples,
    whole_files,
)
from tests.support.pictures import encoded, picture
from tests.support.stored import ROOT

SOURCES = ROOT / "capi" / "src"
OK, INVALID, UNREADABLE, TOO_LARGE, UNSUPPORTED, OUT_OF_MEMORY = range(6)
RGB, BGR, RGBA, BGRA, GREY = range(5)
PYTHON_ONLY = {
    "BMP": UNSUPPORTED,
    "BMP palette": UNSUPPORTED,
    "TIFF 12 bits": UNREADABLE,
    "TIFF YCbCr": UNSUPPORTED,
}


class Result(NamedTuple):
    status: int
    size: tuple[int, int]
    message: str
    square: np.ndarray | None


class Program:
    def __init__(self, folder, *flags, vips):
        self.folder = folder
        packages = ["pkg-config", "vips", "lcms2"]
        if not shutil.which("g++"):
            pytest.skip("needs g++")
        if vips and (not shutil.which("pkg-config") or subprocess.call([*packages, "--exists"])):
            pytest.skip("needs libvips-dev")
        if vips:
            found = subprocess.check_output([*packages, "--cflags", "--libs"], text=True).split()
            flags += ("-DGLA_WITH_VIPS", *(f.replace("-I/", "-isystem/") for f in found))
        sources = [*SOURCES.glob("photos/*.cpp"), Path(__file__).with_name("photo_main.cpp")]
        (folder / "all.cpp").write_text("".join(f'#include "{s}"\n' for s in sources))
        strict = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pthread", "-ffp-contract=off"]
        command = ["g++", *strict, f"-I{SOURCES}", "all.cpp", *flags, "-o", "photos"]
        subprocess.run(command, cwd=folder, check=True)

    def __call__(self, files, size=32, *, suffix="", threads=1, host=False, limit=()):
        names = [f"{i:04}{suffix}" for i in range(len(files))]
        for name, file in zip(names, files, strict=True):
            (self.folder / name).write_bytes(file)
        run = subprocess.run(
            [*limit, "./photos", str(size), str(threads), *names],
            cwd=self.folder,
            capture_output=True,
            env=os.environ | ({"HOST": "1"} if host else {}),
        )
        assert run.stderr.decode() == ("host's handler: cache of 7\n" if host else "")
        assert run.returncode == 0
        output = io.BytesIO(run.stdout)
        return [self._next_result(output, size) for _ in names]

    @staticmethod
    def _next_result(output, size):
        status, width, height, message = output.readline().decode().split(" ", 3)
        square = None
        if int(status) == OK:
            square = np.frombuffer(output.read(size * size * 3), np.uint8).reshape(size, size, 3)
        return Result(int(status), (int(width), int(height)), message.strip(), square)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("vips"), vips=True)


def noise(width, height, bands=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, bands), dtype=np.uint8)


def difference(result, photo):
    assert result.status == OK, result.message
    expected = load_pixels(photo, len(result.square))
    assert result.size == (expected.width, expected.height)
    return np.abs(result.square.astype(int) - expected.square)


def raw(pixels, format, padding=0, bottom_first=False):
    height, width = pixels.shape[:2]
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (0, padding)))
    stride, offset = rows.shape[1], 0
    if bottom_first:
        rows, stride, offset = rows[::-1], -stride, stride * (height - 1)
    data = rows.tobytes()[: rows.size - padding]  # the last row needs no padding
    return f"{width} {height} {stride} {format} {offset}\n".encode() + data


def raw_cases():
    """Each with the array that Python reads as the same picture."""
    white = logo((255, 255, 255))[0]
    yield raw(white, RGBA), white
    for size in [(1, 1), (32, 32), (32, 9), (9, 32), (4000, 8), (8, 4000), (40, 48), (40, 49)]:
        rgba = noise(*size, 4)
        yield raw(rgba[..., :3], RGB), rgba[..., :3]
        yield raw(rgba[..., 2::-1], BGR, padding=5), rgba[..., :3]
        yield raw(rgba, RGBA, bottom_first=True), rgba
        yield raw(rgba[..., [2, 1, 0, 3]], BGRA), rgba
        yield raw(rgba[..., :1], GREY, padding=1, bottom_first=True), rgba[..., :1]


def cut_files():
    files = [file for name, file in whole_files().items() if name != "BMP"]
    cut = [file[: int(len(file) * fraction)] for file in files for fraction in (0.01, 0.5, 0.98)]
    return [*cut, *jpegs_that_lack_pixels(), files[0][:-200] + b"\xff\xd8 a video"]


@pytest.fixture(scope="module")
def decoded(program):
    return dict(zip(samples(), program([s.file for s in samples().values()]), strict=True))


@pytest.mark.parametrize("name", samples())
def test_every_kind_of_file_gives_pythons_pixels(decoded, name):
    file, twin, mean_error = samples()[name]
    if name in PYTHON_ONLY:
        assert decoded[name].status == PYTHON_ONLY[name]
    elif name.startswith(("AVIF", "HEIC")):  # their decoders differ in how they upsample colour
        assert difference(decoded[name], twin).mean() <= 2 * mean_error
    else:
        assert difference(decoded[name], file).max() == 0


@pytest.mark.parametrize("size", [(90, 50), (50, 90), (40, 44), (5, 70), (32, 20)])
def test_every_orientation_gives_the_bits_of_the_upright_picture(program, size):
    upright = noise(*size)
    for result in program([oriented(upright, turn, "PNG") for turn in STORE]):
        assert difference(result, upright).max() == 0


@pytest.mark.parametrize("size", [(128, 200), (256, 300), (1024, 512), (1031, 517), (129, 131)])
def test_a_shrunk_jpeg_differs_from_pythons_only_at_a_partial_edge(program, size):
    files = [oriented(noise(*size) // 2 + picture(0, size) // 2, t, "JPEG") for t in (1, 3, 6)]
    edge = 3 if size[0] % 2 else 0
    for result, file in zip(program(files), files, strict=True):
        assert difference(result, file)[edge : 32 - edge, edge : 32 - edge].max() == 0
        assert difference(result, file).mean() < 0.5


def test_failures_are_told_apart_and_nothing_is_printed(program):
    svg = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
    floats = encoded(UPRIGHT[..., 0].astype(np.float32), "TIFF")
    cases = [
        (b"", UNREADABLE, "empty"),
        (svg, UNREADABLE, "not one of JPEG"),
        (encoded(UPRIGHT, "PPM"), UNREADABLE, "not one of JPEG"),
        (floats, UNREADABLE, "floating-point pixels is unknown"),
        (encoded(UPRIGHT, "BMP"), UNSUPPORTED, "BMP"),
        *((file, UNSUPPORTED, "a camera raw file") for file in raw_files().values()),
        *((file, UNSUPPORTED, "a JPEG XL file") for file in JPEG_XL),
        (claiming("PNG", 1, MAX_SIDE + 1), TOO_LARGE, f"{MAX_SIDE} a side"),
        *(
            (claiming(format, 20000, 12501), TOO_LARGE, f"{MAX_PIXELS // 10**6} megapixels")
            for format in ("JPEG", "PNG", "TIFF")
        ),
        *((file, UNREADABLE, "truncated or damaged") for file in cut_files()),
        (encoded(UPRIGHT), OK, ""),
    ]
    results = program([file for file, _, _ in cases])
    for result, (file, status, cause) in zip(results, cases, strict=True):
        assert (result.status, cause in result.message) == (status, True), (file[:16], result)


@pytest.mark.slow
def test_a_padded_photo_is_refused_and_not_copied(program):
    (result,) = program([encoded(UPRIGHT, "JPEG")[:-2].ljust(MAX_BYTES + 1, b"\0")])
    assert (result.status, "limit of 500 MB for JPEG" in result.message) == (TOO_LARGE, True)
    assert int((program.folder / "peak").read_text()) * 1024 < 1.2 * MAX_BYTES


def test_a_photo_that_does_not_fit_in_memory_fails_alone_and_not_as_damaged(program):
    files = [claiming("JPEG", 10_000, 8000, progressive=True, subsampling=0), encoded(UPRIGHT)]
    results = program(files, threads=2, limit=["prlimit", "--data=300000000"])
    assert [result.status for result in results] == [OUT_OF_MEMORY, OK]


@pytest.mark.slow
def test_eight_threads_hold_two_large_photos_at_most(program):
    files = [claiming("JPEG", 10_000, 7000, progressive=True, subsampling=0)] * 3  # 420 MB each
    assert {result.status for result in program(files, threads=8)} == {OK}
    assert 420e6 < int((program.folder / "peak").read_text()) * 1024 < 1000e6


def test_threads_get_the_serial_pixels(program, decoded):
    results = program([sample.file for sample in samples().values()], threads=8)
    for result, serial in zip(results, decoded.values(), strict=True):
        assert np.array_equal(result.square, serial.square)


def test_a_host_that_uses_libvips_keeps_its_cache_and_its_log_handler(program):
    *cut, whole = program([*cut_files(), encoded(UPRIGHT)], host=True)
    assert {result.status for result in cut} == {UNREADABLE}
    assert difference(whole, UPRIGHT).max() == 0


def test_raw_pixels_give_pythons_square(program):
    files, arrays = zip(*raw_cases(), strict=True)
    for result, array in zip(program(files, suffix=".raw"), arrays, strict=True):
        assert difference(result, array).max() == 0


def test_a_square_of_the_right_size_passes_through(program):
    (result,) = program(
        [raw(noise(320, 320), RGB, padding=2, bottom_first=True)], 320, suffix=".raw"
    )
    assert np.array_equal(result.square, noise(320, 320))


@pytest.mark.slow
def test_shrinking_a_fine_checkerboard_gives_grey(program):
    board = (np.indices((2000, 2000)).sum(0) % 2 * 255).astype(np.uint8)
    (result,) = program([raw(board, GREY)], 320, suffix=".raw")
    assert np.abs(result.square - 127.5).max() <= 1


def test_absurd_raw_pixels_are_refused_unread(program):
    cases = {
        "0 4 12 0": INVALID,
        "4 -1 12 0": INVALID,
        "4 4 11 0": INVALID,
        "4 4 -11 0": INVALID,
        f"4 4 {-(2**63)} 0": INVALID,
        f"4 4 {2**62} 0": INVALID,
        "4 4 12 5": INVALID,
        f"{2**62} {2**62} 12 0": TOO_LARGE,
        "20000 12501 60000 0": TOO_LARGE,
    }
    files = [f"{case} 0\nx".encode() for case in cases] + [b"1 1 3 0 0\n"]  # and NULL
    assert [r.status for r in program(files, suffix=".raw")] == [*cases.values(), INVALID]


@pytest.mark.slow
def test_a_build_without_libvips_takes_pixels_and_says_why_not_files(tmp_path):
    program = Program(tmp_path, "-O3", vips=False)
    test_raw_pixels_give_pythons_square(program)
    (result,) = program([encoded(UPRIGHT)])
    assert result.status == UNSUPPORTED
    assert "built without libvips" in result.message


@pytest.mark.slow
def test_no_memory_fault_or_leak_under_sanitizers(tmp_path):
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = Program(tmp_path, *flags, vips=True)
    assert {r.status for r in program([file for file, _ in raw_cases()], suffix=".raw")} == {OK}
    late = samples()["PNG with late EXIF as text"].file
    files = [sample.file for sample in samples().values()] + cut_files()
    files += [late[:-cut] for cut in range(1, 120)] + [late[:length] for length in range(40)]
    tiff = samples()["BigTIFF with a spare channel"].file
    files += [tiff[:length] for length in range(200)]
    files += [raw_files()["nef"][:length] for length in range(0, 900, 3)]
    files += [samples()["JPEG progressive"].file[:length] for length in range(400)]
    files += [samples()["HEIC with a gain map"].file[:length] for length in range(0, 900, 3)]
    assert {r.status for r in program(files, 8, threads=4)} == {OK, UNREADABLE, UNSUPPORTED}
