"""The ways to run a model: gla's, and other runtimes as someone who knows them would use them.

Importing a module of this package imports no runtime and no torch, but for `torch_modules`: an
engine's cold start and memory must be its own.

A new baseline is a subclass of `GraphEngine`, as in on_inductor.py, and a row of table.py. Its
`build` turns a graph into a cached file, and its `load` turns that file into a function on arrays.
"""
