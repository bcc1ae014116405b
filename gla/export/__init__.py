"""Checkpoint to bundle: ONNX graphs, precision, folded weights and the parity gate."""
