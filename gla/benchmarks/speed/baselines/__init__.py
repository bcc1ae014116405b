"""The same model on other runtimes, written as someone who knows them would write it.

Importing a module of this package imports no runtime and no torch, unless the module is named
after torch: a baseline's cold start and memory must be its own.
"""
