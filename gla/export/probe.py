"""The former home of `gla.parity.probe`."""

from gla.parity.probe import Probe

__all__ = ["Probe"]
