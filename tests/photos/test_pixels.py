import gc
import gzip
import io
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageFile

from gla.photos import decoding, pixels
from gla.photos import formats as photo_formats
from gla.photos.pixels import UnreadablePhoto, load_pixels, load_preview
from tests.support.photo_files import (
    JPEG_XL,
    STORE,
    UPRIGHT,
    chunk,
    claiming,
    hdr_signal,
    heic,
    jpegs_that_lack_pixels,
    oriented,
    png,
    raw_files,
    samples,
    whole_files,
)
from tests.support.pictures import encoded, picture
from tests.support.stored import BUNDLE

WHOLE = whole_files()


def square(photo, size=32):
    return load_pixels(photo, size).square.astype(int)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", samples())
def test_every_kind_of_file_reads_as_its_upright_rgb_twin(name):
    file, twin, mean_error = samples()[name]
    loaded = load_pixels(file, 32)
    assert (loaded.height, loaded.width) == twin.shape[:2]
    assert np.abs(loaded.square - square(twin)).mean() <= mean_error


@pytest.mark.parametrize("size", [(64, 40), (40, 64), (40, 48), (40, 49), (8, 33), (8, 32)])
def test_the_resize_is_lanczos_with_its_passes_in_a_fixed_order(size):
    def one_pass(levels):  # over axis 0
        step = len(levels) / 32
        x = (np.arange(len(levels)) + 0.5 - (np.arange(32)[:, None] + 0.5) * step) / max(step, 1)
        weights = np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3)
        sums = np.tensordot(weights / weights.sum(1, keepdims=True), levels, 1)
        return np.rint(sums).clip(0, 255).swapaxes(0, 1)

    noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
    if size in [(40, 64), (40, 49), (8, 33)]:
        expected = one_pass(one_pass(noise))
    else:
        expected = one_pass(one_pass(noise.swapaxes(0, 1))).swapaxes(0, 1)
    assert np.abs(square(noise) - expected).mean() < 0.01  # the other order gives over 0.1


def test_shrinking_a_fine_checkerboard_gives_grey():
    board = (np.indices((2000, 2000)).sum(0) % 2 * 255).astype(np.uint8)
    assert np.abs(square(board, 320) - 127.5).max() <= 1


def test_a_jpeg_decoded_at_reduced_size_keeps_its_full_upright_size():
    large = picture(0, (1600, 1000))
    loaded = load_pixels(oriented(large, 6, "JPEG"), 32)
    assert (loaded.width, loaded.height) == (1600, 1000)
    assert np.abs(loaded.square - square(large)).mean() < 2


def test_every_orientation_gives_the_same_caption_and_upright_boxes():
    import gla

    with gla.Captioner(BUNDLE, "cpu", batch_size=1) as captioner:
        first, *rest = captioner.caption([oriented(UPRIGHT, turn, "PNG") for turn in STORE])
    assert first.objects
    assert all((other.text, other.objects) == (first.text, first.objects) for other in rest)


def test_every_kind_of_input_gives_the_same_pixels(tmp_path):
    path, file = tmp_path / "照片 1.JPG", oriented(UPRIGHT, 6, "PNG")  # and a wrong extension
    path.write_bytes(file)
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(oriented(UPRIGHT[:8, :8], 6, "PNG"))
    with open(reader):
        assert np.array_equal(square(f"/dev/fd/{reader}"), square(UPRIGHT[:8, :8]))
    for photo in (path, str(path), file, memoryview(file), Image.open(io.BytesIO(file))):
        assert np.array_equal(square(photo), square(UPRIGHT))


def test_a_binary_file_object_is_read_whole_and_left_open(tmp_path):
    file = encoded(UPRIGHT[:8, :8], "TIFF", compression="tiff_lzw")
    (tmp_path / "packed").write_bytes(gzip.compress(file))
    just_written, (reader, writer) = io.BytesIO(), os.pipe()
    just_written.write(file)
    with open(writer, "wb") as pipe:
        pipe.write(file)
    with gzip.open(tmp_path / "packed") as packed, open(reader, "rb", buffering=0) as pipe:
        for photo in (just_written, packed, pipe):
            assert np.array_equal(square(photo), square(file))
            assert not photo.closed


def test_a_jpeg_without_its_end_marker_gives_the_whole_files_bits():
    for name in ("JPEG", "JPEG progressive"):
        for size in (4, 64):
            assert np.array_equal(square(WHOLE[name][:-2], size), square(WHOLE[name], size))


