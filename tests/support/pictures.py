"""Seeded pictures, so that the tests need no photo files."""

import io

import numpy as np
from PIL import Image


def picture(seed, size=(64, 40)):
    """Smooth patches of colour: uint8 [height, width, 3]."""
    patches = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(patches).resize(size, Image.Resampling.BILINEAR))


def pictures(count, size=(64, 40)):
    return [picture(seed, size) for seed in range(count)]


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, format, **options)
    return buffer.getvalue()
