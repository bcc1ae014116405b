"""The bundle format on disk: manifest, checksums, reading and writing."""