@pytest.mark.parametrize(("curve", "transfer"), [("PQ", 16), ("HLG", 18)])
def test_hdr_highlights_are_compressed_and_not_clipped(curve, transfer):
    nits = np.array([0, 26, 203, 400, 1000])[None, :, None].repeat(3, 2)
    codes = chunk(b"cICP", bytes((9, transfer, 0, 1)))
    file = png(np.rint(hdr_signal(nits, curve) * 255), 8, codes)
    found = np.asarray(load_preview(file, 5))[0].mean(1)
    assert found == pytest.approx([0, 100, 240, 250, 253], abs=1)


def test_a_cut_jpeg_is_not_made_whole_by_a_trailer():
    with pytest.raises(UnreadablePhoto, match="truncated"):
        load_pixels(WHOLE["JPEG"][:-200] + b"\xff\xd8 a video", 8)


@pytest.mark.parametrize("name", ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIC", "TIFF", "BMP"])
def test_a_padded_file_is_refused_unread(tmp_path, name):
    limit = 4000 if name in ("TIFF", "BMP") else 500
    (path := tmp_path / "padded").write_bytes(WHOLE[name])
    os.truncate(path, limit * 10**6 + 1)
    with pytest.raises(UnreadablePhoto, match=f"past the limit of {limit} MB for {name}"):
        load_pixels(path, 8)


def test_a_stream_is_read_no_further_than_the_limit(monkeypatch):
    monkeypatch.setattr(photo_formats, "MAX_BYTES", 10**6)
    stream = io.BytesIO(WHOLE["WEBP"] + bytes(4 * 10**6))
    with pytest.raises(UnreadablePhoto, match="past the limit of 1 MB"):
        load_pixels(stream, 8)
    assert stream.tell() < 2 * 10**6


def test_xmp_does_not_turn_an_avif_that_the_caller_opened():
    file = samples()["AVIF with XMP"].file
    assert np.array_equal(square(Image.open(io.BytesIO(file))), square(file))


def test_converting_in_strips_changes_no_pixel(monkeypatch):
    files = [s.file for name, s in samples().items() if not ("4000" in name or "orient" in name)]
    whole = list(map(square, files))
    monkeypatch.setattr(pixels, "_PIXELS_A_STRIP", 64 * 17)
    assert np.array_equal(list(map(square, files)), whole)


@pytest.mark.parametrize("channels", [0, slice(1), slice(3), slice(2, None, -1), slice(4)])
@pytest.mark.parametrize("orientation", STORE)
def test_sliced_transposed_and_flipped_arrays_equal_their_copies(orientation, channels):
    view = STORE[orientation](np.dstack([UPRIGHT, picture(1)]))[3::2, 1:, channels]
    assert np.array_equal(square(view), square(encoded(view.squeeze().copy())))


def test_a_callers_image_is_left_as_it_was():
    image = Image.open(io.BytesIO(oriented(UPRIGHT[:32, :32], 6, "PNG")))
    assert np.array_equal(square(image), square(image))
    assert np.array_equal(image, STORE[6](UPRIGHT[:32, :32]))
    plain = Image.fromarray(UPRIGHT)
    plain.info["comment"] = "kept"
    assert load_preview(plain, 99).info == {}
    assert plain.info == {"comment": "kept"}


@pytest.mark.parametrize("utf8_mode", ["0", "1"])
def test_any_name_works_in_the_c_locale(tmp_path, utf8_mode):
    names = ["照片 1.png".encode(), "صورة.png".encode(), b"caf\xe9.png"]
    paths = [os.fsencode(tmp_path) + b"/" + name for name in names]
    for path in paths:
        with open(path, "wb") as file:
            file.write(encoded(UPRIGHT))
    program = """if True:
        import sys, pathlib, gla.core.files, gla.photos.finding, gla.photos.pixels
        listed = gla.core.files.read_path_list(pathlib.Path("-"), Exception)
        for path in *listed, *gla.photos.finding.find_photos([pathlib.Path(sys.argv[1])]):
            print(gla.photos.pixels.load_pixels(path, 8).width)"""
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": utf8_mode}
    command = [sys.executable, "-c", program, tmp_path]
    assert subprocess.check_output(command, input=b"\n".join(paths), env=environment) == b"64\n" * 6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("host_accepts_them", [False, True])
@pytest.mark.parametrize("name", WHOLE)
def test_a_truncated_file_is_an_error(name, host_accepts_them, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", host_accepts_them)
    assert load_pixels(WHOLE[name], 8).width == 128
    for fraction in (0.01, 0.5, 0.98):
        with pytest.raises(UnreadablePhoto, match=f"the {name.split()[0]} file is truncated"):
            load_pixels(WHOLE[name][: int(len(WHOLE[name]) * fraction)], 8)


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        (b"", "the file is empty"),
        (encoded(UPRIGHT, "PPM"), "not one of JPEG, .* HEIC"),
        ("no such photo.jpg", "No such file"),
        (".", "Is a directory"),
        (UPRIGHT / 255, "float64 array is unknown"),
        (encoded(UPRIGHT[..., 0].astype(np.float32), "TIFF"), "floating-point pixels is unknown"),
        (UPRIGHT.transpose(2, 0, 1), r"not \(3, 40, 64\)"),
        (Image.new("RGB", (0, 5)), "0 x 5 pixels is no photo"),
        (np.broadcast_to(np.uint8(0), (10**6, 10**6)), "past the limit"),
        (io.BytesIO(), "the file is empty"),
        (io.StringIO("cat.jpg"), 'open it with mode "rb"'),
        (7, "int is no photo"),
        *((file, "a camera raw file") for file in raw_files().values()),
        *((file, "a JPEG XL file") for file in JPEG_XL),
        *((file, "ends before its last pixel") for file in jpegs_that_lack_pixels()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(photo, cause):
    with pytest.raises(UnreadablePhoto, match=cause):
        load_pixels(photo, 8)


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadablePhoto, match=r"install gla with its \[heic\] extra"):
        load_pixels(WHOLE["HEIC"], 8)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "GIF"])
