"""Every comparison of a back end with the PyTorch reference."""
