"""The int8 encoder as fused CPU kernels run it, between two small ONNX graphs."""
