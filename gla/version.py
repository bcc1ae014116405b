VERSION = "0.2.0"
# Names what gla/photos does, in feature caches and bundles. Change it when pixels would change.
PREPROCESSING = "upright-srgb-over-white-lanczos-1"
