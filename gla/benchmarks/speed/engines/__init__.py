"""The ways to run a model: gla's, and other runtimes as someone who knows them would use them.

Importing a module of this package imports no runtime and no torch, but for `torch_modules`: an
engine's cold start and memory must be its own.
"""
