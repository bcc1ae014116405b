"""Finding photos, telling their formats, and decoding them to pixels."""
