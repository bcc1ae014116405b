"""The fused C++ decoder."""
