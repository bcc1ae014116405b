"""The encoder as a TensorRT engine."""
