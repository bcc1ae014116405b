"""The encoders: one file or folder each, and their registry."""
