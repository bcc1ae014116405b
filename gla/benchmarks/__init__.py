"""gla-bench: speed, caption quality, and the reports of both."""
