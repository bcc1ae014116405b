"""The former home of `gla.parity.libgla`."""

from gla.parity.libgla import Libgla

__all__ = ["Libgla"]