def test_too_many_pixels_are_refused_from_the_header(format):
    with pytest.raises(UnreadablePhoto, match="20000 x 12501 pixels is past the limit of 250 mega"):
        load_pixels(claiming(format, 20000, 12501), 8)


def test_too_long_a_side_is_refused_from_the_header():
    with pytest.raises(UnreadablePhoto, match=r"1 x 1000001 pixels is past .* 1000000 a side"):
        load_pixels(claiming("PNG", 1, 1_000_001), 8)


@pytest.mark.parametrize("name", WHOLE)
def test_the_limit_holds_in_every_format(name, monkeypatch):
    monkeypatch.setattr(photo_formats, "MAX_PIXELS", 128 * 96)
    assert load_pixels(WHOLE[name], 8).width == 128
    monkeypatch.setattr(photo_formats, "MAX_PIXELS", 128 * 96 - 1)
    with pytest.raises(UnreadablePhoto, match="past the limit"):
        load_pixels(WHOLE[name], 8)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_jpeg_loads():
    loaded = load_pixels(encoded(Image.new("L", (16384, 12288), 90), "JPEG"), 32)
    assert (loaded.width, loaded.height) == (16384, 12288)
    assert (loaded.square == 90).all()


@pytest.mark.filterwarnings("error")
def test_pillows_own_limit_and_readers_are_left_alone(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for name, file in WHOLE.items():
        if not name.startswith("WEBP"):
            assert load_pixels(file, 8).width == 128
    assert Image.MAX_IMAGE_PIXELS == 10
    assert "HEIF" not in Image.OPEN


def test_pixels_are_freed_without_the_cycle_collector():
    gc.disable()
    try:
        for file in WHOLE.values():
            image = weakref.ref(decoding.decode(io.BytesIO(file), 8, lambda _: None)[0])
            assert image() is None
    finally:
        gc.enable()


def test_threads_get_the_serial_pixels():
    files = [sample.file for sample in samples().values()]
    with ThreadPoolExecutor(8) as pool:
        assert np.array_equal(list(pool.map(square, files)), list(map(square, files)))


def test_threads_may_share_an_image_that_is_not_loaded_yet():
    file = oriented(picture(0, (1200, 900)), 6, "PNG", compress_level=1)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(square, [Image.open(io.BytesIO(file))] * 8))
    assert np.array_equal(found, [square(file)] * 8)


def test_a_preview_is_upright_and_keeps_its_proportions():
    assert np.array_equal(load_preview(oriented(UPRIGHT, 6, "PNG"), 100), UPRIGHT)
    assert load_preview(oriented(picture(0, (1600, 1000)), 8, "JPEG"), 80).size == (80, 50)
    assert load_preview(heic(UPRIGHT), 32).size == (32, 20)
    assert load_preview(picture(0, (4000, 8)), 80).size == (80, 1)
