"""The fused decoders: arrays in, arrays out."""
