"""Speed harnesses and their reports."""
