"""Where the labels on a photo go, so that none hides another."""

from collections.abc import Sequence

import numpy as np

# In pixels, as card.css has them.
_NARROWEST_PHOTO, _TALLEST_PHOTO = 260, 420
_LABEL_HEIGHT, _LETTER, _PADDING, _LONGEST_TEXT = 17, 7, 8, 18
_GRID = 4


def label_styles(
    texts: Sequence[str], corners: Sequence[Sequence[float]], shape: float
) -> list[str | None]:
    """Each label's place and width, as near as it can be to the top of a box's corner (x, y).

    The corners are fractions of a photo whose width is `shape` times its height. Labels are laid
    out for a phone, since on a larger photo they only move apart. One with no room left gets None.
    """
    width = min(_NARROWEST_PHOTO, _TALLEST_PHOTO * shape)
    height = width / shape
    x, y = np.mgrid[0:width:_GRID, 0 : height - _LABEL_HEIGHT : _GRID].reshape(2, -1)
    placed: list[tuple[float, float, float]] = []
    styles: list[str | None] = []
    for text, (corner_x, corner_y) in zip(texts, corners, strict=True):
        length = min(_PADDING + _LETTER * min(len(text), _LONGEST_TEXT), width)
        is_free = x + length <= width
        for left, top, right in placed:
            is_free &= (x >= right) | (x + length <= left) | (abs(y - top) >= _LABEL_HEIGHT)
        if not is_free.any():
            styles.append(None)
            continue
        distances = np.hypot(x - corner_x * width, y + _LABEL_HEIGHT / 2 - corner_y * height)
        best = np.where(is_free, distances, np.inf).argmin()
        placed.append((x[best], y[best], x[best] + length))
        styles.append(f"left:{x[best] / width:.2%};top:{y[best] / height:.2%};width:{length:.0f}px")
    return styles
