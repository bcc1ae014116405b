"""How fast gla is beside other runtimes, for whole photos and for the decoder alone."""
