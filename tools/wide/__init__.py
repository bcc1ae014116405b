"""Gathers the default model's training data; see `__main__`."""
