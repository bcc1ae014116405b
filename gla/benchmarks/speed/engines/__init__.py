"""The ways to run a model: gla's, and other runtimes as someone who knows them would use them.

An engine's cold start and memory must be its own, so its module imports nothing that only its
build needs. A new baseline is a subclass of `GraphEngine`, and a row of table.py.
"""
