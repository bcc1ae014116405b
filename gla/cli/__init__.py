"""One thin click module for each command."""
