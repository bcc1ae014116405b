"""The shipped models by name, and the making of their bundles."""
