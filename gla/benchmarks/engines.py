"""The old home of seeded_model, until its last importer has moved."""

from gla.benchmarks.speed.decoder import seeded_model

__all__ = ["seeded_model"]
