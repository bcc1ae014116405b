import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from gla.photo_search import find_photos, sample_photos
from gla.photos import UnreadablePhoto, load_pixels
from tests.support.pictures import encoded, picture

UPRIGHT = picture(0)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.transpose(1, 0, 2),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT.transpose(1, 0, 2)[::-1, ::-1],
    8: np.rot90(UPRIGHT, -1),
}


def square(photo, size=32):
    return load_pixels(photo, size).square.astype(int)


def oriented(pixels, orientation, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(pixels, format, exif=exif, lossless=True)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_gives_the_upright_pixels_and_size(orientation, format):
    loaded = load_pixels(oriented(STORED[orientation], orientation, format), 32)
    assert np.array_equal(loaded.square, square(UPRIGHT))
    assert (loaded.width, loaded.height) == (64, 40)


def test_a_jpeg_decoded_at_reduced_size_keeps_its_full_upright_size():
    large = picture(0, (1600, 1000))
    loaded = load_pixels(oriented(np.rot90(large), 6, "JPEG"), 32)
    assert (loaded.width, loaded.height) == (1600, 1000)
    assert np.abs(loaded.square - square(large)).mean() < 2


def test_every_kind_of_input_gives_the_same_pixels(tmp_path):
    path = tmp_path / "照片 1.jpg"  # and a wrong extension
    path.write_bytes(encoded(UPRIGHT))
    flipped_view = np.ascontiguousarray(UPRIGHT[::-1])[::-1]
    for photo in (path, str(path), path.read_bytes(), Image.fromarray(UPRIGHT), flipped_view):
        assert np.array_equal(square(photo), square(UPRIGHT))


def test_sixteen_bits_are_scaled_and_not_clipped():
    grey = UPRIGHT[..., 0]
    assert np.array_equal(square(encoded(grey.astype(np.uint16) * 257)), square(grey))


@pytest.mark.parametrize(
    ("image", "options", "level"),
    [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), {}, 255),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 128)), {}, 127),
        (Image.new("LA", (4, 4), (0, 0)), {}, 255),
        (Image.new("P", (4, 4)), {"transparency": 0}, 255),
        (Image.new("RGB", (4, 4), (1, 2, 3)), {"transparency": (1, 2, 3)}, 255),
        (Image.new("I;16", (4, 4), 300), {"transparency": 300}, 255),
    ],
)
def test_transparency_lies_over_white(image, options, level):
    assert (square(encoded(image, **options)) == level).all()


def test_untagged_cmyk_follows_the_plain_formula():
    inks = encoded(Image.new("CMYK", (4, 4), (255, 0, 51, 102)), "TIFF")
    assert np.abs(square(inks) - [0, 153, 122]).max() <= 1


def test_an_embedded_profile_is_converted_to_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    tagged = encoded(UPRIGHT[..., ::-1], icc_profile=red_is_blue)
    assert np.abs(square(tagged) - square(UPRIGHT)).max() <= 1
    assert np.array_equal(square(encoded(UPRIGHT, icc_profile=b"damaged")), square(UPRIGHT))


def test_shrinking_a_fine_checkerboard_gives_grey():
    board = (np.indices((2000, 2000)).sum(0) % 2 * 255).astype(np.uint8)
    assert np.abs(square(board, 320) - 127.5).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (4000, 8)])
def test_extreme_shapes_load(size):
    assert (square(Image.new("RGB", size, (9, 9, 9))) == 9).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
def test_half_a_file_is_an_error(format):
    whole = encoded(picture(0, (200, 200)), format)
    assert load_pixels(whole, 8).width == 200
    with pytest.raises(UnreadablePhoto):
        load_pixels(whole[: len(whole) // 2], 8)


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        (b"", "empty"),
        ("no such photo.jpg", "No such file"),
        (UPRIGHT / 255, "float64 array is unknown"),
        (UPRIGHT.transpose(2, 0, 1), r"not \(3, 40, 64\)"),
        (io.BytesIO(), "BytesIO is no photo"),
    ],
)
def test_a_refusal_names_its_cause(photo, cause):
    with pytest.raises(UnreadablePhoto, match=cause):
        load_pixels(photo, 8)


def test_folders_are_walked_in_order_past_hidden_files_and_link_loops(tmp_path):
    (tmp_path / "b").mkdir()
    for name in ("c.JPG", "a.png", "b/x.webp", ".hidden.jpg", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    found = [str(path.relative_to(tmp_path)) for path in find_photos([tmp_path])]
    assert found == ["a.png", "b/x.webp", "c.JPG"]


def test_the_sample_photos_ship_with_scikit_image():
    assert all(path.is_file() for path in sample_photos())
