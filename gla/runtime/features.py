"""Checking features that were computed outside gla."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gla.core.folded import DecoderShape
from gla.errors import OptionError, one_line


def checked_features(
    features: ArrayLike, mask: ArrayLike | None, shape: DecoderShape
) -> tuple[NDArray[np.floating], NDArray[np.bool_]]:
    """Features [F, D] or [B, F, D], and a mask with the same leading axes."""
    rows = _array("features", features)
    one = (shape.features, shape.feature_width)
    if rows.ndim not in (2, 3) or rows.shape[-2:] != one:
        is_short = rows.ndim in (2, 3) and rows.shape[-1] == one[1] and rows.shape[-2] < one[0]
        raise OptionError(
            f"features must be {list(one)} or [photos, {one[0]}, {one[1]}] for this bundle, not "
            f"{list(rows.shape)}" + ("; add rows of zeros, and mask them" if is_short else "")
        )
    if rows.dtype.kind != "f":
        raise OptionError(f"features must be floating-point, not {rows.dtype}")
    flags = np.ones(rows.shape[:-1], bool) if mask is None else _array("mask", mask)
    if flags.shape != rows.shape[:-1]:
        raise OptionError(
            f"mask must be {list(rows.shape[:-1])}, one flag a row of features, not "
            f"{list(flags.shape)}"
        )
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise OptionError("mask must hold only True or 1 (use this row) and False or 0 (ignore it)")
    return rows, flags.astype(bool)


def without_padding(rows: NDArray[np.floating], mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Masked rows become zeros, since a weight of 0 would not hide a NaN. Row 0 may be needed."""
    kept = mask.copy()
    kept[:, 0] = True
    with np.errstate(over="ignore"):  # infinity fails that photo alone
        return np.where(kept[..., None], rows, 0).astype(np.float32)


def _array(name: str, value: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OptionError(f"{name} must be an array on the CPU: {one_line(error)}") from error
